"""Projects, on the wire."""

from dataclasses import dataclass
from enum import StrEnum

from agentd.protocol.wire import Request


class Kind(StrEnum):
    CODE = "code"


class Role(StrEnum):
    OWNER = "owner"
    EDITOR = "editor"
    READER = "reader"


@dataclass(frozen=True)
class ProjectInfo:
    name: str
    path: str
    kind: Kind
    owner: str
    editors: tuple[str, ...]
    readers: tuple[str, ...]
    sessions: int
    """How many sessions are live in it."""
    notices: tuple[str, ...] = ()
    """What the caller should know about the change that they just made."""


@dataclass(frozen=True)
class AddProject(Request):
    name: str
    path: str
    owner: str | None = None
    """By default, the caller."""
    kind: Kind = Kind.CODE


@dataclass(frozen=True)
class ChangeProject(Request):
    """Null leaves a field as it is."""

    path: str | None = None
    owner: str | None = None


@dataclass(frozen=True)
class Share(Request):
    role: Role
