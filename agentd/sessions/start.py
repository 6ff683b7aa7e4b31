"""The values that a start passes along: what is asked, where it works, and what it gets."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from agentd.agents.profile import Document, Profile
from agentd.confine.plan import Bind, Limits, Source, Step
from agentd.confine.pool import WarmSandbox
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects.folders import Opened
from agentd.projects.registry import Project
from agentd.protocol.options import Option
from agentd.protocol.projects import Role
from agentd.protocol.sessions import StartSession
from agentd.sessions.audience import Audience
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session


@dataclass(frozen=True)
class Live:
    """What a real start has, and a dry run lacks."""

    session: Session
    sandbox: WarmSandbox
    console: Callable[[], Awaitable[Source | None]]
    """Waits for the session's pty, which tmux makes while the start is being prepared."""


@dataclass(frozen=True)
class StartContext:
    """Who asks for what."""

    caller: Caller
    person: Person
    request: StartSession
    purpose: Purpose
    profile: Profile
    project: Project | None
    """Only an internal session can be without a project, and then has no role either."""
    role: Role | None
    audience: Audience
    read_only: bool
    namespaces: bool
    """Without them there are no mounts, and the loopback is the host's. See `landlock_only`."""
    live: Live | None = None
    """None in a dry run, which only wants the plan and must change nothing anywhere."""
    defaults: Mapping[Option, Caller] = field(default_factory=dict)
    """The options of `request` that are the project's defaults, and who saved each."""

    def asker(self, name: str, value: object) -> Caller:
        """Whose rights count for that option."""
        return self.defaults.get(Option(name, value), self.caller)

    @property
    def hostname(self) -> str:
        name = self.project.name if self.project else "agentd"
        return name.replace(".", "-").replace("_", "-")[:63]


@dataclass(frozen=True)
class Workspace:
    """Where a session of a project works."""

    project: Project
    folder: Opened
    """The project's folder on the host, or a worktree of it."""
    target: str
    """Where the session sees that folder."""
    cwd: str
    home: Path
    """The host's folder that becomes HOME."""


@dataclass
class SandboxSpec:
    """What the features add to a sandbox. It is output: none leaves a message here for another."""

    resources: ExitStack
    """For what must stay open until the launcher has the plan, such as a Bind's source."""
    steps: list[Step] = field(default_factory=list)
    grants: list[Bind] = field(default_factory=list)
    """Those of the steps that show a host path of the caller's choosing."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The granted paths that were named by way of a link, each with where it leads."""
    environment: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    """Folders for PATH, after the home's own and before the system's."""
    notices: list[str] = field(default_factory=list)
    """For the person: shown when the session starts, and by `policy`."""
    policy_notes: dict[str, str] = field(default_factory=dict)
    """For `policy` and the audit log: a line on each protection that is not a mount."""

    def open(self, path: Path | str) -> Source:
        """Open something of the daemon's own, to be bound. Never a path that a caller named."""
        return Opened.trusted(path, self.resources).source


@dataclass(frozen=True)
class Command:
    """What a session runs. With no `argv`, that is a login shell."""

    argv: Sequence[str]
    message: str | None = None
    """The message of a headless turn, if it is among the arguments."""
    stdin: bytes = b""
    """That message, if the program reads it from standard input."""
    project_files: Mapping[str, str | Document] = field(default_factory=dict)
    """Files that the CLI reads only from its working folder. Only this session sees them."""


@dataclass(frozen=True)
class Launch:
    """With a `SandboxSpec`, all that the planner needs."""

    command: Command
    workspace: Workspace | None
    home: Path
    cwd: str
    limits: Limits
    tmp_size: int
    timeout: float | None
