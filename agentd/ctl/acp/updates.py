"""From our events to the protocol's session updates and requests, and from its answers back."""

from collections.abc import Iterator

from agentd.ctl.acp.rpc import Json
from agentd.protocol import transcript as events
from agentd.protocol.conversations import AnswerRequest

_MAX_OUTPUT = 32 * 1024
"""Each update replaces a call's content, so a long output would be sent again and again."""
_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode")
_STATUSES = {"running": "in_progress", "cancelled": "failed"}
_PLAN_STATUSES = ("in_progress", "completed")


def chunk(whose: str, text: str) -> Json:
    return {"sessionUpdate": f"{whose}_chunk", "content": {"type": "text", "text": text}}


def notice(text: str) -> Json:
    return chunk("agent_message", f"\n\nagentd: {text}\n\n")


class Updates:
    def __init__(self) -> None:
        self._calls: dict[str, events.ToolUse] = {}
        self._outputs: dict[str, str] = {}
        self._cost: float | None = None

    def of(self, event: events.AnyEvent) -> Iterator[Json]:
        match event:
            case events.UserMessage():
                attached = "".join(f"\n[attached: {each.name}]" for each in event.attachments)
                yield chunk("user_message", event.text + attached)
            case events.AgentText():
                yield chunk("agent_message", event.text)
            case events.AgentThought():
                yield chunk("agent_thought", event.text)
            case events.ToolUse():
                kind = "tool_call_update" if event.id in self._calls else "tool_call"
                self._calls[event.id] = event
                yield {"sessionUpdate": kind, **self._tool_call(event)}
            case events.ToolOutput() if call := self._calls.get(event.id):
                output = self._outputs.get(event.id, "") + event.text
                is_long = len(output) > _MAX_OUTPUT
                self._outputs[event.id] = f"...{output[-_MAX_OUTPUT:]}" if is_long else output
                changes = {"toolCallId": _id_of(call, call.id), "content": self._content(call)}
                yield {"sessionUpdate": "tool_call_update", **changes}
            case events.AgentPlan():
                yield {"sessionUpdate": "plan", "entries": [*map(_entry, event.entries)]}
            case events.TurnUsage():
                yield from self._usage(event)
            case events.Notice():
                yield notice(event.text)
            case events.TurnStarted():
                self._calls, self._outputs = {}, {}

    def _tool_call(self, call: events.ToolUse) -> Json:
        return {
            **_described(call, call.id),
            "status": _STATUSES.get(call.status, call.status),
            "locations": [{"path": path} for path in call.paths],
            "content": self._content(call),
        }

    def _content(self, call: events.ToolUse) -> list[Json]:
        content = _diffs(call)
        if output := self._outputs.get(call.id):
            content.append({"type": "content", "content": {"type": "text", "text": output}})
        return content

    def _usage(self, usage: events.TurnUsage) -> Iterator[Json]:
        if usage.cost is not None:
            self._cost = (self._cost or 0) + usage.cost
        if usage.context_used is not None and usage.context_size is not None:
            update: Json = {"used": usage.context_used, "size": usage.context_size}
            if self._cost is not None:
                update["cost"] = {"amount": self._cost, "currency": "USD"}
            yield {"sessionUpdate": "usage_update", **update}


def _id_of(event: events.TranscriptEvent, call: str) -> str:
    """An agent that was started again may use an id again."""
    return f"{event.turn}:{call}"


def _described(event: events.ToolUse | events.PermissionRequest, call: str) -> Json:
    return {
        "toolCallId": _id_of(event, call),
        "title": event.title or event.kind,
        "kind": event.kind if event.kind in _KINDS else "other",
        "rawInput": event.input,
    }


def _diffs(event: events.ToolUse | events.PermissionRequest) -> list[Json]:
    return [
        {"type": "diff", "path": edit.path, "oldText": edit.old, "newText": edit.new}
        for edit in event.diffs
    ]


def _entry(entry: events.PlanEntry) -> Json:
    status = entry.status if entry.status in _PLAN_STATUSES else "pending"
    return {"content": entry.text, "status": status, "priority": "medium"}


def request_for(request: events.OpenRequest) -> tuple[str, Json]:
    """The editor's method, and its parameters."""
    if isinstance(request, events.AgentQuestion):
        schema = {
            "type": "object",
            "properties": {field.name: _property(field) for field in request.fields},
            "required": [field.name for field in request.fields if field.required],
        }
        form = {"mode": "form", "message": request.text, "requestedSchema": schema}
        return "elicitation/create", form
    options = [
        {"optionId": "allow", "kind": "allow_once", "name": "Allow once"},
        {
            "optionId": "allow_always",
            "kind": "allow_always",
            "name": f"Always allow {request.scope}",
        },
        {"optionId": "deny", "kind": "reject_once", "name": "Deny"},
    ]
    call = _described(request, request.tool_call) | {"content": _diffs(request)}
    return "session/request_permission", {"toolCall": call, "options": options}


def _property(field: events.QuestionField) -> Json:
    schema: Json = {"type": field.kind, "title": field.title or field.name}
    schema |= {"description": field.description} if field.description else {}
    choices = [
        {"const": each.value, "title": each.title or each.value}
        | ({"description": each.description} if each.description else {})
        for each in field.choices
    ]
    if field.kind == "array":
        return schema | {"items": {"anyOf": choices}}
    return schema | {"oneOf": choices} if choices else schema


def answer_to(request: events.OpenRequest, result: object) -> AnswerRequest:
    """Whatever is not a clear yes is a no."""
    match request, result:
        case events.PermissionRequest(), {"outcome": {"outcome": "selected", "optionId": chosen}}:
            if chosen in ("allow", "allow_always"):
                return AnswerRequest(request.id, chosen)
        case events.AgentQuestion(), {"action": "accept", "content": dict(values)}:
            return AnswerRequest(request.id, values=values)
        case events.AgentQuestion(), {"action": "accept"}:
            return AnswerRequest(request.id, values={})
    return AnswerRequest(request.id, "deny")
