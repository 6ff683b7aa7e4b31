"""A call's body reaches the provider as it was, but for asking a chat stream for its usage.

The length that is announced holds, and the model that is priced is the one that the provider reads.
"""

import json

import anyio

from agentd.gateway.process import request_body
from agentd.gateway.providers import Operation
from agentd.gateway.skimmer import parse, string_at

SEEDS = [
    b'{"model":"m","stream":true,"messages":[{"content":"\\u00e9}\\"\\\\"}]}\n',
    b'{"stream":true,"stream_options":{"include_usage":false},"model":"\xc3\xa9"}',
    b'{"model":"m","background":true,"generation_config":{"max_output_tokens":9},"agent":null}',
    b'{"fallbacks":[{"model":"a"}],"tools":[{"model":"b"}],"service_tier":"Flex","model":"m"}',
]
WORDS = [b'"model":', b'"stream":', b'"stream_options":', b"true", b"null", b"\\ud800", b"[[[["]


def check(data):
    given = parse(data)
    for held in (len(data), len(data) // 2 + 1):  # Read whole, then skimmed.
        body = request_body.RequestBody(Operation(is_metered=True, is_chat=True))
        sent = anyio.run(_pass, body, data, held, backend="trio")
        assert len(sent) == len(data) + body.growth
        if not body.request.lacks_usage:
            assert sent.rstrip(b" ") == data.rstrip(b" ")
        elif given is not None:
            passed = json.loads(sent)
            assert passed["stream_options"]["include_usage"] is True
            assert repr(passed | {"stream_options": 0}) == repr(given | {"stream_options": 0})
        if given is not None and body.request.model:
            assert body.request.model == string_at(given, "model")


async def _pass(body, data, held):
    request_body.MAX_HELD = held
    pieces = [await body.feed(data[at : at + 7]) for at in range(0, len(data), 7)]
    return b"".join(pieces) + body.close()
