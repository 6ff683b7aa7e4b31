"""Leases, trust and a project's modes, on the wire."""

from dataclasses import dataclass, field
from enum import StrEnum

from agentd.protocol.wire import Request


class Mode(StrEnum):
    """The mode of a Crew session."""

    BUILDER = "builder"
    RUN = "run"


class Route(StrEnum):
    """How a Code project's prompt reaches its agents."""

    BLOCK = "block"
    PRIVATE = "private"


@dataclass(frozen=True)
class LeaseInfo:
    project: str
    path: str
    """Relative to the project."""
    kind: str
    """`block`, `config`, `skill` or `folder`."""
    count: int
    holders: tuple[str, ...]
    """Each session's person, and after a `/` its name if the caller may see it."""


@dataclass(frozen=True)
class TrustItem:
    path: str
    """Relative to the project."""
    state: str
    """`accepted`, `new`, `changed`, or `unreviewable`."""
    digest: str
    diff: str
    """From the content that the caller last accepted; for `unreviewable`, the reason."""


@dataclass(frozen=True)
class TrustReview:
    project: str
    items: tuple[TrustItem, ...]


@dataclass(frozen=True)
class ReviewTrust(Request):
    project: str | None = None
    """By default, the one that holds `cwd`."""
    cwd: str | None = None
    """Agents also read the files of the folder that they start in, and of those above it."""
    agent: str | None = None
    """Whose use of `.env` counts. By default, every agent's."""
    accept: dict[str, str] = field(default_factory=dict)
    """Paths to accept, each with the digest of the content that the caller saw."""
    revoke: tuple[str, ...] = ()
