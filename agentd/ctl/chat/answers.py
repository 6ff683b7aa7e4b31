"""Answers to an agent's requests: from arguments, or asked for on a terminal."""

import math
from collections.abc import Callable, Sequence

from agentd.client import Client
from agentd.client.conversations import across_restarts
from agentd.ctl import output
from agentd.errors import AgentdError, Invalid
from agentd.protocol.conversations import AnswerRequest
from agentd.protocol.text import one_line, spelled_out
from agentd.protocol.transcript import (
    AgentQuestion,
    Decision,
    FieldValue,
    OpenRequest,
    PermissionRequest,
    QuestionField,
)

Ask = Callable[[str], str]
"""Shows a prompt, and returns the line that was typed."""

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_DECISIONS: dict[str, Decision] = {
    **dict.fromkeys(("y", "yes"), "allow"),
    **dict.fromkeys(("a", "always"), "allow_always"),
    **dict.fromkeys(("n", "no"), "deny"),
}
_DECLINE = "/skip"


def give(client: Client, conversation: str, answer: AnswerRequest) -> bool:
    """Returns False if the request was no longer open."""
    try:
        client.conversations.answer(conversation, answer)
    except AgentdError as error:
        if error.code != "no_request":
            raise
        return False
    return True


def cancel(client: Client, conversation: str, turn: int | None) -> bool:
    """Returns whether a turn was cancelled."""
    return bool(across_restarts(lambda: client.conversations.cancel(conversation, turn)))


def asked_for(request: OpenRequest, ask: Ask) -> AnswerRequest:
    if isinstance(request, PermissionRequest):
        return AnswerRequest(request.id, _decision(request, ask))
    values: dict[str, FieldValue] = {}
    output.tell(f"{_DECLINE} declines the question")
    for field in request.fields:
        while (text := ask(_prompt(field)).strip()) or field.required:
            if text == _DECLINE:
                return AnswerRequest(request.id, "deny")
            try:
                values[field.name] = _value(field, text)
                break
            except Invalid as error:
                output.tell(f"{error.cause}; {error.remedy}")
    if not request.fields and ask("Enter accepts> ").strip():
        return AnswerRequest(request.id, "deny")
    return AnswerRequest(request.id, values=values)


def scope_of(request: PermissionRequest) -> str:
    return one_line(spelled_out(request.scope))


def _decision(request: PermissionRequest, ask: Ask) -> Decision:
    output.tell(f"`always` allows, for the rest of this conversation: {scope_of(request)}")
    while (
        typed := ask("Allow? [y]es, once / [a]lways / [n]o> ").strip().lower()
    ) not in _DECISIONS:
        pass
    return _DECISIONS[typed]


def _prompt(field: QuestionField) -> str:
    hints = [f"1-{len(field.choices)}"] if field.choices else []
    hints += {"array": ["several, with commas"], "boolean": ["y/n"]}.get(field.kind, [])
    hints += [] if field.required else ["Enter skips"]
    return one_line(field.name) + (f" ({'; '.join(hints)})> " if hints else "> ")


def from_words(question: AgentQuestion, words: Sequence[str]) -> AnswerRequest:
    """Each word is FIELD=VALUE, or else the value of the next field that has none."""
    fields, texts, unnamed = {field.name: field for field in question.fields}, {}, []
    for word in words:
        name, equals, text = word.partition("=")
        if equals and name in fields:
            texts[name] = text
        else:
            unnamed.append(word)
    free = [name for name in fields if name not in texts]
    if len(unnamed) > len(free):
        cause = f"there are more values than the question has fields: {', '.join(fields)}"
        raise Invalid("bad_answer", cause, "quote a value that has spaces")
    texts |= dict(zip(free, unnamed, strict=False))
    values = {name: _value(fields[name], text) for name, text in texts.items()}
    return AnswerRequest(question.id, values=values)


def _value(field: QuestionField, text: str) -> FieldValue:
    try:
        match field.kind:
            case "array":
                is_one = any(text in (each.value, each.title) for each in field.choices)
                return [
                    _chosen(field, one.strip()) for one in ([text] if is_one else text.split(","))
                ]
            case "boolean":
                return _BOOLEANS[text.lower()]
            case "integer":
                return int(text)
            case "number" if math.isfinite(number := float(text)):
                return number
            case "number":
                raise ValueError
    except (KeyError, ValueError):
        remedy = "give yes or no" if field.kind == "boolean" else f"give a valid {field.kind}"
        raise Invalid("bad_answer", f"{text!r} does not fit {field.name}", remedy) from None
    return _chosen(field, text)


def _chosen(field: QuestionField, text: str) -> str:
    """By its number in the list, or else by its value or title."""
    if not field.choices:
        return text
    numbered = [each for number, each in enumerate(field.choices, 1) if text == str(number)]
    named = [each for each in field.choices if text == each.value]
    titled = [each for each in field.choices if text and text.lower() == each.title.lower()]
    if found := numbered or named or titled:
        return found[0].value
    cause = f"{text!r} is not a choice for {field.name}"
    raise Invalid("bad_answer", cause, f"give a number from 1 to {len(field.choices)}")
