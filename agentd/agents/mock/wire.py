"""The four wire formats: how each shows a conversation, and how each carries one answer."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

Json = dict[str, Any]

# What every answer reports as its usage.
INPUT_TOKENS = 100
OUTPUT_TOKENS = 20
TOTAL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS
# Gemini CLI first asks which model a message needs, and retries for 20 s unless it is told.
_ROUTING = '{"complexity_score": 1, "complexity_reasoning": "", "model_choice": "flash"}'


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Json | str  # a string for a tool that takes free text


Move = ToolCall | str


class ApiFormat(Protocol):
    def turns(self, request: Json) -> Iterator[tuple[bool, str]]:
        """All that the model did not say itself: whether it is a tool's result, and its text."""

    def tools(self, request: Json) -> list[str]: ...

    def whole(self, request: Json, move: Move) -> Json: ...

    def stream(self, request: Json, move: Move) -> Iterator[str]: ...


def wire_for(path: str) -> ApiFormat | None:
    path = path.partition("?")[0]
    endings: dict[str, type[ApiFormat]] = {
        "/messages": Anthropic,
        "/responses": Responses,
        "/chat/completions": Chat,
        "enerateContent": Gemini,
    }
    return next((wire() for ending, wire in endings.items() if path.endswith(ending)), None)


def _text(content: list[Json] | str | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content or ""


def _event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _data(value: Json) -> str:
    return f"data: {json.dumps(value)}\n\n"


class Anthropic:
    def turns(self, request: Json) -> Iterator[tuple[bool, str]]:
        for message in request["messages"]:
            content = message["content"]
            if message["role"] == "assistant":
                continue
            for block in content if isinstance(content, list) else [{"text": content}]:
                if block.get("type") == "tool_result":
                    yield True, _text(block.get("content"))
                else:
                    yield False, block.get("text", "")

    def tools(self, request: Json) -> list[str]:
        return [tool["name"] for tool in request.get("tools", [])]

    def whole(self, request: Json, move: Move) -> Json:
        if isinstance(move, ToolCall):
            block = {"type": "tool_use", "id": move.id, "name": move.name, "input": move.arguments}
        else:
            block = {"type": "text", "text": move}
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": request.get("model"),
            "content": [block],
            "stop_reason": "tool_use" if isinstance(move, ToolCall) else "end_turn",
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }

    def stream(self, request: Json, move: Move) -> Iterator[str]:
        message = self.whole(request, move)
        if isinstance(move, ToolCall):
            empty = message["content"][0] | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(move.arguments)}
        else:
            empty = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": move}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        opening: Json = message | {"content": [], "stop_reason": None, "usage": usage}
        yield _event("message_start", message=opening)
        yield _event("content_block_start", index=0, content_block=empty)
        yield _event("content_block_delta", index=0, delta=delta)
        yield _event("content_block_stop", index=0)
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield _event("message_delta", delta=stop, usage={"output_tokens": OUTPUT_TOKENS})
        yield _event("message_stop")


class Responses:
    def turns(self, request: Json) -> Iterator[tuple[bool, str]]:
        items = request["input"]
        for item in items if isinstance(items, list) else [{"role": "user", "content": items}]:
            if item.get("type", "").endswith("_call_output"):
                yield True, _text(item["output"])
            elif item.get("role") == "user":
                yield False, _text(item["content"])

    def tools(self, request: Json) -> list[str]:
        offered = list(request.get("tools", []))
        for item in request["input"] if isinstance(request["input"], list) else []:
            offered += item.get("tools", [])
        members = [member for tool in offered for member in tool.get("tools", [tool])]
        return [tool["name"] for tool in members if "name" in tool]

    def whole(self, request: Json, move: Move) -> Json:
        if not isinstance(move, ToolCall):
            content = [{"type": "output_text", "text": move, "annotations": []}]
            item = {"type": "message", "role": "assistant", "content": content}
        elif isinstance(move.arguments, str):
            item = {"type": "custom_tool_call", "input": move.arguments}
        else:
            item = {"type": "function_call", "arguments": json.dumps(move.arguments)}
        if isinstance(move, ToolCall):
            item |= {"call_id": move.id, "name": move.name}
        return {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": 0,
            "model": request.get("model"),
            "status": "completed",
            "output": [item | {"id": f"item_{uuid.uuid4().hex}", "status": "completed"}],
            "usage": {
                "input_tokens": INPUT_TOKENS,
                "output_tokens": OUTPUT_TOKENS,
                "total_tokens": TOTAL_TOKENS,
            },
        }

    def stream(self, request: Json, move: Move) -> Iterator[str]:
        response = self.whole(request, move)
        [item] = response["output"]
        opening: Json = response | {"status": "in_progress", "output": [], "usage": None}
        yield _event("response.created", response=opening)
        if isinstance(move, ToolCall):
            yield _event("response.output_item.added", output_index=0, item=item)
        else:
            yield _event("response.output_item.added", output_index=0, item=item | {"content": []})
            place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
            yield _event("response.output_text.delta", delta=move, **place)
        yield _event("response.output_item.done", output_index=0, item=item)
        yield _event("response.completed", response=response)


class Chat:
    def turns(self, request: Json) -> Iterator[tuple[bool, str]]:
        for message in request["messages"]:
            if message["role"] in ("user", "tool"):
                yield message["role"] == "tool", _text(message["content"])

    def tools(self, request: Json) -> list[str]:
        return [tool["function"]["name"] for tool in request.get("tools") or []]

    def whole(self, request: Json, move: Move) -> Json:
        message: Json
        if isinstance(move, ToolCall):
            function = {"name": move.name, "arguments": json.dumps(move.arguments)}
            calls = [{"index": 0, "id": move.id, "type": "function", "function": function}]
            message, reason = {"content": None, "tool_calls": calls}, "tool_calls"
        else:
            message, reason = {"content": move}, "stop"
        message["role"] = "assistant"
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 0,
            "model": request.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": INPUT_TOKENS,
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": TOTAL_TOKENS,
            },
        }

    def stream(self, request: Json, move: Move) -> Iterator[str]:
        whole = self.whole(request, move)
        [choice] = whole["choices"]
        chunk = whole | {"object": "chat.completion.chunk", "usage": None}
        content = {"index": 0, "delta": choice["message"], "finish_reason": None}
        end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield _data(chunk | {"choices": [content]})
        yield _data(chunk | {"choices": [end]})
        # As from the real provider, a stream has usage only if it was asked for.
        if (request.get("stream_options") or {}).get("include_usage"):
            yield _data(chunk | {"choices": [], "usage": whole["usage"]})
        yield "data: [DONE]\n\n"


class Gemini:
    def turns(self, request: Json) -> Iterator[tuple[bool, str]]:
        for content in request["contents"]:
            for part in content["parts"] if content.get("role") != "model" else []:
                if "functionResponse" in part:
                    yield True, "\n".join(map(str, part["functionResponse"]["response"].values()))
                else:
                    yield False, part.get("text", "")

    def tools(self, request: Json) -> list[str]:
        groups = [group.get("functionDeclarations", []) for group in request.get("tools", [])]
        return [tool["name"] for group in groups for tool in group]

    def whole(self, request: Json, move: Move) -> Json:
        part: Json
        if isinstance(move, ToolCall):
            part = {"functionCall": {"name": move.name, "args": move.arguments}}
        elif request.get("generationConfig", {}).get("responseMimeType") == "application/json":
            part = {"text": _ROUTING}
        else:
            part = {"text": move}
        content = {"role": "model", "parts": [part]}
        return {
            "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": TOTAL_TOKENS,
            },
        }

    def stream(self, request: Json, move: Move) -> Iterator[str]:
        yield _data(self.whole(request, move))
