import json

import pytest

from agentd.gateway.charges import Tokens
from agentd.gateway.metering import Meter
from agentd.gateway.model_request import ModelRequest
from agentd.gateway.providers import Api, Operation

ANTHROPIC = [
    {
        "type": "message_start",
        "message": {
            "usage": {
                "input_tokens": 7,
                "cache_creation_input_tokens": 3,
                "cache_read_input_tokens": 90,
                "output_tokens": 1,
            }
        },
    },
    {"type": "content_block_delta", "delta": {"text": 'data: {"usage": {"input_tokens": 9999}}'}},
    {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 20}},
]
CHAT = [
    {"choices": [{"delta": {"content": "x" * 40}}], "usage": None},
    {
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 20,
            "prompt_tokens_details": {"cached_tokens": 90},
        }
    },
]
RESPONSES = [
    {"type": "response.created", "response": {"usage": None}},
    {
        "type": "response.completed",
        "response": {
            "usage": {
                "input_tokens": 100,
                "output_tokens": 20,
                "input_tokens_details": {"cached_tokens": 90},
            }
        },
    },
]
GEMINI = [
    {"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 2}},
    {
        "usageMetadata": {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 90,
            "candidatesTokenCount": 15,
            "thoughtsTokenCount": 5,
        }
    },
]
REPLIES = [
    (Api.ANTHROPIC, ANTHROPIC),
    (Api.OPENAI, CHAT),
    (Api.OPENAI, RESPONSES),
    (Api.GEMINI, GEMINI),
]
EVENTS, JSON = b"text/event-stream; charset=utf-8", b"application/json"
REQUEST = ModelRequest("asked", size=4000)


def stream(events, newline="\n"):
    return "".join(f"event: e{newline}data: {json.dumps(e)}{newline * 2}" for e in events).encode()


def read(api, reply, piece=32768, kind=EVENTS, *, is_whole=True, request=REQUEST, **operation):
    meter = Meter(api, Operation(is_metered=True, **operation), request, kind)
    for start in range(0, len(reply), piece):
        meter.feed(reply[start : start + piece])
    meter.end(is_whole=is_whole)
    return meter.reading()


def count(*args, **options):
    reading = read(*args, **options)
    [use] = reading.uses
    return use.tokens, reading.is_estimate


@pytest.mark.parametrize(("api", "events"), REPLIES)
@pytest.mark.parametrize(("piece", "newline"), [(1, "\n"), (7, "\r\n"), (65536, "\n")])
def test_a_stream_is_counted_however_it_is_cut_up(api, events, piece, newline):
    tokens, is_estimate = count(api, stream(events, newline), piece)
    assert (tokens.input, tokens.cached, tokens.output, is_estimate) == (10, 90, 20, False)


@pytest.mark.parametrize(
    ("api", "document"),
    [(Api.OPENAI, CHAT[1]), (Api.OPENAI, RESPONSES[1]["response"]), (Api.GEMINI, GEMINI)],
)
def test_a_reply_that_is_one_document_is_counted(api, document):
    reply = json.dumps(document, indent=2).encode()
    tokens, is_estimate = count(api, reply, 9, JSON)
    assert (tokens.input, tokens.cached, tokens.output, is_estimate) == (10, 90, 20, False)


def test_hanging_up_before_the_usage_does_not_make_a_call_free():
    assert count(Api.OPENAI, stream(CHAT[:1])) == (Tokens(1000, 0, 10), True)
    assert count(Api.ANTHROPIC, stream(ANTHROPIC[:2])) == (Tokens(10, 90, 10, cache_write=3), True)


def test_an_abandoned_call_with_large_images_is_charged_no_more_than_a_model_can_read():
    request = ModelRequest("asked", size=30 * 2**20)
    assert count(Api.ANTHROPIC, b"", is_whole=False, request=request) == (Tokens(2**20, 0, 1), True)


@pytest.mark.parametrize(
    "reply", [b"\xff\xfe", b"[" * 100_000, b'{"usage": {"input_tokens": -5}}', b'{"message": 1}']
)
def test_a_reply_that_makes_no_sense_is_estimated(reply):
    tokens, is_estimate = count(Api.ANTHROPIC, reply, kind=JSON)
    assert is_estimate and tokens.input == 1000


def test_an_endless_event_does_not_hide_the_usage_after_it():
    reply = b"data: " + b"x" * 2**24 + b"\n\n" + stream(CHAT)
    assert count(Api.OPENAI, reply) == (Tokens(10, 90, 20), False)


def test_a_call_that_goes_on_in_the_background_is_charged_as_the_longest():
    reply = json.dumps({"status": "queued", "background": True, "usage": None}).encode()
    assert count(Api.OPENAI, reply, kind=JSON, is_stored=True) == (Tokens(1000, 0, 128_000), True)


def test_an_interaction_is_counted_as_the_same_call_to_generate_content_is():
    older = GEMINI[1]["usageMetadata"] | {"toolUsePromptTokenCount": 8}
    older |= {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 12}]}
    totals = {"input": 100, "cached": 90, "output": 15, "thought": 5, "tool_use": 8}
    newer = {f"total_{kind}_tokens": tokens for kind, tokens in totals.items()}
    newer |= {"output_tokens_by_modality": [{"modality": "image", "tokens": 12}]}
    reading = read(Api.GEMINI, json.dumps({"usage": newer}).encode(), kind=JSON, is_stored=True)
    assert reading == read(Api.GEMINI, json.dumps({"usageMetadata": older}).encode(), kind=JSON)
    assert reading.uses[0].units["output_image_tokens"] == 12
