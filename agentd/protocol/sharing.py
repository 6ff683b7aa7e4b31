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
    """`accepted`, `new`, `changed`, `held`, or `unreviewable`."""
    digest: str
    diff: str
    """From what the caller last accepted, or if `held` from the folder's version.

    For `unreviewable`, the reason.
    """
    held_by: str | None = None
    """For a held change, the person whose sessions made it."""


@dataclass(frozen=True)
class HeldInfo:
    """A person whose sessions have left held changes in a project."""

    project: str
    person: str


@dataclass(frozen=True)
class TrustReview:
    project: str
    items: tuple[TrustItem, ...]
    may_apply: bool = False
    """Only the project's owner and administrators may apply held changes."""
    others: tuple[str, ...] = ()
    """For one who may: the other people who hold changes."""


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
    held: bool = False
    """List held changes too: what sessions wrote to guarded paths."""
    held_by: str | None = None
    """Whose held changes. By default, the caller's."""
    apply: dict[str, str] = field(default_factory=dict)
    """Held changes to write to the folder, each with the digest that the caller saw."""
    discard_digests: dict[str, str] = field(default_factory=dict)
    """What the caller saw of the changes to discard. One that has changed since is kept."""
    discard: tuple[str, ...] = ()
