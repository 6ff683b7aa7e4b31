"""People, on the wire."""

from dataclasses import dataclass

from agentd.protocol.groups import LimitChanges, LimitInfo
from agentd.protocol.projects import Role
from agentd.protocol.wire import Request


@dataclass(frozen=True)
class Spending:
    """On brokered calls, in a calendar day or month of UTC."""

    tokens: int
    cost: float | None
    """In US dollars. Null if a call's price is unknown."""
    known_cost: float


@dataclass(frozen=True)
class PersonInfo:
    name: str
    uid: int
    """The slot: the uid that this person's sessions run as."""
    login: str | None
    """The Unix account from which this person calls."""
    admin: bool
    home: str
    git_name: str
    git_email: str
    toolchains: tuple[str, ...] | None
    """Host folders shown read-only in every session; null until the person has chosen."""
    account: str | None = None
    """Their default account, or `-` if they have opted out of default accounts."""
    suspended: bool = False
    groups: tuple[str, ...] = ()
    limits: dict[str, LimitInfo] | None = None
    """Those that hold for them. Null unless the caller is that person or an administrator."""
    projects: dict[str, Role] | None = None
    """Their role in each. The same callers get this and the next two, by asking for one person."""
    spent_today: Spending | None = None
    spent_this_month: Spending | None = None
    email: str | None = None
    """With which they were invited to the console. Only they and administrators get these two."""
    subject: str | None = None
    """Who they are at the OpenID Connect provider."""


@dataclass(frozen=True)
class AddPerson(Request):
    name: str
    login: str | None = None
    """A Unix account's name or uid. By default the ordinary account called `name`; "" for none."""
    admin: bool = False
    git_name: str | None = None
    git_email: str | None = None
    email: str | None = None
    """Invites them to the console: the first to sign in with it, verified, is this person."""
    subject: str | None = None
    """Who they are at the OpenID Connect provider, if that is known already."""


@dataclass(frozen=True)
class ChangePerson(Request):
    """Null leaves a field as it is."""

    login: str | None = None
    admin: bool | None = None
    git_name: str | None = None
    git_email: str | None = None
    toolchains: tuple[str, ...] | None = None
    account: str | None = None
    """Their default account. "" removes it, and `-` opts out of the project's and the daemon's."""
    limits: LimitChanges | None = None
    """For an administrator. Null as a value removes that limit; those not named stay."""
    email: str | None = None
    """For an administrator, like `subject`. Another one forgets the subject; "" removes it."""
    subject: str | None = None
    """An empty one forgets it, so that the invitation can be used again."""


@dataclass(frozen=True)
class ProjectFiles:
    """Who has a project after a person's removal, in agentd and on disk."""

    project: str
    path: str
    owner: str
    files_uid: int
    """The Unix account that owns the folder, and all that sessions write there."""
    advice: str
    commands: tuple[str, ...]
    """What root can run to give the files to `owner`, if that is called for."""


@dataclass(frozen=True)
class RemovedPerson:
    name: str
    uid: int
    archive: str | None
    """Where the homes are now."""
    projects: tuple[ProjectFiles, ...] = ()
    """Those that they owned, and those whose folder belongs to their Unix account."""
