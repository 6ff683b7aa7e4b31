"""What the supervisor and the conversation host say to each other.

The host parses agents' bytes, so it is not trusted: it can report only what an agent could.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from agentd.gateway.messages import Message
from agentd.protocol import transcript
from agentd.protocol.conversations import Attachment

VERSION = 1
"""A host that outlived a supervisor with another number is replaced, which ends its agents."""
SOCKET_NAME = "conversations.sock"
MAX_SIZE = 64 * 2**20
"""Of one message, as JSON. That is room for a headless turn's output with every byte escaped."""

PipeName = Literal["stdin", "stdout", "stderr", "lifeline"]


class Pipe(Message):
    """Comes with a descriptor, for the `Open` that follows."""

    kind: Literal["pipe"] = "pipe"
    session: str
    name: PipeName


class OpenAcp(Message):
    kind: Literal["open_acp"] = "open_acp"
    session: str
    cwd: str
    secrets: tuple[str, ...] = Field((), repr=False)
    mode: str | None = None
    failure: dict[str, JsonValue] = Field(default_factory=dict)
    """An update whose `_meta` holds all this marks its turn as failed."""
    load: str | None = None
    """The agent's own id for the conversation that it is to go on with."""
    cost: float = 0
    """What that has cost so far, which the agent may count in the total that it reports."""
    must_load: bool = False
    """Otherwise, if that fails, it begins a new one."""


class OpenHeadless(Message):
    """Write `stdin`, and report all the output at its end."""

    kind: Literal["open_headless"] = "open_headless"
    session: str
    stdin: str


class Prompt(Message):
    """A turn that the host has had before is ignored, so a new supervisor can send it again."""

    kind: Literal["prompt"] = "prompt"
    session: str
    turn: int
    text: str
    attachments: tuple[Attachment, ...] = ()


class CancelTurn(Message):
    kind: Literal["cancel"] = "cancel"
    session: str
    turn: int


class Respond(Message):
    """Ignored unless that request is open."""

    kind: Literal["respond"] = "respond"
    session: str
    id: str
    accept: bool
    values: dict[str, transcript.FieldValue] | None = None


class Acknowledge(Message):
    """So many of the session's reports are stored. The host may forget them, and send more."""

    kind: Literal["acknowledge"] = "acknowledge"
    session: str
    count: int


class Peek(Message):
    """Asks for `Written`."""

    kind: Literal["peek"] = "peek"
    session: str


class Forget(Message):
    """Close the session's pipes, which ends it."""

    kind: Literal["forget"] = "forget"
    session: str


@dataclass(frozen=True, kw_only=True)
class Ready:
    type: Literal["ready"] = "ready"
    conversation: str
    """The agent's own id for it."""


@dataclass(frozen=True, kw_only=True)
class Finished:
    type: Literal["finished"] = "finished"
    turn: int
    reason: transcript.EndReason
    cause: str | None = None
    left_running: bool = False
    """It was cancelled during a tool call, whose command not every agent ends."""


@dataclass(frozen=True, kw_only=True)
class Closed:
    """The last report on a session."""

    type: Literal["closed"] = "closed"
    fault: str | None = None
    """Why the host has stopped listening, unless the agent closed its output."""
    stdout: str = ""
    """Of a headless turn."""
    stderr: str = ""
    """The end of it."""
    stdout_dropped: int = 0
    stderr_dropped: int = 0
    """Bytes for which there was no room."""


AgentEvent = (
    transcript.AgentText
    | transcript.AgentThought
    | transcript.ToolUse
    | transcript.ToolOutput
    | transcript.AgentPlan
    | transcript.PermissionRequest
    | transcript.AgentQuestion
    | transcript.TurnUsage
)
Item = AgentEvent | Ready | Finished | Closed


class Hello(Message):
    kind: Literal["hello"] = "hello"
    version: int
    sessions: tuple[str, ...]
    confirms: bool = False
    """It sends `Opened` and `Written`, which the host of 0.2.0 does not."""


class Opened(Message):
    """The host has that session's pipes."""

    kind: Literal["opened"] = "opened"
    session: str


class Written(Message):
    """What a headless session would report if it ended now."""

    kind: Literal["written"] = "written"
    session: str
    output: Closed


class Batch(Message):
    """A session has one batch under way at a time, so that a flood waits in its own pipe."""

    kind: Literal["batch"] = "batch"
    session: str
    before: int
    """How many reports came before these."""
    items: tuple[Annotated[Item, Field(discriminator="type")], ...]


Command = (
    Pipe | OpenAcp | OpenHeadless | Prompt | CancelTurn | Respond | Acknowledge | Peek | Forget
)
Report = Hello | Opened | Written | Batch

COMMANDS: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="kind")])
REPORTS: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])
