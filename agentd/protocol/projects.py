"""Projects, on the wire."""

from dataclasses import dataclass, field
from enum import StrEnum

from agentd.protocol.sharing import Route
from agentd.protocol.wire import Request


class Kind(StrEnum):
    CODE = "code"
    CREW = "crew"


class Role(StrEnum):
    OWNER = "owner"
    EDITOR = "editor"
    READER = "reader"

    @property
    def strength(self) -> int:
        """A role can do all that a weaker one can."""
        return ("reader", "editor", "owner").index(self)


@dataclass(frozen=True)
class Member:
    """Somebody other than the owner who has a role in a project."""

    person: str
    role: Role
    """The strongest of their own and their groups'."""
    own_role: Role | None
    """The one that they were given by name."""
    groups: tuple[str, ...]
    """Those of their groups that have a role in the project."""


@dataclass(frozen=True)
class ProjectInfo:
    name: str
    path: str
    kind: Kind
    owner: str
    editors: tuple[str, ...]
    """The people who have this role, by name or through a group. The same for readers."""
    readers: tuple[str, ...]
    sessions: int
    """How many sessions are live in it."""
    notices: tuple[str, ...] = ()
    """What the caller should know about the change that they just made."""
    instructions: Route = Route.BLOCK
    prompts: dict[str, str] = field(default_factory=dict)
    """By mode, `builder` or `run`. The key "" serves a mode that has none of its own."""
    skills: dict[str, str] = field(default_factory=dict)
    """Folders of skills, by mode likewise."""
    protect: tuple[str, ...] = ()
    unprotect: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    owner_reads: bool = False
    """The owner may read what is said and shown in the sessions that begin now."""
    groups: dict[str, Role] = field(default_factory=dict)
    """The groups that have a role."""
    members: tuple[Member, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SetProjectSettings(Request):
    """What holds for all of a project's sessions. Null leaves a field as it is."""

    prompts: dict[str, str] | None = None
    """By mode; other modes keep theirs, and an empty text removes one."""
    skills: dict[str, str] | None = None
    """Absolute paths of folders, by mode likewise."""
    instructions: Route | None = None
    protect: tuple[str, ...] | None = None
    """This and the next two replace the saved list."""
    unprotect: tuple[str, ...] | None = None
    hide: tuple[str, ...] | None = None
    owner_reads: bool | None = None
    """Let the owner read the sessions and conversations that begin from now on."""


SetCustoms = SetProjectSettings
"""Its name in version 0.1.0."""


@dataclass(frozen=True)
class AddProject(SetProjectSettings):
    name: str
    path: str
    owner: str | None = None
    """By default, the caller."""
    kind: Kind = Kind.CODE
    editors: tuple[str, ...] = ()
    """People, and groups as `@name`. The same for readers."""
    readers: tuple[str, ...] = ()


@dataclass(frozen=True)
class ChangeProject(SetProjectSettings):
    """Null leaves a field as it is."""

    path: str | None = None
    owner: str | None = None


@dataclass(frozen=True)
class Share(Request):
    role: Role


@dataclass(frozen=True)
class ChangeRoles(Request):
    roles: dict[str, Role | None]
    """By person, or by group as `@name`. Null takes a role away. Those not named keep theirs."""


def owner_reads_notice(owner: str, project: str) -> str:
    return f"{owner}, who owns {project}, can read all that is said and shown here"
