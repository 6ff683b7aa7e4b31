"""A limit on what each person keeps in the state folder, enforced by measuring and stopping.

Measuring walks a person's files, so it is put off until the disk has lost enough room for them to
have passed their limit. Somebody who is over it can still start sessions, to delete things. Those
are stopped only if they add more.
"""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import anyio.abc
import structlog

from agentd.features.limits import disk_usage
from agentd.features.limits.disk_usage import BYTES, FILES, Unit
from agentd.kernel.beneath import closing
from agentd.people.homes import Homes
from agentd.people.slots import People, Person
from agentd.sessions.hooks import Service
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.socket_folders import SocketFolders
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config

log = structlog.get_logger()

_INTERVAL = 0.5
_MAX_AGE = 300.0
"""Of a measurement. What one person frees can hide what another writes."""
_SHARE = 4 / 5
"""Of the room that a person could have: what they use, and what is free."""
_RESERVE = 64 * 2**20


@dataclass
class _Meter:
    unit: Unit
    used: int | None = None
    limit: float = math.inf
    lost: int = 0
    """By the whole disk, since the last measurement began."""
    baseline: int = 0
    """Over the limit, growth is counted from here."""

    @property
    def is_over(self) -> bool:
        return self.used is not None and self.used > self.limit

    def may_have_passed(self, limit: float) -> bool:
        allowed = max(limit, self.baseline + self.unit.slack)
        return self.used is None or self.used + self.lost > allowed

    def record(self, used: int, limit: float, lost_meanwhile: int) -> bool:
        """Returns whether the person has to be stopped."""
        if self.used is None:
            self.baseline = used - self.lost
        self.used, self.limit, self.lost = used, limit, lost_meanwhile
        has_grown = used > self.baseline + self.unit.slack
        if has_grown or not self.is_over or used < self.baseline:
            self.baseline = used
        return has_grown and self.is_over


@dataclass
class _Account:
    meters: Sequence[_Meter] = field(default_factory=lambda: (_Meter(BYTES), _Meter(FILES)))
    measuring: anyio.Lock = field(default_factory=anyio.Lock)
    measured_at: float = -math.inf
    is_active: bool = True
    """Whether they have had a session since the last measurement began."""


@dataclass
class DiskLimits(Service):
    config: Config
    people: People
    homes: Homes
    held: Path
    socket_folders: SocketFolders
    sessions: Sessions
    tasks: anyio.abc.TaskGroup
    _accounts: dict[int, _Account] = field(default_factory=dict)
    _free: dict[Unit, int] = field(default_factory=dict)
    _reserve: int | None = None

    async def recovered(self, live: list[Session]) -> None:
        self._accounts = {session.record.uid: _Account() for session in live}
        self._free = disk_usage.free(self.config.settings.state_dir)
        self.tasks.start_soon(self._watch)

    async def close(self, *, sessions_remain: bool) -> None:
        self._release_reserve()

    async def admit(self, ctx: StartContext, spec: SandboxSpec) -> None:
        account = self._accounts.setdefault(ctx.person.uid, _Account())
        if any(meter.is_over for meter in account.meters):
            await self._measure(ctx.person, account)
            spec.notices += [_notice(meter) for meter in account.meters if meter.is_over]
        account.is_active = True

    async def _watch(self) -> None:
        while True:
            await self._keep_reserve()
            await anyio.sleep(_INTERVAL)
            before, self._free = self._free, disk_usage.free(self.config.settings.state_dir)
            for uid, account in self._accounts.items():
                for meter in account.meters if account.is_active else ():
                    meter.lost += max(before.get(meter.unit, 0) - self._free.get(meter.unit, 0), 0)
                if self._is_due(account) and (person := self.people.by_uid(uid)):
                    self.tasks.start_soon(self._measure, person, account)

    def _is_due(self, account: _Account) -> bool:
        if account.measuring.locked() or not account.is_active:
            return False
        is_old = account.measured_at < anyio.current_time() - _MAX_AGE
        return any(
            is_old or meter.may_have_passed(limit)
            for meter in account.meters
            if (limit := self._limit(meter.unit, (meter.used or 0) + meter.lost)) < math.inf
        )

    def _limit(self, unit: Unit, used: int) -> float:
        limit = (unit is BYTES and self.config.settings.limits.disk) or math.inf
        if self.config.private or unit not in self._free:
            return limit
        return min(limit, max(_SHARE * (used + self._free[unit]), unit.least_limit))

    async def _measure(self, person: Person, account: _Account) -> None:
        async with account.measuring:
            theirs = self._sessions_of(person)
            account.is_active = bool(theirs)
            home = self.homes.path(person).parent
            folders = [home, *self.held.glob(f"*/{home.name}")]
            folders += map(self.socket_folders.of, theirs)
            groups = [group for session in theirs for group in session.cgroups[:1]]
            for meter in account.meters:
                lost = meter.lost
                try:
                    used = await disk_usage.measure(meter.unit, folders, groups)
                except OSError as error:
                    log.warning("cannot measure", person=person.name, cause=str(error))
                    continue
                if meter.record(used, self._limit(meter.unit, used), meter.lost - lost):
                    await self._stop(person, meter)
            account.measured_at = anyio.current_time()

    def _sessions_of(self, person: Person) -> list[Session]:
        return [session for session in self.sessions.listed() if session.record.uid == person.uid]

    async def _stop(self, person: Person, meter: _Meter) -> None:
        log.warning("over the disk limit", person=person.name, unit=meter.unit.name)
        for session in self._sessions_of(person):
            if session.launched.is_set():
                session.record.notices.append(_notice(meter))
                self.tasks.start_soon(session.stop, "disk", 0)
        await anyio.sleep(_INTERVAL)  # or they would write into the reserve too
        if self._free[BYTES] < _RESERVE:
            self._release_reserve()

    async def _keep_reserve(self) -> None:
        """One `fallocate` outruns any measuring. This leaves room to start a session after it."""
        if self._reserve is None and not self.config.private and self._free[BYTES] > 2 * _RESERVE:
            with suppress(OSError):
                state = self.config.settings.state_dir
                with closing(os.open(state, os.O_TMPFILE | os.O_WRONLY, 0o600)) as file:
                    size = min(_RESERVE, self._free[BYTES] // 16)
                    await anyio.to_thread.run_sync(os.posix_fallocate, file, 0, size)
                    self._reserve = os.dup(file)

    def _release_reserve(self) -> None:
        if self._reserve is not None:
            os.close(self._reserve)
            self._reserve = None


def _notice(meter: _Meter) -> str:
    used, limit = meter.unit.show(meter.used or 0), meter.unit.show(meter.limit)
    return (
        f"you keep {used} on agentd's disk, and may keep {limit}. Delete files from your home in a"
        " session (`du -sh ~/* ~/.[!.]*` finds them); your sessions are stopped if it grows"
    )
