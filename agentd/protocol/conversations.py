"""Conversations and their turns, on the wire."""

from dataclasses import dataclass
from typing import Literal

from agentd.protocol.sessions import StartSession
from agentd.protocol.transcript import Decision, EndReason, FieldValue, OpenRequest
from agentd.protocol.wire import Request

ConversationState = Literal["asleep", "idle", "working", "waiting", "terminal"]
TurnState = Literal["queued", "running"] | EndReason


@dataclass(frozen=True)
class StartConversation(Request):
    session: StartSession
    """The project, the options and the name. With no agent, the project's default, or claude."""
    channel: bool = False
    """The messages come from a shared chat, so every turn is read-only and has a separate home."""
    auto_approve: bool = False
    """Allow every tool call without asking. The session's walls still hold."""
    reuse: bool = False
    """Return the caller's conversation of that name, if it has this agent, project and options."""


@dataclass(frozen=True)
class ConversationInfo:
    id: str
    name: str
    person: str
    project: str
    agent: str
    state: ConversationState
    """It is `waiting` for an answer, and in state `terminal` while its CLI's terminal has it."""
    read_only: bool
    channel: bool
    session: str | None
    """Its latest session. That has ended if it is asleep."""
    turns: int
    queued: int
    last_event: int
    requests: tuple[OpenRequest, ...]
    """What waits for an answer. Empty for a project's owner who may not read it."""
    started_at: float
    updated_at: float
    read_by: str | None = None
    """The project's owner, if that is somebody else and may read it."""
    title: str = ""
    """The start of its first message. Empty for a project's owner who may not read it."""


@dataclass(frozen=True)
class Attachment(Request):
    """`data` is in base64. It must be an image, by its `media_type`, or else text in UTF-8."""

    name: str
    data: str
    media_type: str = "text/plain"


@dataclass(frozen=True)
class SendMessage(Request):
    text: str
    key: str | None = None
    """An idempotency key: a second message with it is not sent, and gets the first one's turn."""
    attachments: tuple[Attachment, ...] = ()
    command: bool = False
    """Let the agent's CLI obey a leading `/`. Otherwise the model gets it as text."""


@dataclass(frozen=True)
class TurnInfo:
    conversation: str
    number: int
    state: TurnState
    key: str | None
    first_event: int
    """The number of its message. Its other events come after that, and have its `turn`."""
    session: str | None
    checkpoint: int | None
    """If it is set, the turn has a diff and can be undone."""


@dataclass(frozen=True)
class Cancel(Request):
    turn: int | None = None
    """By default, the running turn and all that are queued."""


@dataclass(frozen=True)
class AnswerRequest(Request):
    """Give `decision` for a permission, and `values` for a question. `deny` declines either."""

    id: str
    decision: Decision | None = None
    values: dict[str, FieldValue] | None = None
