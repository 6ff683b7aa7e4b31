"""Subscription logins and shared accounts, on the wire."""

from dataclasses import dataclass, field

from agentd.protocol.wire import Request

MAX_FILE = 256 * 1024


@dataclass(frozen=True)
class LoginFiles:
    """Where a CLI keeps a login and its settings, relative to a home."""

    credential: str
    settings: tuple[str, ...]
    config_variable: str
    config_folder: str
    """The folder that the variable relocates, if it is set."""


@dataclass(frozen=True)
class LoginInfo:
    agent: str
    account: str | None
    """Null for a person's own login."""
    signed_in: bool
    expires_at: float | None
    """When it next has to be refreshed."""
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class SignIn(Request):
    """The answer comes with the master of a pty that shows the CLI, unless that has ended."""

    account: str | None = None
    args: tuple[str, ...] = ()
    """For the CLI, after those of its profile."""
    search_path: tuple[str, ...] = ()
    term: str = "xterm-256color"
    columns: int = 80
    rows: int = 24


@dataclass(frozen=True)
class SigningIn:
    callback_port: int | None
    """The port of the host's loopback on which the CLI awaits the browser."""


@dataclass(frozen=True)
class ImportLogin(Request):
    credential: str = field(repr=False)
    settings: dict[str, str] = field(default_factory=dict, repr=False)
    """Contents, by the paths of LoginFiles. An account takes none."""
    account: str | None = None
    search_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class AddAccount(Request):
    name: str
    agent: str | None = None
    """The CLI whose subscription it is. Without one, it holds only providers' keys."""
    managers: tuple[str, ...] = ()
    """By default, the caller."""
    users: tuple[str, ...] = ()
    """Who may use it beside its managers: people, and groups as `@name`. By default, everyone."""
    default: bool = False
    """Make it the daemon's default account."""


@dataclass(frozen=True)
class ChangeAccount(Request):
    """Null leaves a field as it is. Naming users closes the account to everyone else."""

    managers: tuple[str, ...] | None = None
    users: tuple[str, ...] | None = None
    everyone: bool | None = None
    default: bool | None = None
    """Whether it is the daemon's default account, of which there is one. For administrators."""


@dataclass(frozen=True)
class AccountInfo:
    name: str
    agent: str | None
    managers: tuple[str, ...]
    users: tuple[str, ...]
    everyone: bool
    signed_in: bool
    sessions: int
    """How many live sessions use it."""
    managed: bool
    """Whether the caller may manage it."""
    default: bool = False
    """It is the daemon's default account."""
    default_for: tuple[str, ...] = ()
    """The people whose default it is. Only its managers see others than themselves."""
    groups: tuple[str, ...] = ()
    """The groups that may use it. Their members are among `users`."""


@dataclass(frozen=True)
class AccountUsage:
    account: str
    text: str
    collected_at: float


@dataclass(frozen=True)
class OpenUsage(Request):
    """The answer comes with the master of a pty. Closing it ends the CLI."""

    columns: int = 80
    rows: int = 24


@dataclass(frozen=True)
class UsageTerminal:
    commands: tuple[str, ...]
    """The only commands that reach the CLI."""
