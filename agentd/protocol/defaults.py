"""The options that are saved for a project's sessions, on the wire."""

from dataclasses import dataclass, field

from agentd.protocol.wire import Request

GRANTS = ("list", "read", "write")
SECRETS = ("secrets", "secret_files")
LIMITS = ("memory", "tasks", "cpu", "timeout", "idle", "max_tokens", "tmp_size")


@dataclass(frozen=True)
class Defaults(Request):
    """Each field is as in StartSession."""

    agent: str | None = None
    """For a client to choose when the person names neither an agent nor a command."""
    account: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    list: tuple[str, ...] = ()
    host_ports: tuple[int, ...] = ()
    secrets: tuple[str, ...] = ()
    secret_files: tuple[str, ...] = ()
    memory: int | None = None
    tasks: int | None = None
    cpu: float | None = None
    timeout: float | None = None
    idle: float | None = None
    max_tokens: int | None = None
    tmp_size: int | None = None
    provider: str | None = None


@dataclass(frozen=True)
class SavedDefaults:
    person: str
    """Who saved them. `root` is an administrator without a slot."""
    own: bool
    """The caller saved them."""
    shared: bool
    """Colleagues' sessions get them too, as the owner or an administrator saved them."""
    options: Defaults
