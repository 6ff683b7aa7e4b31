"""Reading what live sessions are using."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from agentd.confine.cgroups import usage as cgroup_usage
from agentd.gateway.usage_store import UsageStore
from agentd.people.callers import Caller
from agentd.protocol.load import Load
from agentd.protocol.usage import Usage
from agentd.sessions.registry import Sessions


@dataclass(frozen=True)
class Gauges:
    sessions: Sessions
    usage_store: UsageStore

    async def read(self, caller: Caller, project: str | None) -> list[Load]:
        sessions = self.sessions.visible_to(caller, project=project)
        used = self.usage_store.of_sessions(session.id for session in sessions)
        known = [(session.id, session.cgroups, used.get(session.id)) for session in sessions]
        return await anyio.to_thread.run_sync(lambda: [_load(*each) for each in known])


def _load(session: str, cgroups: Sequence[Path], used: Usage | None) -> Load:
    tokens, cost = (used.tokens, used.cost) if used else (0, None)
    try:
        usage = cgroup_usage(cgroups)
        memory = _resident(cgroups[0]) if cgroups and usage.memory is None else usage.memory
    except OSError:  # it has just ended
        return Load(session, None, None, tokens, cost)
    return Load(session, usage.cpu_seconds, memory, tokens, cost)


def _resident(group: Path) -> int:
    """Where no memory controller counts: each process's resident pages, less mapped files."""
    pages = 0
    for pid in (group / "cgroup.procs").read_text().split():
        with suppress(OSError):
            _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
            pages += resident - shared
    return pages * os.sysconf("SC_PAGE_SIZE")
