"""A plan: all that one session may see and do, as data.

The planner decides and the launcher applies. Steps are applied in order. A step's `target` is a
path in the session's view, and its `why` is what `agentctl policy` shows beside it.
"""

import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

HOME = "/agent/home"
RUN = "/agent/run"
CREW = "/agent/crew"
GRANTS = "/agent/grants"
CONSOLE = "/dev/console"
DNS_PORT = 53


class Access(StrEnum):
    LIST = "list"
    READ = "read"
    WRITE = "write"


class Descriptor(int):
    """An open file that travels to the launcher with the message that mentions it."""


@dataclass(frozen=True)
class Owner:
    uid: int
    gid: int


@dataclass(frozen=True)
class Source:
    """A file or folder of the host. The descriptor is what was checked, and what gets mounted."""

    path: str
    descriptor: Descriptor


@dataclass(frozen=True)
class Bind:
    """Show a source. With `mapped_from`, that owner's files appear as the session's own."""

    target: str
    source: Source
    access: Access
    why: str
    mapped_from: Owner | None = None
    layers: Source | None = None
    """A folder with an overlay's `upper` and `work`. Writes go there, and not to the source."""


@dataclass(frozen=True)
class Device:
    """Show one of the host's device files."""

    target: str
    source: Source
    why: str = "a harmless device"
    access: Access = Access.WRITE


@dataclass(frozen=True)
class Tmpfs:
    """A private folder in memory. Unless it is for writing, it is sealed after the last step."""

    target: str
    access: Access
    why: str
    mode: int = 0o755
    size: int | None = None
    lower: Source | None = None
    """A folder of ours whose files it starts with, as an overlay's lower layer."""


@dataclass(frozen=True)
class Special:
    """The session's own `proc` or `devpts`."""

    target: str
    filesystem: str
    why: str


@dataclass(frozen=True)
class Cgroup:
    """The session's own cgroup, read-only: in v2, or in the v1 hierarchy of these controllers."""

    target: str
    why: str
    controllers: tuple[str, ...] = ()
    access: Access = Access.READ


@dataclass(frozen=True)
class File:
    """A file in the root or a Tmpfs. It is the session's own if `mode` lets no others read it."""

    target: str
    content: bytes = field(repr=False)
    why: str
    mode: int = 0o644


@dataclass(frozen=True)
class Link:
    """A symbolic link in the root or a Tmpfs."""

    target: str
    to: str
    why: str


@dataclass(frozen=True)
class Names:
    """Copy the names beneath a source into a Tmpfs, as empty files that cannot be opened.

    Landlock cannot take back what a rule further up allows, so beneath a readable folder such as
    /tmp this stands in for a Bind that is only for listing.
    """

    target: str
    source: Source
    why: str


@dataclass(frozen=True)
class Mask:
    """Hide whatever is at the target, if anything: a folder looks empty, a file has `content`."""

    target: str
    why: str
    content: bytes = field(default=b"", repr=False)
    mode: int = 0o444


@dataclass(frozen=True)
class Redirect:
    """Mount a symbolic link over the file at the target, if there is one.

    A program that follows links before it replaces a file, as git does, then replaces `to`.
    """

    target: str
    to: str
    why: str


@dataclass(frozen=True)
class Guard:
    """Mount the target onto itself, so that it cannot be renamed or removed.

    For reading, it cannot be changed either. A target that is missing is skipped.
    """

    target: str
    why: str
    access: Access = Access.READ


@dataclass(frozen=True)
class Unmount:
    """Take back a mount, in a session that is running."""

    target: str
    why: str


Step = (
    Bind
    | Device
    | Tmpfs
    | Special
    | Cgroup
    | File
    | Link
    | Names
    | Mask
    | Redirect
    | Guard
    | Unmount
)


@dataclass(frozen=True)
class Limits:
    memory: int | None = None
    tasks: int | None = None
    cpu: float | None = None


@dataclass(frozen=True)
class Plan:
    user: Owner
    hostname: str
    steps: tuple[Step, ...]
    argv: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)
    cwd: str
    console: str = CONSOLE
    limits: Limits = Limits()
    may_set_gid: bool = False
    namespaces: bool = True
    """Without, nothing is mounted: each step is only a rule for Landlock, about its source."""
    closed_ports: tuple[int, ...] = ()
    """Without namespaces: the TCP ports that it can neither bind nor connect to."""

    @property
    def forbidden_modes(self) -> int:
        return stat.S_ISUID if self.may_set_gid else stat.S_ISUID | stat.S_ISGID


def landlock_rules(steps: Sequence[Step]) -> Iterator[tuple[str, Access]]:
    """The Landlock rules that repeat these steps, as a second line of defence."""
    yield "/", Access.LIST
    for step in steps:
        if isinstance(step, Bind | Device | Tmpfs | Cgroup):
            yield step.target, step.access
        elif isinstance(step, Special):
            yield step.target, Access.WRITE
        elif isinstance(step, File):
            yield step.target, Access.READ
