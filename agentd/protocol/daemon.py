"""The daemon itself, on the wire."""

from dataclasses import dataclass, field
from typing import Any

from agentd.protocol.wire import Request

MISSED = "events.missed"
"""The type of the event that stands for those that are no longer kept."""


@dataclass(frozen=True)
class Status:
    version: str
    pid: int
    private: bool
    root: bool
    person: str | None
    """The caller's name. Null for root without a slot."""
    admin: bool
    sessions: int
    """The live sessions that the caller may see."""
    landlock_abi: int
    cgroup: str | None
    controllers: tuple[str, ...]
    """The cgroup controllers with which limits can be enforced."""
    state_dir: str
    runtime_dir: str


@dataclass(frozen=True)
class Shutdown(Request):
    stop_sessions: bool = False


@dataclass(frozen=True)
class Event:
    type: str
    at: float
    person: str | None = None
    project: str | None = None
    session: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    id: int = 0
    """It only ever grows, across restarts too. A stream can be resumed after it."""


@dataclass(frozen=True)
class Problem:
    """An error, as RFC 9457 defines it."""

    title: str
    status: int
    code: str
    detail: str
    remedy: str
    session: str | None = None
    """The id of the session that the request started. Absent unless it failed after that."""
