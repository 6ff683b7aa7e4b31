"""A reply costs the same however it is cut up, fits in a report, and hides no final count."""

from agentd.gateway.messages import Key, Spent
from agentd.gateway.metering import Meter
from agentd.gateway.model_request import ModelRequest
from agentd.gateway.prices import Prices
from agentd.gateway.providers import Api, Operation

FINAL = {
    Api.ANTHROPIC: b'data: {"type":"message_delta","usage":{"output_tokens":77}}\n\n',
    Api.OPENAI: b'data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":77}}\r\n\r\n',
    Api.GEMINI: b'data: {"usageMetadata":{"promptTokenCount":9,"candidatesTokenCount":77}}\n',
}
MODELS = {Api.ANTHROPIC: "claude-sonnet-4-5", Api.OPENAI: "gpt-5", Api.GEMINI: "gemini-2.5-flash"}
SEEDS = [
    *FINAL.values(),
    b'event: x\ndata: {"type":"message_start","message":{"usage":{"input_tokens":5}}}\n\n',
    b'[{"text":"hello"},{"usage":{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":4}}}]',
    b'{"usage":{"iterations":[{"type":"compaction","model":"m","input_tokens":3}]},"a":"\\"\\\\"}',
    b'{"usageMetadata":{"promptTokensDetails":[{"modality":"AUDIO","tokenCount":5}]}}',
    b'data: {"response":{"id":"r","status":"failed","background":true,"error":{"code":1}}}\n\n',
    b'data: {"event_type":"step.stop","usage":{"total_input_tokens":9,"total_thought_tokens":4,'
    b'"input_tokens_by_modality":[{"modality":"audio","tokens":5}],'
    b'"grounding_tool_count":[{"type":"google_search","count":2}]}}\n\n',
    b'{"interaction":{"id":"i","status":"in_progress","usage":{"total_output_tokens":3}}}',
]
WORDS = [b"data: ", b"\n", b'"usage":', b'"message":', b"true", b"null", b"1e999", b"NaN", b"[[[["]
# The length of an input chooses the API, so each seed is tried with all three.
SEEDS = [seed + b"\n" * padding for seed in SEEDS for padding in range(len(Api))]
EVENTS = b"text/event-stream"


def check(data):
    api = list(Api)[len(data) % len(Api)]
    for kind in (EVENTS, b"application/json"):
        charges, _ = whole = _cost(api, kind, [data], is_stored=True)
        pieces = [data[at : at + 7] for at in range(0, len(data), 7)]
        assert _cost(api, kind, pieces, is_stored=True) == whole
        for charge in charges:
            Spent(
                session="s", provider="p", day="2026-01-01", cost=charge.cost, **vars(charge.tokens)
            )
    if b"iterations" not in data:  # which take the place of the totals
        charges, _ = _cost(api, EVENTS, [data, b"\n\n", FINAL[api]], is_stored=False)
        assert charges[0].tokens.output >= 77 and not charges[0].is_estimate


def _cost(api, kind, pieces, is_stored):
    request = ModelRequest(MODELS[api], size=1000, lacks_usage=True)
    meter = Meter(api, Operation(is_metered=True, is_stored=is_stored), request, kind)
    passed = b"".join(map(meter.feed, pieces)) + meter.end(is_whole=True)
    prices = Prices(Key(provider="p", api=api, url="http://example.org", secret="s"), {})
    return prices.charges(meter.reading(), request), passed
