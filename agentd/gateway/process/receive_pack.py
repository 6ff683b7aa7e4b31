"""The start of a push, and the report that refuses one. See gitprotocol-pack(5)."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from agentd.errors import Invalid, TooLarge

MAX_COMMANDS = 1024 * 1024
# With its reason, a ref has to fit into one line of the report.
MAX_REF = 4096

_FLUSH = b"0000"
_PACK = b"PACK"
_MAX_PAYLOAD = 65516
_OID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_SHALLOW = re.compile(rb"shallow %b\n?" % _OID)
_COMMAND = re.compile(
    rb"%b %b (?P<ref>[^\0\n]{1,%d})(?:\0(?P<capabilities>[ -~]*))?\n?" % (_OID, _OID, MAX_REF)
)


@dataclass(frozen=True)
class Commands:
    refs: list[str]
    """Those that the push would create, move or delete."""
    capabilities: set[bytes]
    """By name, since git heeds one whatever value it has."""
    consumed: bytes
    """All that was read of the body, which may include the start of the pack."""

    @property
    def wants_report(self) -> bool:
        return bool(self.capabilities & {b"report-status", b"report-status-v2"})

    @property
    def has_options(self) -> bool:
        return b"push-options" in self.capabilities

    def report(self, reasons: Mapping[str, str]) -> bytes:
        """Git prints each reason beside its ref."""
        lines = ["unpack ok\n", *(f"ng {ref} {reason}\n" for ref, reason in reasons.items())]
        report = b"".join(_packet(line.encode(errors="surrogateescape")) for line in lines) + _FLUSH
        if b"side-band-64k" not in self.capabilities:
            return report
        size = _MAX_PAYLOAD - 1
        pieces = (report[start : start + size] for start in range(0, len(report), size))
        return b"".join(_packet(b"\1" + piece) for piece in pieces) + _FLUSH


async def read_commands(receive: Callable[[], Awaitable[bytes]]) -> Commands:
    """Any line that is not understood is refused, since the server might find a command in it."""
    body, position = bytearray(), 0
    refs: list[str] = []
    capabilities: set[bytes] = set()

    async def peek(count: int) -> bytes:
        """Fewer only at the end."""
        while len(body) < position + count and (data := await receive()):
            body.extend(data)
        return bytes(body[position : position + count])

    async def take(count: int) -> bytes:
        nonlocal position
        if position + count > MAX_COMMANDS:
            cause = f"the push's list of refs is over {MAX_COMMANDS // 2**20} MiB"
            raise TooLarge("too_large", cause, "push fewer refs at a time")
        if len(data := await peek(count)) < count:
            raise _malformed()
        position += count
        return data

    while (length := await take(4)) != _FLUSH:
        if not re.fullmatch(rb"[0-9a-f]{4}", length) or int(length, 16) <= len(length):
            raise _malformed()
        line = await take(int(length, 16) - len(length))
        if command := _COMMAND.fullmatch(line):
            refs.append(command["ref"].decode(errors="surrogateescape"))
            words = (command["capabilities"] or b"").split()
            capabilities.update(word.partition(b"=")[0] for word in words)
        elif not _SHALLOW.fullmatch(line):
            raise _malformed()
    following = await peek(len(_PACK))
    commands = Commands(refs, capabilities, bytes(body))
    if following not in (b"", _PACK) and not commands.has_options:
        raise _malformed()
    return commands


def _packet(payload: bytes) -> bytes:
    return b"%04x%b" % (len(payload) + 4, payload)


def _malformed() -> Invalid:
    cause = "the push does not start with a plain list of refs"
    return Invalid("bad_push", cause, "use git push, without --signed")
