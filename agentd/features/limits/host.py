"""Sharing the host: limits on all sessions together, and an equal share of CPU for each person."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.abc
import structlog

from agentd.confine.cgroups import CgroupTree, usage
from agentd.sessions.hooks import Service
from agentd.sessions.registry import Sessions
from agentd.settings import Config
from agentd.settings.schema import LimitSettings

log = structlog.get_logger()

_INTERVAL = 1.0
# In cores. Below the first, sessions do not compete. Below the second, one is not working.
_CONTENDED, _BUSY = 0.25, 0.005
# The kernel kills to free memory, but frees no task: one fork bomb would stop everybody's forks.
_SESSIONS_TO_TAKE_ALL_TASKS = 4
# A browser beside a build takes thousands of threads, so no default is lower if the host has more.
_ENOUGH_TASKS = 4096


class Totals(NamedTuple):
    memory: int
    tasks: int
    session_tasks: int
    """For one session that has no limit of its own."""


def totals(limits: LimitSettings, host_memory: int, host_tasks: int) -> Totals:
    """A default is never below what the settings promise to one session."""
    promised = (limits, limits.ceiling)
    memory = limits.total_memory or max(host_memory * 4 // 5, *(it.memory or 0 for it in promised))
    if tasks := limits.total_tasks:
        return Totals(memory, tasks, tasks // _SESSIONS_TO_TAKE_ALL_TASKS)
    enough = min(_ENOUGH_TASKS, host_tasks * 7 // 8)
    tasks = max(host_tasks // 2, enough, *((it.tasks or 0) + 1 for it in promised))
    tasks = min(tasks, host_tasks)
    return Totals(memory, tasks, max(tasks // _SESSIONS_TO_TAKE_ALL_TASKS, enough))


class HostShares(Service):
    def __init__(
        self, config: Config, groups: CgroupTree, sessions: Sessions, tasks: anyio.abc.TaskGroup
    ) -> None:
        self._config = config
        self._groups = groups
        self._sessions = sessions
        self._tasks = tasks
        self._cpu_seconds: dict[str, float] = {}
        self._shares: dict[str, float] = {}

    async def open(self) -> None:
        self.limit_total()
        if self._groups.unified and "cpu" in self._groups.controllers and not self._config.rootless:
            self._tasks.start_soon(self._keep_fair, self._groups.unified)

    def limit_total(self) -> None:
        limits = self._config.settings.limits
        total = totals(limits, *self._groups.capacity())
        self._groups.default_tasks = None if self._config.private else total.session_tasks
        try:
            self._groups.limit_total(total.memory, total.tasks)
        except OSError as error:  # cgroup v1 refuses a limit below what is in use
            log.warning("cannot limit all sessions together", cause=str(error))

    async def _keep_fair(self, base: Path) -> None:
        used = _cpu_seconds(base)
        while True:
            await anyio.sleep(_INTERVAL)
            before, used = used, _cpu_seconds(base)
            if used - before > _CONTENDED * _INTERVAL:
                owners = {name: session.record.uid for name, session in self._sessions.live.items()}
                await anyio.to_thread.run_sync(self._divide, base, owners)

    def _divide(self, base: Path, owners: Mapping[str, int]) -> None:
        """Divide each person's weight among their busy sessions. Idle ones take none of it."""
        before = self._cpu_seconds
        now = self._cpu_seconds = {name: _cpu_seconds(base / name) for name in owners}
        busy = Counter(
            uid
            for name, uid in owners.items()
            if now[name] - before.get(name, 0) > _BUSY * _INTERVAL
        )
        shares = {name: 1 / max(busy[uid], 1) for name, uid in owners.items()}
        for name, share in shares.items() - self._shares.items():
            with suppress(OSError):  # it has just ended
                self._groups.share_cpu(name, share)
        self._shares = shares


def _cpu_seconds(group: Path) -> float:
    with suppress(OSError):
        return usage([group]).cpu_seconds or 0
    return 0
