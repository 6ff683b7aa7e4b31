"""A limit on what each person keeps in the state folder, enforced by measuring and stopping.

Measuring walks a person's files, so it is put off until the disk has lost enough room for them to
have to be stopped. Somebody who is over the limit can still start sessions, to delete things. Those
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
from agentd.features.limits.disk_meter import Meter, Room
from agentd.features.limits.disk_usage import BYTES, Unit
from agentd.kernel.beneath import closing
from agentd.people.homes import Homes
from agentd.people.limits import Limit, PersonLimits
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
"""Of a measurement. Whatever is freed on the disk can hide what a person writes."""
_MAX_AGE_UNDER_A_SET_LIMIT = 10.0
_MAX_SHARE = 0.02
"""Of the time, that may go to measuring a person only because the last measurement is old."""
_PAUSE_AFTER_FAILURE = 60.0
_RESERVE = 64 * 2**20


@dataclass
class _Account:
    limit: Limit
    meters: Sequence[Meter]
    measuring: anyio.Lock = field(default_factory=anyio.Lock)
    measured_at: float = -math.inf
    took: float = 0.0
    paused_until: float = -math.inf
    is_active: bool = True
    """Whether they have had a session since the last measurement began."""


@dataclass
class DiskLimits(Service):
    config: Config
    limits: PersonLimits
    people: People
    homes: Homes
    held: Path
    socket_folders: SocketFolders
    sessions: Sessions
    tasks: anyio.abc.TaskGroup
    _accounts: dict[int, _Account] = field(default_factory=dict)
    _free: dict[Path, dict[Unit, int]] = field(default_factory=dict)
    """By a folder on each disk: the state folder, and the homes if they are a mount."""
    _reserve: int | None = None

    async def recovered(self, live: list[Session]) -> None:
        disks = [self.config.settings.state_dir, *filter(os.path.ismount, [self.homes.top])]
        self._free = {disk: disk_usage.free(disk) for disk in disks}
        self._accounts = {uid: self._new_account(uid) for uid in {each.record.uid for each in live}}
        self.tasks.start_soon(self._watch)

    async def close(self, *, sessions_remain: bool) -> None:
        self._release_reserve()

    async def admit(self, ctx: StartContext, spec: SandboxSpec) -> None:
        account = self._accounts.setdefault(ctx.person.uid, self._new_account(ctx.person.uid))
        self._refresh_limit(ctx.person.uid, account)
        # A quick session could pass a set limit before its person's first measurement.
        is_first = account.limit.value and account.measured_at == -math.inf
        if is_first or any(meter.is_over for meter in account.meters):
            await self._measure(ctx.person, account)
            spec.notices += [_notice(account, meter) for meter in account.meters if meter.is_over]
        account.is_active = True

    def _new_account(self, uid: int) -> _Account:
        meters = [Meter(disk, unit) for disk, free in self._free.items() for unit in free]
        return _Account(self.limits.of(uid, "disk"), meters)

    def _refresh_limit(self, uid: int, account: _Account) -> None:
        account.limit = self.limits.of(uid, "disk")

    async def _watch(self) -> None:
        while True:
            await self._keep_reserve()
            await anyio.sleep(_INTERVAL)
            try:
                before, self._free = self._free, {it: disk_usage.free(it) for it in self._free}
            except OSError as error:
                log.warning("cannot read the free space", cause=str(error))
                await anyio.sleep(_PAUSE_AFTER_FAILURE)
                continue
            for uid, account in self._accounts.items():
                if not account.is_active:
                    continue
                self._refresh_limit(uid, account)
                for meter in account.meters:
                    free = self._free[meter.disk][meter.unit]
                    meter.lost += max(before[meter.disk][meter.unit] - free, 0)
                if self._is_due(account) and (person := self.people.by_uid(uid)):
                    self.tasks.start_soon(self._measure, person, account)

    def _is_due(self, account: _Account) -> bool:
        now = anyio.current_time()
        if account.measuring.locked() or now < account.paused_until:
            return False
        age = _MAX_AGE
        if account.limit.value:
            age = min(age, max(_MAX_AGE_UNDER_A_SET_LIMIT, account.took / _MAX_SHARE))
        return any(
            account.measured_at < now - age or meter.may_have_to_stop(room)
            for meter in account.meters
            if (room := self._room(account, meter)).is_limited
        )

    def _room(self, account: _Account, meter: Meter) -> Room:
        set_limit = (meter.unit is BYTES and account.limit.value) or math.inf
        return Room(self._free[meter.disk][meter.unit], set_limit, not self.config.private)

    async def _measure(self, person: Person, account: _Account) -> None:
        async with account.measuring:
            began, theirs = anyio.current_time(), self._sessions_of(person)
            account.is_active = bool(theirs)
            groups = [group for session in theirs for group in session.cgroups[:1]]
            for meter in account.meters:
                lost, is_first = meter.lost, meter.used is None
                try:
                    folders = self._folders(person, theirs, meter.disk)
                    used = await disk_usage.measure(meter.unit, meter.disk, folders, groups)
                except OSError as error:
                    log.warning("cannot measure", person=person.name, cause=str(error))
                    account.paused_until = anyio.current_time() + _PAUSE_AFTER_FAILURE
                    continue
                if meter.record(used, self._room(account, meter), meter.lost - lost):
                    await self._stop(person, account, meter)
                elif is_first and meter.is_over:
                    self._make_room()
            account.measured_at = anyio.current_time()
            account.took = account.measured_at - began

    def _folders(self, person: Person, theirs: Sequence[Session], disk: Path) -> list[Path]:
        home = self.homes.path(person).parent
        others = [*self.held.glob(f"*/{home.name}"), *map(self.socket_folders.of, theirs)]
        if self.homes.top not in self._free:
            return [home, *others]
        return [home] if disk == self.homes.top else others

    def _sessions_of(self, person: Person) -> list[Session]:
        return [session for session in self.sessions.listed() if session.record.uid == person.uid]

    async def _stop(self, person: Person, account: _Account, meter: Meter) -> None:
        log.warning(
            "over the disk limit", person=person.name, used=meter.unit.show(meter.used or 0)
        )
        for session in self._sessions_of(person):
            if session.launched.is_set():
                session.record.notices.append(_notice(account, meter))
                self.tasks.start_soon(session.stop, "disk", 0)
        await anyio.sleep(_INTERVAL)  # or they would write into the reserve too
        self._make_room()

    def _make_room(self) -> None:
        if self._free[self.config.settings.state_dir][BYTES] < _RESERVE:
            self._release_reserve()

    async def _keep_reserve(self) -> None:
        """One `fallocate` outruns any measuring. This leaves room to start a session after it."""
        state = self.config.settings.state_dir
        free = self._free[state][BYTES]
        if self._reserve is None and not self.config.private and free > 2 * _RESERVE:
            unnamed = os.O_TMPFILE | os.O_WRONLY
            with suppress(OSError), closing(os.open(state, unnamed, 0o600)) as file:
                size = min(_RESERVE, free // 16)
                await anyio.to_thread.run_sync(os.posix_fallocate, file, 0, size)
                self._reserve = os.dup(file)

    def _release_reserve(self) -> None:
        if self._reserve is not None:
            os.close(self._reserve)
            self._reserve = None


def _notice(account: _Account, meter: Meter) -> str:
    used, limit = meter.unit.show(meter.used or 0), meter.unit.show(meter.limit)
    if account.limit.holder and meter.unit is BYTES and meter.limit == account.limit.value:
        limit += f" ({account.limit.source})"
    return (
        f"you keep {used} on agentd's disk, and may keep {limit}. Delete files from your home in a"
        " session that is not read-only (`du -sh ~/* ~/.[!.]*` finds them), or ask an"
        " administrator to; your sessions are stopped if it grows"
    )
