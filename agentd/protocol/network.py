"""Allowlists, refusals and port forwards, on the wire."""

from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.wire import Request


class Mode(StrEnum):
    """From the narrowest to the widest."""

    NONE = "none"
    ALLOWLIST = "allowlist"
    PUBLIC = "public"


@dataclass(frozen=True)
class Hosts(Request):
    hosts: tuple[str, ...]
    save: bool = False
    """For a session: change its project's list too."""


@dataclass(frozen=True)
class AllowedHost:
    host: str
    source: str
    """`settings`, `profile`, `project`, `request`, `packages` or `agentd`."""


@dataclass(frozen=True)
class Denial:
    session: str
    name: str
    person: str
    project: str
    host: str
    """With its port."""
    reason: str
    """`unlisted`, or `not_public` for an address that no rule names."""
    allow: str
    """The rule that would let it through."""
    count: int
    last_at: float


class Direction(StrEnum):
    TO_SESSION = "to_session"
    TO_HOST = "to_host"


@dataclass(frozen=True)
class AddForward(Request):
    port: int
    """Where connections end up."""
    direction: Direction = Direction.TO_SESSION
    listen: int | None = None
    """The port on the other side. By default the same; on the host, any if that is taken."""


@dataclass(frozen=True)
class Forward:
    direction: Direction
    port: int
    listen: int
