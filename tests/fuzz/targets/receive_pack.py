"""Whatever a push starts with, git finds in it no ref and no option that the gateway did not.

The first byte of an input is the size of the pieces in which the rest arrives.
"""

import re

import anyio

from agentd.errors import AgentdError
from agentd.gateway import git_scope
from agentd.gateway.process.receive_pack import read_commands
from agentd.protocol.secrets import GitScope

SCOPE = GitScope(("https://example.org/a",), ("agent/*",))
IDS = b"0" * 40 + b" " + b"1" * 40


def _packet(line):
    return b"%04x%b" % (len(line) + 4, line)


SEEDS = [
    b"\1" + b"0000",
    b"\7" + _packet(IDS + b" refs/heads/agent/a\0 report-status side-band-64k") + b"0000PACK",
    b"\77" + _packet(b"shallow " + b"2" * 40) + _packet(IDS + b" refs/heads/main\n") * 2 + b"0000",
    b"\77" + _packet(IDS + b" refs/heads/agent/a\0push-options=") + b"0000" + _packet(b"merge"),
    b"\77" + _packet(b"push-cert\0report-status") + b"0000",
]
WORDS = [b"0000", b"0001", b"PACK", b"\0", b"\n", b"/../", b" push-options", b"=", b"\xff", IDS]


def check(data):
    size, body = (data or b"\1")[0] or 1, data[1:]
    pieces = (body[start : start + size] for start in range(0, len(body), size))

    async def receive():
        return next(pieces, b"")

    try:
        commands = anyio.run(read_commands, receive, backend="trio")
    except AgentdError:
        return
    assert commands.consumed + b"".join(pieces) == body
    lines, rest = _packets(body)
    lines = [line.removesuffix(b"\n") for line in lines if not line.startswith(b"shallow ")]
    # As read_head_info does, in git's builtin/receive-pack.c.
    refs = [line.partition(b"\0")[0].split(b" ", 2)[2] for line in lines]
    assert refs == [ref.encode(errors="surrogateescape") for ref in commands.refs]
    has_options = any(re.search(rb"\0(.* )?push-options([ =]|$)", line) for line in lines)
    assert commands.has_options == has_options
    assert has_options or rest[:4] in (b"", b"PACK")
    for ref in commands.refs:
        if git_scope.may_update(SCOPE, ref):
            assert ref.startswith("refs/heads/agent/") and ".." not in ref
    assert _packets(commands.report(dict.fromkeys(commands.refs, "no")))[1] == b""


def _packets(data):
    """The lines up to the first flush, and what follows that."""
    lines = []
    while length := int(data[:4], 16):
        assert 4 < length <= len(data)
        lines.append(data[4:length])
        data = data[length:]
    return lines, data[4:]
