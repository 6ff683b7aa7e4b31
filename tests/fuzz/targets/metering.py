"""A reply costs the same however it is cut up, fits in a report, and hides no final count."""

from agentd.gateway.messages import Spent
from agentd.gateway.metering import Meter
from agentd.gateway.providers import Api

FINAL = {
    Api.ANTHROPIC: b'data: {"type":"message_delta","usage":{"output_tokens":77}}\n\n',
    Api.OPENAI: b'data: {"response":{"usage":{"input_tokens":9,"output_tokens":77}}}\r\n\r\n',
    Api.GEMINI: b'data: {"usageMetadata":{"promptTokenCount":9,"candidatesTokenCount":77}}\n',
}
SEEDS = [
    *FINAL.values(),
    b'event: x\ndata: {"type":"message_start","message":{"usage":{"input_tokens":5}}}\n\n',
    b'[{"text":"hello"},{"usage":{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":4}}}]',
]
WORDS = [b"data: ", b"\n", b'"usage":', b'"message":', b"true", b"null", b"1e999", b"NaN", b"[[[["]
EVENTS = b"text/event-stream"


def check(data):
    api = list(Api)[len(data) % len(Api)]
    for kind in (EVENTS, b"application/json"):
        tokens, _ = whole = _cost(api, kind, [data])
        assert _cost(api, kind, [data[at : at + 7] for at in range(0, len(data), 7)]) == whole
        Spent(session="s", provider="p", day="2026-01-01", **vars(tokens))
    tokens, is_estimate = _cost(api, EVENTS, [data, b"\n", FINAL[api], data])
    assert tokens.output >= 77 and not is_estimate


def _cost(api, kind, pieces):
    meter = Meter(api)
    meter.sent(1000)
    meter.begin(kind)
    for piece in pieces:
        meter.feed(piece)
    return meter.finish()
