"""The body of a model call, on its way from the session to the provider.

The model may be named last, and a call that is refused for its model must not be made. So a short
body is read whole before any of it is sent. A long one is passed on as it comes, but for its end,
without which the provider does nothing.
"""

import json

from anyio.lowlevel import checkpoint

from agentd.errors import Invalid
from agentd.gateway.model_request import ModelRequest
from agentd.gateway.providers import Operation
from agentd.gateway.skimmer import Fields, Skimmer, object_at, parse

MAX_HELD = 1024 * 1024
# Other connections get their turn after so many bytes: dense JSON is slow to skim.
_SLICE = 4096
_ASK_FOR_USAGE = b',"stream_options":{"include_usage":true}'


class RequestBody:
    def __init__(self, operation: Operation) -> None:
        self.request = ModelRequest(operation.model)
        """Complete once the body is closed."""
        self.size = 0
        self.growth = 0
        """By how many bytes we lengthen the body. It is settled before any is passed on."""
        self._operation = operation
        self._held = bytearray()
        self._skimmer: Skimmer | None = None
        self._skimmed: Fields | None = None

    async def feed(self, data: bytes) -> bytes:
        """What may be sent now."""
        self.size += len(data)
        self._held += data
        if self._skimmer is None:
            if self.size <= MAX_HELD:
                return b""
            self._skimmer, data = Skimmer(), bytes(self._held)
            self.growth = len(_ASK_FOR_USAGE) if self._operation.is_chat else 0
        for start in range(0, len(data), _SLICE):
            piece = data[start : start + _SLICE]
            if self._skimmed is None and (found := self._skimmer.feed(piece)):
                self._skimmed = found[0].fields
            await checkpoint()
        if self._skimmed is None:
            passed, self._held = self._held[:-1], self._held[-1:]
            return bytes(passed)
        if len(self._held) > 2 * MAX_HELD:
            cause = "the request goes on long after the end of its JSON"
            raise Invalid("bad_request", cause, "send one JSON object")
        return b""

    def close(self) -> bytes:
        """The rest of the body."""
        rest, self._held = bytes(self._held), bytearray()
        fields = (self._skimmed if self._skimmer else parse(rest)) or {}
        self._skimmed = None
        options = object_at(fields, "stream_options")
        is_stream = self._operation.is_chat and bool(fields.get("stream"))
        lacks_usage = is_stream and options.get("include_usage") is not True
        self.request = ModelRequest.read(
            fields, self.size, model=self._operation.model, lacks_usage=lacks_usage
        )
        if not lacks_usage:
            return rest + b" " * self.growth
        if self._skimmer:  # If it has `stream_options` already, JSON parsers take the later one.
            before, brace, after = rest.rpartition(b"}")
            return before + _ASK_FOR_USAGE + brace + after
        fields["stream_options"] = options | {"include_usage": True}
        text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
        rest = text.encode(errors="backslashreplace")
        self.growth = len(rest) - self.size
        return rest
