"""A session that is about to start, and the features that have a say in it."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from agentd.agents.profile import Document, Profile
from agentd.agents.setup import Setup
from agentd.confine.plan import Limits, Plan, Source, Step
from agentd.confine.pool import WarmSandbox
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects.folders import Opened
from agentd.projects.registry import Project
from agentd.protocol.projects import Role
from agentd.protocol.sessions import StartSession
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session


@dataclass
class Workplace:
    """The project, as one session gets it."""

    project: Project
    role: Role
    folder: Opened
    target: str
    """Where the session sees the folder."""


@dataclass
class Start:
    """All that the planner will be told. Participants add to it, each in its turn."""

    caller: Caller
    person: Person
    request: StartSession
    purpose: Purpose
    profile: Profile
    workplace: Workplace | None
    """Only an errand can be without."""
    read_only: bool
    cwd: str
    home: Path
    """The host's folder that becomes HOME."""
    argv: list[str]
    limits: Limits
    timeout: float | None
    tmp_size: int
    resources: ExitStack
    """For what must stay open until the launcher has the plan, such as a Bind's source."""
    steps: list[Step] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    """Folders for PATH, after the home's own and before the system's."""
    notices: list[str] = field(default_factory=list)
    """For the person: shown when the session starts, and by `policy`."""
    terms: dict[str, str] = field(default_factory=dict)
    """For `policy`: a line on each wall that is not a mount."""
    setup: Setup = field(default_factory=Setup)
    """Fragments of the profile that apply, such as a provider's. They are rendered together."""
    conversation: str | None = None
    """The agent's conversation to go on with."""
    message: str | None = None
    """What a headless turn is asked."""
    audience: str | None = None
    """The channel or guest whose turn this is, though it runs as `person`. See `turns`."""
    prompt: str = ""
    """The project's prompt for this session's mode."""
    prompt_in_file: bool = False
    """It is in the AGENTS.md of the working folder. Otherwise it has to go the private way."""
    project_files: dict[str, str | Document] = field(default_factory=dict)
    """What the CLI takes only from its working folder, for the session's own view of that."""
    hosts: list[str] = field(default_factory=list)
    """Hosts that a feature needs, such as a login's. They are not held against the ceiling."""
    packages: bool = False
    """A feature needs the package indexes. Without this or `hosts`, an errand has no network."""
    host_ports: set[int] = field(default_factory=set)
    """Ports of the host's loopback that a feature needs on the session's."""
    online: bool = False
    """The session has the gateway's proxy on its loopback."""
    brokered: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each provider whose key the gateway holds: the session's base URL, and its token."""
    namespaces: bool = True
    """Without, there are no mounts and no loopback of its own. See `flattening`."""
    session: Session | None = None
    sandbox: WarmSandbox | None = None
    console: Source | None = None
    """Its pty, which tmux makes while the participants prepare."""

    @property
    def dry(self) -> bool:
        """Only the plan is wanted: change nothing anywhere."""
        return self.session is None

    def open(self, path: Path | str) -> Source:
        """Open something of the daemon's own, to be bound. Never a path that a caller named."""
        return Opened.trusted(path, self.resources).source


class Participant:
    """A feature's part in the life of sessions. Each method is optional."""

    purposes = frozenset({Purpose.RUN, Purpose.EXEC, Purpose.ASK})
    """The kinds of session that it wants to hear of."""

    async def open(self) -> None:
        """The daemon is starting, and has not yet looked for sessions to adopt."""

    async def prepare(self, start: Start) -> None:
        """Add to the start, or refuse it by raising."""

    async def planned(self, start: Start, plan: Plan) -> None:
        """This is what the launcher is about to get. Raising still refuses the start."""

    async def started(self, session: Session) -> None:
        """The program has been executed. Anything lengthy belongs in `monitor`."""

    async def adopted(self, session: Session) -> None:
        """The session was started by an earlier daemon, and is still alive."""

    async def monitor(self, session: Session) -> None:
        """Runs after `started` or `adopted`, and is cancelled when the session's init ends."""

    async def ended(self, session: Session) -> None:
        """The program and all that it started are gone.

        It is also called after a failed start, and again after a crash.
        """

    async def recovered(self, live: list[Session]) -> None:
        """These are all the sessions there are; whatever is held for others is stale."""

    async def reloaded(self) -> None:
        """The settings have been read again. Whoever keeps a copy of some renews it."""

    async def close(self, *, sessions_remain: bool) -> None:
        """The daemon is stopping."""
