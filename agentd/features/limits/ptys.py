"""A limit on each person's ptys. Every session has its own devpts, but all draw on one pool."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.abc

from agentd.sessions.hooks import Service
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.settings import Config

_INTERVAL = 1.0
_OPEN_ON_THE_HOST = Path("/proc/sys/kernel/pty/nr")


@dataclass(frozen=True)
class PtyLimits(Service):
    config: Config
    sessions: Sessions
    tasks: anyio.abc.TaskGroup

    async def open(self) -> None:
        if self.config.namespaces and not self.config.private:
            self.tasks.start_soon(self._watch)

    async def _watch(self) -> None:
        while True:
            await anyio.sleep(_INTERVAL)
            limit = self.config.settings.limits.ptys
            if not self.sessions.live or int(_OPEN_ON_THE_HOST.read_text()) <= limit:
                continue
            running = [s for s in self.sessions.listed() if s.launched.is_set() and s.pidfd]
            for session in await anyio.to_thread.run_sync(_to_stop, running, limit):
                if not session.killed.is_set():
                    notice = f"your sessions had over {limit} ptys open, and this one had the most"
                    session.record.notices.append(notice)
                    self.tasks.start_soon(session.stop, "ptys", 0)


def _to_stop(sessions: Sequence[Session], limit: int) -> list[Session]:
    """Each person keeps their sessions with the fewest, as far as the limit goes."""
    kept: defaultdict[int, int] = defaultdict(int)
    counts = {session: _count(session) for session in sessions}
    over = []
    for session in sorted(sessions, key=counts.__getitem__):
        kept[session.record.uid] += counts[session]
        if kept[session.record.uid] > limit:
            over.append(session)
    return over


def _count(session: Session) -> int:
    with suppress(OSError):  # it has just ended
        if session.record.namespaces:
            return sum(map(str.isdigit, os.listdir(f"/proc/{session.record.pid}/root/dev/pts")))
    return 0
