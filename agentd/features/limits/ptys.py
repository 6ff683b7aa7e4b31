"""A limit on each person's ptys. Every session has its own devpts, but all draw on one pool."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.abc

from agentd.kernel import cgroups
from agentd.people.limits import Limit, PersonLimits
from agentd.sessions.hooks import Service
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.settings import Config

_INTERVAL = 1.0
_OPEN_ON_THE_HOST = Path("/proc/sys/kernel/pty/nr")
_WITHOUT_MASTER = re.compile(r"/dev/pts/(\d+) \(deleted\)")


@dataclass(frozen=True)
class PtyLimits(Service):
    config: Config
    limits: PersonLimits
    sessions: Sessions
    tasks: anyio.abc.TaskGroup

    async def open(self) -> None:
        if self.config.namespaces and not self.config.private:
            self.tasks.start_soon(self._watch)

    async def _watch(self) -> None:
        while True:
            await anyio.sleep(_INTERVAL)
            running = [s for s in self.sessions.listed() if s.launched.is_set() and s.pidfd]
            limits = {uid: self.limits.of(uid, "ptys") for uid in {s.record.uid for s in running}}
            if not running or not _host_has_more_than(min(map(_most, limits.values()))):
                continue
            for session in await anyio.to_thread.run_sync(_to_stop, running, limits):
                if not session.killed.is_set():
                    limit = limits[session.record.uid]
                    notice = f"your sessions had over {limit.value} ptys open ({limit.source}),"
                    notice += " and this one had the most"
                    session.record.notices.append(notice)
                    self.tasks.start_soon(session.stop, "ptys", 0)


def _most(limit: Limit) -> float:
    return limit.value or math.inf


def _host_has_more_than(limit: float) -> bool:
    with suppress(OSError):  # it only saves counting
        return int(_OPEN_ON_THE_HOST.read_text()) > limit
    return True


def _to_stop(sessions: Sequence[Session], limits: Mapping[int, Limit]) -> list[Session]:
    """Each person keeps their sessions with the fewest, as far as the limit goes."""
    kept: defaultdict[int, int] = defaultdict(int)
    counts = {session: _count(session) for session in sessions}
    over = []
    for session in sorted(sessions, key=counts.__getitem__):
        kept[session.record.uid] += counts[session]
        if kept[session.record.uid] > _most(limits[session.record.uid]):
            over.append(session)
    return over


def _count(session: Session) -> int:
    """A pty leaves /dev/pts when its master is closed, but is taken until its slave is too."""
    if not session.record.namespaces:
        return 0
    numbers = set(_names_in(f"/proc/{session.record.pid}/root/dev/pts"))
    for table in (f"/proc/{pid}/fd" for pid in cgroups.members(session.cgroups[:1])):
        for descriptor in _names_in(table):
            with suppress(OSError):
                if slave := _WITHOUT_MASTER.fullmatch(os.readlink(f"{table}/{descriptor}")):
                    numbers.add(slave[1])
    return sum(map(str.isdigit, numbers))


def _names_in(folder: str) -> list[str]:
    with suppress(OSError):  # it has just ended
        return os.listdir(folder)
    return []
