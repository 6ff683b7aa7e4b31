"""The events of a transcript. They are the same for every agent.

agentd itself writes messages, answers, notices, and the start of a turn. All the rest is what the
agent reported: it informs, and proves nothing.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

ToolStatus = Literal["pending", "running", "completed", "failed", "cancelled"]
FINAL_STATUSES = ("completed", "failed", "cancelled")
Decision = Literal["allow", "allow_always", "deny"]
EndReason = Literal["completed", "cancelled", "interrupted", "failed", "refused", "limit"]
FieldValue = str | bool | float | list[str]


@dataclass(frozen=True, kw_only=True)
class TranscriptEvent:
    """The client gives an event of a type that it does not know as this class."""

    type: str
    number: int = 0
    """From 1, with no gaps."""
    turn: int = 0
    """0 for what belongs to no turn."""
    time: float = 0


@dataclass(frozen=True)
class AttachmentInfo:
    name: str
    media_type: str
    size: int


@dataclass(frozen=True, kw_only=True)
class UserMessage(TranscriptEvent):
    """A message was accepted. Its turn starts once the earlier ones have ended."""

    type: Literal["message"] = "message"
    text: str
    sender: str
    attachments: tuple[AttachmentInfo, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TurnStarted(TranscriptEvent):
    type: Literal["turn_started"] = "turn_started"
    session: str
    checkpoint: int | None = None
    """The session's checkpoint from just before the turn."""


@dataclass(frozen=True, kw_only=True)
class AgentText(TranscriptEvent):
    """The next piece of the reply."""

    type: Literal["text"] = "text"
    text: str


@dataclass(frozen=True, kw_only=True)
class AgentThought(TranscriptEvent):
    type: Literal["thought"] = "thought"
    text: str


@dataclass(frozen=True)
class FileEdit:
    path: str
    old: str | None
    """Null for a new file. Agents give either the whole file, or only the part that changes."""
    new: str


@dataclass(frozen=True, kw_only=True)
class ToolUse(TranscriptEvent):
    """All that is known of a tool call but its output. It replaces an earlier one of that `id`."""

    type: Literal["tool_call"] = "tool_call"
    id: str
    title: str = ""
    kind: str = "other"
    """Such as read, edit, delete, move, search, execute, think or fetch."""
    status: ToolStatus = "pending"
    input: dict[str, Any] = field(default_factory=dict)
    diffs: tuple[FileEdit, ...] = ()
    paths: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ToolOutput(TranscriptEvent):
    """The next piece of a tool call's output."""

    type: Literal["tool_output"] = "tool_output"
    id: str
    text: str


@dataclass(frozen=True)
class PlanEntry:
    text: str
    status: str
    """pending, in_progress or completed."""


@dataclass(frozen=True, kw_only=True)
class AgentPlan(TranscriptEvent):
    """The whole plan, in place of the last."""

    type: Literal["plan"] = "plan"
    entries: tuple[PlanEntry, ...]


@dataclass(frozen=True, kw_only=True)
class PermissionRequest(TranscriptEvent):
    """The turn waits until this is answered."""

    type: Literal["permission_request"] = "permission_request"
    id: str
    tool_call: str
    title: str = ""
    kind: str = "other"
    input: dict[str, Any] = field(default_factory=dict)
    diffs: tuple[FileEdit, ...] = ()
    scope: str = ""
    """What `allow_always` would allow for the rest of the conversation."""
    automatic: bool = False
    """An earlier answer, or `auto_approve`, covers it. Its answer is the next event."""


@dataclass(frozen=True, kw_only=True)
class PermissionAnswer(TranscriptEvent):
    type: Literal["permission_answer"] = "permission_answer"
    id: str
    decision: Decision
    by: str


@dataclass(frozen=True)
class Choice:
    value: str
    title: str
    description: str = ""


@dataclass(frozen=True)
class QuestionField:
    name: str
    title: str = ""
    description: str = ""
    kind: str = "string"
    """string, number, integer, boolean, or array for several of the choices."""
    choices: tuple[Choice, ...] = ()
    required: bool = False


@dataclass(frozen=True, kw_only=True)
class AgentQuestion(TranscriptEvent):
    """The turn waits until this is answered."""

    type: Literal["question"] = "question"
    id: str
    text: str
    fields: tuple[QuestionField, ...] = ()


@dataclass(frozen=True, kw_only=True)
class QuestionAnswer(TranscriptEvent):
    type: Literal["question_answer"] = "question_answer"
    id: str
    values: dict[str, FieldValue] | None
    """Null if the question was declined."""
    by: str


@dataclass(frozen=True, kw_only=True)
class TurnUsage(TranscriptEvent):
    """Null is what the agent did not say. Budgets use the broker's own count, never this."""

    type: Literal["usage"] = "usage"
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    """In US dollars."""
    context_used: int | None = None
    context_size: int | None = None


@dataclass(frozen=True, kw_only=True)
class Notice(TranscriptEvent):
    """From agentd, for the person."""

    type: Literal["notice"] = "notice"
    text: str


@dataclass(frozen=True, kw_only=True)
class TurnEnded(TranscriptEvent):
    """Each turn has exactly one, as its last event. It closes the turn's open requests."""

    type: Literal["turn_ended"] = "turn_ended"
    reason: EndReason
    cause: str | None = None
    remedy: str | None = None


AnyEvent = (
    UserMessage
    | TurnStarted
    | AgentText
    | AgentThought
    | ToolUse
    | ToolOutput
    | AgentPlan
    | PermissionRequest
    | PermissionAnswer
    | AgentQuestion
    | QuestionAnswer
    | TurnUsage
    | Notice
    | TurnEnded
)
OpenRequest = PermissionRequest | AgentQuestion
