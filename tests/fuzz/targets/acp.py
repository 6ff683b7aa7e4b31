"""Whatever an agent writes gives valid events of a bounded size with no secret, or a Fault.

The input is the agent's lines, and between them our own moves, such as `!prompt`. Three marks are
replaced first: $ID by the id of our latest call, $SECRET by a secret, and $LONG by a long text.
"""

import json
from contextlib import suppress

from agentd.conversations import messages
from agentd.conversations.host.acp import AcpClient, Fault
from agentd.conversations.host.masking import MAX_EVENT, Mask
from agentd.protocol import wire
from agentd.protocol.transcript import AnyEvent, OpenRequest, TranscriptEvent, TurnUsage

SECRET, PIN = "sk-0123456789abcdef", "9081726354"
LONG = "word " * (MAX_EVENT // 4)
MAX_REPORT = 4 * MAX_EVENT
"""A tool call's title, its input, its paths and its diffs can each come in an update of its own."""


def _update(kind, /, **fields):
    return {"method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}}


def _text(text):
    return {"type": "text", "text": text}


def _lines(*items):
    return "\n".join(item if isinstance(item, str) else json.dumps(item) for item in items).encode()


_TAKES = {"promptCapabilities": {"image": True}}
_START = (
    {"id": "$ID", "result": {"protocolVersion": 1, "agentCapabilities": _TAKES}},
    {"id": "$ID", "result": {"sessionId": "s"}},
    "!prompt",
)
_END = {"id": "$ID", "result": {"stopReason": "end_turn", "usage": {"inputTokens": 1}}}
_CALL = {"toolCallId": "c", "title": "ls", "kind": "execute", "rawInput": {"command": ["ls"]}}
_DIFF = {"type": "diff", "path": "a", "oldText": "1", "newText": "2"}
_OUTPUT = [_DIFF, {"type": "content", "content": _text("$SECRET")}]
_ASK = {"toolCall": _CALL, "options": [{"kind": "allow_once", "optionId": "y"}]}
_FIELDS = {"a": {"oneOf": [{"const": "x", "title": "X"}]}, "b": {"items": {"enum": ["y"]}}}
_FORM = {"message": "which?", "requestedSchema": {"properties": _FIELDS, "required": ["a"]}}
_TURNS = (
    (
        _update("agent_thought_chunk", content={"type": "resource_link", "uri": "u"}),
        _update("agent_message_chunk", content=_text("it is $SECRET")),
        _update("plan", entries=[{"content": "list", "status": "pending"}]),
        _update("usage_update", used=1, size=2, cost={"amount": 0.5, "currency": "USD"}),
        *(_END, "!prompt", _END),
    ),
    (
        _update("tool_call", **_CALL, status="in_progress", locations=[{"path": "a"}]),
        _update("tool_call_update", toolCallId="c", content=_OUTPUT),
        _update("tool_call_update", toolCallId="c", _meta={"terminal_output": {"data": "sk-"}}),
        _update("tool_call_update", toolCallId="c", status="completed"),
        _END,
    ),
    ({"id": 0, "method": "session/request_permission", "params": _ASK}, "!allow", "!cancel", _END),
    ({"id": "q", "method": "elicitation/create", "params": _FORM}, "!deny", _END),
    ({"id": "$ID", "error": {"message": "no", "data": {"key": "$SECRET"}}},),
    ({"id": 0, "method": "other"}, {"id": 1, "method": "fs/read_text_file"}),
)
SEEDS = [_lines(*_START, *turn) for turn in _TURNS]
WORDS = [
    b"$SECRET",
    b"$LONG",
    b"\n!prompt\n",
    b"\n!cancel\n",
    b"\\ud800",
    b"1e999",
    b"[[[[",
    b"null",
]

_VALUES = (
    *(None, True, 0, -1, 0.5, 2**53, 10**400, float("nan"), float("inf"), int(PIN), "", [], {}),
    *("$SECRET", "$LONG", "$LONG$SECRET", "\ud800", "\0", "completed", "pending", "tool_call"),
    *({"$SECRET": "$LONG"}, ["$LONG"] * 5, json.loads("[" * 100 + "]" * 100)),
)


def mutate(data, random):
    """Change a line or one value in it. A change of bytes seldom leaves JSON valid."""
    lines = data.split(b"\n")
    at, other = random.randrange(len(lines)), random.choice(random.choice(SEEDS).split(b"\n")[2:])
    if random.random() < 0.3:
        lines[at : at + random.randrange(2)] = [other]
    else:
        with suppress(ValueError, RecursionError):
            lines[at] = json.dumps(_varied(json.loads(lines[at]), random)).encode()
    return b"\n".join(lines)


def _varied(value, random):
    if not (value and isinstance(value, dict | list)) or random.random() < 0.1:
        return random.choice((*_VALUES, [value], [value] * 5))
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = _varied(value[key], random)
    return value


def check(data):
    """Returns the reports, and the Fault if there was one."""
    reports, calls, turn, fault = [], [], 0, None

    def write(line):
        if "method" in (message := json.loads(line)) and "id" in message:
            calls.append(message["id"])

    def report(item):
        reports.append(item)
        return len(repr(item))

    opening = messages.OpenAcp(session="s", cwd="/")
    client = AcpClient(opening, Mask([SECRET, PIN]), write, report)
    data = data.replace(b"$SECRET", SECRET.encode()).replace(b"$LONG", LONG.encode(), 10)
    try:
        for line in data.split(b"\n"):
            if line == b"!prompt":
                client.prompt(messages.Prompt(session="s", turn=(turn := turn + 1), text="hi"))
            elif line == b"!cancel":
                client.cancel(turn)
            elif line in (b"!allow", b"!deny"):
                for asked in (each for each in reports if isinstance(each, OpenRequest)):
                    accept = line == b"!allow"
                    client.respond(messages.Respond(session="s", id=asked.id, accept=accept))
            else:
                client.feed(line.replace(b'"$ID"', b"%d" % calls[-1]))
    except Fault as error:
        fault = str(error)
        assert fault
    client.flush()
    for item in (*reports, messages.Closed(fault=fault)):
        _check_report(item)
    return reports, fault


def _check_report(item):
    """As the host sends it, the supervisor takes and stores it, and a client reads it."""
    sent = messages.Batch(session="s", before=0, items=(item,)).model_dump(mode="json")
    (taken,) = messages.REPORTS.validate_python(json.loads(json.dumps(sent))).items
    assert taken == item
    text = json.dumps(wire.encode(item), ensure_ascii=False, allow_nan=False)
    assert text.encode() and len(text) <= MAX_REPORT
    # The agent's own id goes into no transcript, and a count of tokens is no text.
    if not isinstance(item, messages.Ready | TurnUsage):
        assert SECRET not in text and PIN not in text
    if isinstance(item, TranscriptEvent):
        assert wire.decode(AnyEvent, json.loads(text)) == item
    if isinstance(item, messages.Finished):
        assert item.cause or item.reason in ("completed", "cancelled")
