"""The schema of a profile. docs/profiles.md is its manual."""

import re
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue, StringConstraints


def _beneath(path: str) -> str:
    if not path or path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise ValueError("must be a relative path without '..'")
    return path


def _in_etc(path: str) -> str:
    if not path.startswith("/etc/") or ".." in PurePosixPath(path).parts:
        raise ValueError("must be a path beneath /etc")
    return path


RelativePath = Annotated[str, AfterValidator(_beneath)]
EtcPath = Annotated[str, AfterValidator(_in_etc)]
Version = Annotated[str, StringConstraints(pattern=r"^[0-9]+(\.[0-9]+)*$")]
CommandName = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$")]
Document = dict[str, JsonValue]
Provider = Literal["anthropic", "openai", "gemini"]


class Activity(StrEnum):
    """What a live agent is doing."""

    UNKNOWN = "running"
    WORKING = "working"
    WAITING = "waiting"
    IDLE = "idle"


class Hook(StrEnum):
    """The moments at which a CLI's hooks report."""

    STARTED = "started"
    PROMPTED = "prompted"
    ASKING = "asking"
    FINISHED = "finished"


class ToolHook(StrEnum):
    """The moments of a tool call. They say nothing of the agent's state."""

    CALLING = "calling"
    CALLED = "called"
    FAILED = "call_failed"


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Fragment(Table):
    """One part of a CLI's set-up. Every string in it may hold `{{placeholders}}`."""

    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    # Read-only, and this session's alone. Tables for one path are merged across fragments.
    files: dict[EtcPath, str | Document] = {}
    # The same for a CLI that looks only in the project: they appear in this session's view of it.
    project_files: dict[RelativePath, str | Document] = {}
    # JSON files in the home. Only keys that are missing are added.
    seeds: dict[RelativePath, Document] = {}


class LaunchMode(Fragment):
    """A way to run the CLI. `start` or `resume` comes first in argv, so may name a subcommand."""

    start: tuple[str, ...] = ()
    resume: tuple[str, ...] | None = None
    # Arguments of other fragments that it does not take.
    omit: tuple[str, ...] = ()


class Headless(LaunchMode):
    # Matches what it prints before its answer.
    preamble: re.Pattern[str] | None = None


class WithoutMounts(Fragment):
    """Points the CLI at its `files`, where they cannot be put into /etc."""

    hooks_run: bool = True


class Untrusted(Fragment):
    """The CLI's own switch for a project in which the person has accepted none of its files."""

    # Use it even if the project has no such file: all that it turns off can be accepted.
    by_default: bool = False
    # What it turns off that is the person's own. They are told at the start.
    also_stops: str | None = None


class InstallSpec(Table):
    package: str | None = None
    # The program beneath node_modules, where the package's own `bin` needs its install script.
    native: RelativePath | None = None
    node: Version | None = None
    # Folders beneath a home where the CLI's own installer puts the command.
    places: tuple[RelativePath, ...] = ()
    # Folders, by how their path ends, that hold what the program needs beside itself.
    roots: tuple[RelativePath, ...] = ()
    # Globs of the files in its own folder that the program needs.
    beside: tuple[RelativePath, ...] = ()
    version_args: tuple[str, ...] = ("--version",)


class Adapter(InstallSpec):
    """A program that speaks the Agent Client Protocol, and runs the CLI."""

    command: CommandName
    # The variable that tells it which program the CLI is.
    variable: str


class Acp(LaunchMode):
    """How the CLI speaks the Agent Client Protocol, which has its own way to resume."""

    # The session mode in which it asks for permission, if it starts in another.
    mode: str | None = None
    # What makes it go on asking when the conversation is continued in its terminal.
    in_terminal: Fragment | None = None
    # False if it has no way to ask.
    asks: bool = True
    # If it reports failed turns as completed: what an update's `_meta` holds in such a turn.
    failure: Document = {}
    adapter: Adapter | None = None


class MajorVersion(Fragment):
    """What a major version needs beyond the rest of the profile."""

    # If it is published as another package.
    install: InstallSpec | None = None
    # False if it does not keep its login where `[login]` says.
    login: bool = True


class Instructions(Table):
    """When the CLI reads AGENTS.md, and how it is told things when it does not."""

    reads_agents_md: bool = False
    since_version: Version | None = None
    max_bytes: int | None = None
    hidden_by: tuple[RelativePath, ...] = ()
    needs_trust: bool = False
    hidden_by_args: tuple[str, ...] = ()
    private: Fragment | None = None


class StateRule(Table):
    """The agent is in `state` if every condition that is given holds."""

    state: Activity
    title: re.Pattern[str] | None = None
    screen: re.Pattern[str] | None = None
    # The last hook that ran.
    hook: Hook | Literal["any"] | None = None


class Reports(Table):
    """The fields of the JSON that the CLI's hooks are given."""

    conversation: str = "session_id"
    prompt: str = "prompt"
    reply: str = "last_assistant_message"
    request: tuple[str, ...] = ("tool_name", "tool_input")
    turn: str = "prompt_id"
    error: str = "error"
    tool: str = "tool_name"
    tool_input: str = "tool_input"
    tool_id: str = "tool_use_id"
    # By a tool's name, its kind as a transcript gives it.
    tool_kinds: dict[str, str] = {}


class ApprovalDialog(Table):
    """A request for approval, and the tmux keys that answer it this once."""

    screen: re.Pattern[str]
    approve: tuple[str, ...]
    deny: tuple[str, ...]


class QuestionDialog(Table):
    """A multiple-choice question, in which the key of a choice's number picks or ticks it."""

    # Matches the whole dialog, which is what the person is shown.
    screen: re.Pattern[str]
    # Matches the choice that opens a field for free text.
    own_answer: re.Pattern[str]
    # Matches the page that follows the last question, and the keys that then send the answers.
    review: re.Pattern[str]
    submit: tuple[str, ...] = ("Enter",)
    # The keys that go on from a question that takes several choices.
    next: tuple[str, ...] = ("Tab",)


class Typing(Table):
    # Matches the start of a message that the CLI would obey itself, and not pass to the model.
    commands: re.Pattern[str] = re.compile("[/!]")
    # Seconds for which a new input box must have been there before it counts.
    warm_up: float = 0
    # Matches while the input box holds text that nobody has sent yet.
    draft: re.Pattern[str] | None = None
    # The tmux keys that put such text aside without losing it.
    set_aside: tuple[str, ...] = ()
    dialogs: tuple[ApprovalDialog, ...] = ()
    questions: tuple[QuestionDialog, ...] = ()
    # The tmux keys that close a question, or any other dialog, with no answer.
    dismiss: tuple[str, ...] = ("Escape",)


class Conversations(Table):
    # A glob beneath the home that matches if `{{conversation}}` can be resumed.
    file: RelativePath | None = None
    # Whether that file holds the one conversation and nothing else, so that it can be adopted.
    portable: bool = False
    # Options that choose a conversation or give its first message. A resume leaves them out.
    first_start_args: tuple[str, ...] = ()


class ProjectFiles(Table):
    """The CLI's files in a project. Paths are relative to it; a final `/` means a folder."""

    guard: tuple[RelativePath, ...] = ()
    # Folders inside a guarded one in which the CLI keeps people's work, and which stay open.
    unguarded: tuple[RelativePath, ...] = ()
    trust: tuple[RelativePath, ...] = ()
    # Variables (globs) that change its endpoint or permissions. Empty if it does not load .env.
    dotenv: tuple[str, ...] = ()
    skills: RelativePath | None = None
    # Settings that it takes from nowhere but the project.
    config: tuple[RelativePath, ...] = ()
    saves: tuple[RelativePath, ...] = ()
    needs_git: bool = False


class HomeFiles(Table):
    """The CLI's files in a home that run commands, or change its permissions or endpoint."""

    watch: tuple[RelativePath, ...] = ()
    # JSON files of which only these dotted keys count. `*` is any key, and `!key` leaves one out.
    keys: dict[RelativePath, tuple[str, ...]] = {}


class OwnSetup(Table):
    """What `home import` brings. Paths are relative to a home; a final `/` means a folder."""

    files: tuple[RelativePath, ...] = ()
    # JSON and TOML files, with the keys to bring, written as in `HomeFiles.keys`.
    settings: dict[RelativePath, tuple[str, ...]] = {}
    # The dotted keys, as globs, beneath which settings name programs, and files that they need.
    commands: tuple[str, ...] = ()
    # The top-level keys beneath which the order of a list does not matter.
    sets: tuple[str, ...] = ()
    # Dotted keys, as globs, that would break a session, each with what to do instead.
    left_out: dict[str, str] = {}
    # What the person has to know if this file is brought.
    notes: dict[RelativePath, str] = {}


class Login(Table):
    """Signing in with a subscription. Paths are relative to the home."""

    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    hosts: tuple[str, ...] = ()
    callback_port: int | None = None
    credential: RelativePath
    # The variable that moves `config_folder`, which the credential is in.
    config_variable: str
    config_folder: RelativePath
    settings: tuple[RelativePath, ...] = ()
    usage_commands: tuple[Annotated[str, StringConstraints(pattern=r"^/[!-~]+$")], ...] = (
        "/usage",
    )
    # What stays in its usual place while the variable is set. A final `/` means a folder.
    keeps: tuple[RelativePath, ...] = ()
    # Added for a session that borrows a login.
    lent: Fragment = Fragment()
    # The credential's fields, at any depth, that no borrower gets.
    refresh_fields: tuple[str, ...] = ("refresh_token", "refreshToken", "refresh")
    # The dotted path, where `*` is any key, of its expiry in milliseconds or of a JWT.
    expiry: str | None = None
    # Arguments that make the CLI refresh an expiring login. Without them, a short turn is run.
    refresh_args: tuple[str, ...] = ()


class Profile(Table):
    name: str
    description: str = ""
    verified: bool = False
    # None: the session runs the caller's own argv, or a shell.
    command: CommandName | None = None
    hosts: tuple[str, ...] = ()
    inner_sandbox: str | None = None
    # It uses fixed names in /tmp whatever TMPDIR says; it opens every folder above its workspace.
    needs_shared_tmp: bool = False
    lists_ancestors: bool = False
    install: InstallSpec = InstallSpec()
    launch: Fragment = Fragment()
    # The major versions that the profile knows. If there is none, the CLI is not asked for its own.
    versions: dict[int, MajorVersion] = {}
    untrusted: Untrusted | None = None
    terminal: LaunchMode = LaunchMode()
    headless: Headless | None = None
    acp: Acp | None = None
    without_mounts: WithoutMounts = WithoutMounts()
    instructions: Instructions = Instructions()
    states: tuple[StateRule, ...] = ()
    reports: Reports | None = None
    typing: Typing = Typing()
    conversations: Conversations = Conversations()
    project: ProjectFiles = ProjectFiles()
    home: HomeFiles = HomeFiles()
    setup: OwnSetup = OwnSetup()
    # How it is given `{{url}}` (the provider's root, with no /v1) and `{{token}}`.
    providers: dict[Provider, Fragment] = {}
    login: Login | None = None
    # How it is given the MCP server at `{{url}}`.
    mcp: Fragment | None = None
    # How the model is given `{{hint}}` after a tool's output has matched `{{pattern}}`.
    read_only: Fragment | None = None
