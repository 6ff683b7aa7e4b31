"""Count the tokens of one model call, from the reply as it streams past."""

import json
import math
from collections.abc import Iterator
from typing import Any

from agentd.gateway.charges import Tokens
from agentd.gateway.providers import Api

# The longest event, or reply that is not a stream, in which we look for the usage.
MAX_DOCUMENT = 8 * 1024 * 1024
BYTES_PER_TOKEN = 4
# The longest reply of any model. One that OpenAI makes in the background, and so never counts to
# us, is charged as much.
MAX_OUTPUT_TOKENS = 128_000
_TEXT_FIELDS = frozenset(
    {"text", "content", "delta", "arguments", "partial_json"}
    | {"thinking", "reasoning", "reasoning_content"}
)


class Meter:
    """Reads server-sent events, or one JSON document.

    Where the provider's final count never comes, the call is estimated by its size. Otherwise a
    session could spend for nothing, by hanging up just before the last event.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._pending = bytearray()
        self._is_stream = False
        self._usage: dict[str, int] = {}
        self._is_final = False
        self._request_bytes = 0
        self._reply_bytes = 0

    def sent(self, size: int) -> None:
        self._request_bytes += size

    def begin(self, content_type: bytes) -> None:
        self._is_stream = content_type.lower().startswith(b"text/event-stream")

    def feed(self, data: bytes) -> None:
        # Some providers keep the line open with blank lines before a reply that is not a stream.
        self._pending += data if self._pending else data.lstrip()
        if self._is_stream and b"\n" in data:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                self._read(line)
        if len(self._pending) > MAX_DOCUMENT:
            self._reply_bytes += len(self._pending)
            self._pending.clear()

    @property
    def output_so_far(self) -> int:
        """An estimate, in tokens. Of a stream it leaves out an event that is still arriving."""
        unread = 0 if self._is_stream else len(self._pending)
        return math.ceil((self._reply_bytes + unread) / BYTES_PER_TOKEN)

    def finish(self) -> tuple[Tokens, bool]:
        """What the call cost, and whether that is an estimate."""
        self._read(self._pending)
        self._pending.clear()
        known = _tokens(self._api, self._usage)
        if self._is_final:
            return known, False
        sent = 0 if known.input or known.cached else self._request_bytes // BYTES_PER_TOKEN
        output = max(known.output, self._reply_bytes // BYTES_PER_TOKEN)
        return Tokens(known.input + sent, known.cached, output), True

    def _read(self, text: bytearray) -> None:
        if self._is_stream and not text.startswith(b"data:"):
            return
        try:
            document = json.loads(text.removeprefix(b"data:"))
            self._reply_bytes += _text_length(document)
        except (ValueError, RecursionError):
            self._reply_bytes += len(text)
            return
        # Without `alt=sse`, Gemini streams one array of events.
        for event in document if isinstance(document, list) else [document]:
            if isinstance(event, dict):
                self._take_usage(event)

    def _take_usage(self, event: dict[str, Any]) -> None:
        holder = event.get("message") or event.get("response") or event
        if not isinstance(holder, dict):
            return
        if holder.get("background") is True:
            self._reply_bytes = MAX_OUTPUT_TOKENS * BYTES_PER_TOKEN
        usage = holder.get("usage") or holder.get("usageMetadata")
        if not isinstance(usage, dict):
            return
        # Every provider repeats running totals, never increments.
        for name, count in _counts(usage):
            self._usage[name] = max(count, self._usage.get(name, 0))
        if self._usage and event.get("type") != "message_start":
            self._is_final = True


def _counts(usage: dict[str, Any]) -> Iterator[tuple[str, int]]:
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    fields = usage | details if isinstance(details, dict) else usage
    for name, value in fields.items():
        if isinstance(value, int) and 0 <= value < 2**40:
            yield name, value


def _tokens(api: Api, usage: dict[str, int]) -> Tokens:
    def sum_of(*names: str) -> int:
        return sum(usage.get(name, 0) for name in names)

    match api:
        case Api.ANTHROPIC:
            cached = sum_of("cache_read_input_tokens")
            prompt = cached + sum_of("input_tokens", "cache_creation_input_tokens")
            output = sum_of("output_tokens")
        case Api.OPENAI:
            cached = sum_of("cached_tokens")
            prompt = sum_of("prompt_tokens", "input_tokens")
            output = sum_of("completion_tokens", "output_tokens")
        case Api.GEMINI:
            cached = sum_of("cachedContentTokenCount")
            prompt = sum_of("promptTokenCount", "toolUsePromptTokenCount")
            output = sum_of("candidatesTokenCount", "thoughtsTokenCount")
    return Tokens(max(prompt - cached, 0), cached, output)


def _text_length(value: object, name: str = "") -> int:
    """How much of an event the model wrote. The rest is envelope, many times as long."""
    if isinstance(value, dict):
        return sum(_text_length(inner, key) for key, inner in value.items())
    if isinstance(value, list):
        return sum(map(_text_length, value))
    return len(value) if isinstance(value, str) and name in _TEXT_FIELDS else 0
