"""Sessions, on the wire."""

from dataclasses import dataclass, field
from enum import StrEnum

from agentd.protocol.wire import Request

NO_ACCOUNT = "-"
"""In place of an account's name: use none, not even a default one."""


class State(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    WORKING = "working"
    WAITING = "waiting"
    IDLE = "idle"
    EXITED = "exited"


@dataclass(frozen=True)
class StartSession(Request):
    """What to run, where, and with which access and limits. Host paths are absolute.

    An agent with no managed copy is looked for on `search_path`, which is the caller's PATH.
    """

    project: str | None = None
    """By default, the one that holds `cwd`."""
    cwd: str | None = None
    """The caller's folder. If it lies in the project, the session starts there."""
    agent: str = "shell"
    name: str | None = None
    argv: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    terminal: bool = True
    """Otherwise the session runs on pipes, whose ends come with the answer."""
    columns: int = 120
    rows: int = 40
    search_path: tuple[str, ...] = ()
    """The caller's PATH, on which to look for their own install of the agent."""
    plan: bool = False
    """The project is read-only."""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    list: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    unprotect: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    network: str | None = None
    memory: int | None = None
    """Bytes."""
    tasks: int | None = None
    cpu: float | None = None
    """Cores."""
    timeout: float | None = None
    """Seconds."""
    idle: float | None = None
    """Seconds."""
    max_tokens: int | None = None
    tmp_size: int | None = None
    """Bytes."""
    host_ports: tuple[int, ...] = ()
    """Ports of the host's loopback, to be reachable on the session's."""
    ssh_agent: str | None = None
    """The socket of the caller's ssh-agent."""
    secrets: tuple[str, ...] = ()
    """Each is NAME or VARIABLE=NAME."""
    secret_files: tuple[str, ...] = ()
    """Each appears as /agent/secrets/NAME."""
    worktree: str | None = None
    """A branch, to be worked on in a git worktree of its own."""
    checkpoint: bool | None = None
    """Whether to take checkpoints. By default a terminal session and `ask` do."""
    account: str | None = None
    """A shared account, or `-` for none. Null takes the default one, if there is one."""
    defaults: bool = True
    """Add the options that are saved for the project."""
    attaches: bool = False
    """The caller attaches next, so a program's first questions wait a moment for its terminal."""
    provider: str | None = None
    """The provider to point it at. By default, for each API, the first that it has a key for."""


@dataclass(frozen=True)
class SessionInfo:
    id: str
    name: str
    person: str
    project: str
    agent: str
    state: State
    exit_code: int | None
    """As a shell gives it: 128+N for signal N. Null while it runs, or if the host went down."""
    ended_by: str | None
    """Why agentd ended it, such as `stop` or `timeout`. Null if it ended by itself."""
    limits_hit: tuple[str, ...]
    """The limits that killed one of its processes or refused a fork."""
    read_only: bool
    terminal: bool
    cwd: str
    """Empty for the project's owner, who does not get `notices`, `held` or `ports` either."""
    pid: int
    """The host pid of its init process."""
    started_at: float
    ended_at: float | None
    notices: tuple[str, ...] = ()
    """What the person should know about this session."""
    resumable: bool = False
    """It has ended, and left a conversation that `resume` can continue."""
    held: tuple[str, ...] = ()
    """Guarded paths to which its person's sessions hold changes, until `trust` applies them."""
    worktree: str | None = None
    """The branch of its worktree."""
    ssh_agent: bool = False
    """It has been lent an ssh-agent."""
    ports: tuple[int, ...] = ()
    """The TCP ports on which its programs listen. Only a request for this one session has them."""
    stopped_by: str | None = None
    """Who stopped it, if not its own person."""
    tokens: int | None = None
    """Of its brokered calls. Only listing and showing sessions give this and the next two."""
    cost: float | None = None
    """In US dollars. Null if it has made no brokered call, or one whose price is unknown."""
    reported_cost: float | None = None
    """What its agent says that it has cost without a brokered key, as on a subscription."""
    conversation: str | None = None
    """The id of the conversation that it belongs to."""
    job: str | None = None
    """The id of the job that it works for."""


@dataclass(frozen=True)
class RunCommand(Request):
    """A command for a caller who cannot receive descriptors."""

    session: StartSession
    stdin: str = ""


@dataclass(frozen=True)
class CommandResult:
    session: SessionInfo
    stdout: str
    stderr: str
    truncated: bool


@dataclass(frozen=True)
class Stop(Request):
    grace: float | None = None
    """Seconds between asking the processes to end and killing them."""


@dataclass(frozen=True)
class Signal(Request):
    number: int
