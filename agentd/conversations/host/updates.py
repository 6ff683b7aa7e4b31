"""From the protocol's session updates and requests to our events.

Agents differ in what they fill in. So this takes what it knows, and passes over the rest.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from agentd.conversations.host.masking import CUT, MAX_EVENT, Mask, Room
from agentd.conversations.messages import AgentEvent
from agentd.protocol.transcript import (
    FINAL_STATUSES,
    AgentPlan,
    AgentQuestion,
    AgentText,
    AgentThought,
    Choice,
    FileEdit,
    PermissionRequest,
    PlanEntry,
    QuestionField,
    ToolOutput,
    ToolStatus,
    ToolUse,
    TurnUsage,
)

Json = dict[str, Any]

_STATUSES: dict[str, ToolStatus] = {
    "pending": "pending",
    "in_progress": "running",
    "completed": "completed",
    "failed": "failed",
}
_CHUNKS: dict[str, type[AgentText | AgentThought]] = {
    "agent_message_chunk": AgentText,
    "agent_thought_chunk": AgentThought,
}
_SCOPES = {"read": "reading files", "search": "searching", "edit": "editing files"}
_ROUNDING = 1e-6
_MAX_NAME = 200
_MAX_TITLE = 4000


@dataclass
class _Call:
    event: ToolUse
    output: str = ""
    """Its `content` so far, which each update gives again from the start."""
    streams: bool = False
    """Its output comes in pieces, beside the content."""


class Updates:
    def __init__(self, mask: Mask, cost_before: float = 0) -> None:
        self._mask = mask
        self._calls: dict[str, _Call] = {}
        self.unfinished: set[str] = set()
        self._usage = TurnUsage()
        self._cost_before = cost_before

    def events(self, update: Json) -> Iterator[AgentEvent]:
        match update:
            case {"sessionUpdate": str(kind), "content": block} if kind in _CHUNKS:
                yield from self._flush_text(but=_CHUNKS[kind])
                for piece in _split(self._mask.streamed(_CHUNKS[kind], _text_of(block))):
                    yield _CHUNKS[kind](text=piece)
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str()}:
                yield from self._tool_call(update)
            case {"sessionUpdate": "plan", "entries": list(entries)}:
                yield AgentPlan(entries=tuple(_plan(Room(self._mask), entries)))
            case {"sessionUpdate": "usage_update"}:
                self._note_usage(update)

    def permission(self, request_id: str, asked: Json) -> Iterator[AgentEvent]:
        """The request is the last event."""
        yield from self._tool_call(asked)
        yield from self._flush_text()
        call = self._calls[self._id_of(asked)].event
        yield PermissionRequest(
            id=request_id,
            tool_call=call.id,
            title=call.title,
            kind=call.kind,
            input=call.input,
            diffs=call.diffs,
            scope=_scope(call),
        )

    def question(self, request_id: str, text: object, schema: Json) -> Iterator[AgentEvent]:
        yield from self._flush_text()
        room = Room(self._mask)
        required = {name for name in _array(schema.get("required")) if isinstance(name, str)}
        text = room.text(text)
        fields = (
            _field(room, name, _object(described), required=name in required)
            for name, described in room.each(list(_object(schema.get("properties")).items()))
        )
        yield AgentQuestion(id=request_id, text=text, fields=tuple(fields))

    def end_turn(self, result: Json) -> Iterator[AgentEvent]:
        """What was held back, and the turn's usage."""
        yield from self._flush_text()
        for call in self.unfinished:
            yield from _output(call, self._mask.rest(call))
        tokens = _object(result.get("usage") or _object(result.get("_meta")).get("usage"))
        usage = replace(
            self._usage,
            input_tokens=_count(tokens.get("inputTokens")),
            output_tokens=_count(tokens.get("outputTokens")),
            cached_tokens=_count(tokens.get("cachedReadTokens")),
        )
        self._cost_before += usage.cost or 0
        self._calls, self.unfinished, self._usage = {}, set(), TurnUsage()
        if usage != TurnUsage():
            yield usage

    def _note_usage(self, update: Json) -> None:
        used, size = _count(update.get("used")), _count(update.get("size"))
        self._usage = replace(self._usage, context_used=used, context_size=size)
        match update.get("cost"):  # that of the whole session
            case {"amount": int(total) | float(total), "currency": "USD"} if 0 <= total < 1e9:
                if total < self._cost_before - _ROUNDING:  # it counts from its own start
                    self._cost_before = 0
                self._usage = replace(self._usage, cost=round(max(total - self._cost_before, 0), 9))

    def _tool_call(self, update: Json) -> Iterator[AgentEvent]:
        call_id = self._id_of(update)
        if is_new := call_id not in self._calls:
            yield from self._flush_text()
            self._calls[call_id] = _Call(ToolUse(id=call_id))
        call = self._calls[call_id]
        before, call.event = call.event, self._merged(call.event, update)
        is_final = call.event.status in FINAL_STATUSES
        if is_new and is_final:  # so that its output has a call to belong to
            yield replace(call.event, status="running")
        elif not is_final and (is_new or call.event != before):
            yield call.event
        yield from _output(call_id, self._mask.streamed(call_id, _new_output(call, update)))
        if is_final:
            self.unfinished.discard(call_id)
            yield from _output(call_id, self._mask.rest(call_id))
            if before.status not in FINAL_STATUSES:
                yield call.event
        else:
            self.unfinished.add(call_id)

    def _merged(self, call: ToolUse, update: Json) -> ToolUse:
        room, changes = Room(self._mask), Json()
        if title := room.text(update.get("title"), _MAX_TITLE):
            changes["title"] = title
        if kind := room.text(update.get("kind"), _MAX_NAME):
            changes["kind"] = kind
        if call.status not in FINAL_STATUSES and (
            status := _STATUSES.get(room.text(update.get("status")))
        ):
            changes["status"] = status
        places = map(_object, room.each(update.get("locations")))
        if paths := tuple(room.text(place.get("path")) for place in places):
            changes["paths"] = paths
        if given := update.get("rawInput"):
            changes["input"] = room.value(given if isinstance(given, dict) else {"input": given})
        if diffs := tuple(_diffs(Room(self._mask), update.get("content"))):
            changes["diffs"] = diffs
        return replace(call, **changes)

    def _id_of(self, update: Json) -> str:
        return Room(self._mask).text(update.get("toolCallId"), _MAX_NAME)

    def _flush_text(self, but: object = None) -> Iterator[AgentEvent]:
        for kind in _CHUNKS.values():
            if kind is not but and (text := self._mask.rest(kind)):
                yield kind(text=text)


def _new_output(call: _Call, update: Json) -> str:
    meta = _object(update.get("_meta"))
    match meta.get("terminal_output_delta") or meta.get("terminal_output"):
        case {"data": str(data)}:
            call.streams = True
            return data
    blocks = (_object(item).get("content") for item in _array(update.get("content")))
    whole = "\n".join(filter(None, map(_text_of, blocks)))
    # Before a call has run, its content describes it.
    if not whole or call.streams or call.event.status == "pending":
        return ""
    before, call.output = call.output, whole
    return whole.removeprefix(before) if whole.startswith(before) else f"\n{whole}"


def _output(call_id: str, text: str) -> Iterator[ToolOutput]:
    return (ToolOutput(id=call_id, text=piece) for piece in _split(text))


def _split(text: str) -> Iterator[str]:
    return (text[start : start + MAX_EVENT] for start in range(0, len(text), MAX_EVENT))


def _diffs(room: Room, content: object) -> Iterator[FileEdit]:
    for item in room.each(content):
        match item:
            case {"type": "diff", "path": str(path), "newText": str(new)}:
                path, old = room.text(path), item.get("oldText")
                old = room.text(old, MAX_EVENT // 2) if isinstance(old, str) else None
                yield FileEdit(path, old, room.text(new))
    if room.is_full:  # further files may be missing, and must not be approved unawares
        yield FileEdit(CUT, None, "")


def _plan(room: Room, entries: object) -> Iterator[PlanEntry]:
    for entry in map(_object, room.each(entries)):
        yield PlanEntry(room.text(entry.get("content")), room.text(entry.get("status")))


def _field(room: Room, name: str, schema: Json, *, required: bool) -> QuestionField:
    one = _object(schema.get("items")) or schema
    titled = map(_object, room.each(one.get("oneOf") or one.get("anyOf")))
    choices = [
        Choice(*(room.text(each.get(key)) for key in ("const", "title", "description")))
        for each in titled
    ]
    choices += (Choice(text, text) for text in map(room.text, room.each(one.get("enum"))))
    title, description = room.text(schema.get("title")), room.text(schema.get("description"))
    kind = room.text(schema.get("type"), _MAX_NAME) or "string"
    return QuestionField(room.text(name), title, description, kind, tuple(choices), required)


def _scope(call: ToolUse) -> str:
    if call.kind in _SCOPES:
        return _SCOPES[call.kind]
    command = call.input.get("command") or call.input.get("cmd")
    what = command if isinstance(command, str) else json.dumps(command) if command else call.title
    if len(what) > _MAX_NAME:
        what = f"{what[:_MAX_NAME]}... ({hashlib.sha256(what.encode()).hexdigest()[:16]})"
    return f"the command {what}" if call.kind == "execute" else f"the tool call {what}"


def _text_of(block: object) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": str(uri)}:
            return uri
        case {"type": "image" | "audio" | "resource" as kind}:
            return f"[{kind}]"
    return ""


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _array(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None
