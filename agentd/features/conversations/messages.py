"""Checking what a person sends to a conversation: a message, or an answer."""

import base64
import math
from collections.abc import Callable
from dataclasses import replace

from agentd.agents import escape
from agentd.agents.profile import Typing
from agentd.conversations.store import Reply
from agentd.errors import Forbidden, Invalid
from agentd.protocol.conversations import AnswerRequest, Attachment, SendMessage
from agentd.protocol.transcript import (
    AgentQuestion,
    AttachmentInfo,
    FieldValue,
    OpenRequest,
    PermissionAnswer,
    PermissionRequest,
    QuestionAnswer,
    QuestionField,
)
from agentd.sessions.audience import Audience

MAX_ATTACHMENTS = 20
MAX_NAME = 255
"""Of an idempotency key, and of an attachment's name and type."""
MAX_ANSWER = 64 * 1024

_KINDS: dict[str, type] = {"boolean": bool, "number": float, "integer": int, "array": list}


def for_agent(message: SendMessage, typing: Typing, audience: Audience) -> SendMessage:
    """The message as the agent gets it, but for the notice in front."""
    if message.key is not None and not 0 < len(message.key) <= MAX_NAME:
        raise Invalid("bad_key", "the key is empty or too long", f"use 1 to {MAX_NAME} characters")
    text = escape.cleaned(message.text)
    if audience is Audience.WRITER:
        return replace(
            message, text=text if message.command else escape.as_plain_text(typing, text)
        )
    if message.command:
        cause = "a command would reach the agent without the read-only notice in front"
        raise Forbidden("no_commands_for_readers", cause, "send it as a message")
    return replace(message, text=text)


def described(attachments: tuple[Attachment, ...]) -> tuple[AttachmentInfo, ...]:
    if len(attachments) > MAX_ATTACHMENTS:
        cause = f"a message may have {MAX_ATTACHMENTS} attachments"
        raise Invalid("bad_attachment", cause, "put the files in the project, and name them")
    return tuple(map(_described, attachments))


def _described(attachment: Attachment) -> AttachmentInfo:
    name = attachment.name
    if max(len(name), len(attachment.media_type)) > MAX_NAME:
        cause = f"the name or type of the attachment {name[:40]!r} is too long"
        raise Invalid("bad_attachment", cause, f"use at most {MAX_NAME} characters")
    try:
        content = base64.b64decode(attachment.data, validate=True)
        if not attachment.media_type.startswith("image/"):
            content.decode()
    except UnicodeDecodeError:
        cause = f"the attachment {name!r} is neither an image nor text in UTF-8"
        raise Invalid("bad_attachment", cause, "put it in the project, and name it") from None
    except ValueError:
        cause = f"the attachment {name!r} is not in base64"
        raise Invalid("bad_attachment", cause, "encode it, with no line breaks") from None
    return AttachmentInfo(name, attachment.media_type, len(content))


def reply_to(request: OpenRequest, answer: AnswerRequest, by: str) -> Reply:
    if isinstance(request, PermissionRequest):
        if answer.decision is None or answer.values is not None:
            cause = f"{request.id} asks for a permission"
            raise Invalid("bad_answer", cause, "give a decision: allow, allow_always or deny")
        return PermissionAnswer(id=request.id, decision=answer.decision, by=by)
    if (answer.decision, answer.values) == ("deny", None):
        return QuestionAnswer(id=request.id, values=None, by=by)
    if answer.decision or answer.values is None:
        cause = f"{request.id} is a question"
        raise Invalid("bad_answer", cause, "give values for its fields, or deny it")
    return QuestionAnswer(id=request.id, values=_checked(request, answer.values), by=by)


def with_free_text(request: OpenRequest, reply: Reply, change: Callable[[str], str]) -> Reply:
    """The reply, with each text that is not one of the choices changed."""
    if not (isinstance(request, AgentQuestion) and isinstance(reply, QuestionAnswer)):
        return reply
    free = {field.name for field in request.fields if not field.choices}

    def changed(name: str, value: FieldValue) -> FieldValue:
        if name in free and isinstance(value, list):
            return [*map(change, value)]
        return change(value) if name in free and isinstance(value, str) and value else value

    values = reply.values and {name: changed(name, value) for name, value in reply.values.items()}
    return replace(reply, values=values)


def _checked(question: AgentQuestion, values: dict[str, FieldValue]) -> dict[str, FieldValue]:
    fields = {field.name: field for field in question.fields}
    if len(repr(values)) > MAX_ANSWER:
        raise Invalid("bad_answer", "the answer is over 64 KiB", "send the rest as a message")
    for name in values.keys() - fields.keys():
        cause = f"the question has no field {name[:80]!r}"
        raise Invalid("bad_answer", cause, f"use these: {', '.join(fields)[:1000]}")
    for field in question.fields:
        if not _fits(field, values.get(field.name)):
            choices = ", ".join(choice.value for choice in field.choices)[:1000]
            remedy = f"choose from: {choices}" if choices else "give a value of that kind"
            raise Invalid("bad_answer", f"{field.name[:80]} needs a valid {field.kind}", remedy)
    return values


def _fits(field: QuestionField, value: FieldValue | None) -> bool:
    if value is None:
        return not field.required
    kind = _KINDS.get(field.kind, str)
    if type(value) is not kind and (kind, type(value)) != (float, int):
        return False
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no word for it
        return False
    given = value if isinstance(value, list) else [value]
    return not field.choices or {*given} <= {choice.value for choice in field.choices}
