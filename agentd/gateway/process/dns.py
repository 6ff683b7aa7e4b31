"""A session's stub resolver. It answers an allowed name with an address that leads to the gateway.

A name that is not on the allowlist is never looked up, and no datagram is passed on as it came.
"""

import struct
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from ipaddress import IPv4Address
from typing import Self

from anyio import fail_after, to_thread
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from agentd.errors import AgentdError, Invalid
from agentd.gateway import rules
from agentd.gateway.messages import Verdict
from agentd.gateway.process.dialer import Dialer, look_up_records
from agentd.gateway.process.session import GatewaySession
from agentd.protocol.hosts import Destination, parse_host

TTL = 60
LOOPBACK = IPv4Address("127.0.0.1")

# RFC 1035, section 4.1.
_HEADER = struct.Struct("!HHHHHH")
_TYPE_AND_CLASS = struct.Struct("!HH")
_RECORD = struct.Struct("!HHHIH")
_QR, _OPCODE, _TC, _RD, _RA = 0x8000, 0x7800, 0x0200, 0x0100, 0x0080
_A, _PTR, _MX, _TXT, _SRV = 1, 12, 15, 16, 33
_IN = 1
_QUESTIONS_NAME = 0xC000 | _HEADER.size
_MAX_LABEL, _MAX_NAME, _MAX_DATAGRAM = 63, 255, 512


class Rcode(IntEnum):
    NOERROR = 0
    FORMERR = 1
    SERVFAIL = 2
    NXDOMAIN = 3


@dataclass(frozen=True)
class Question:
    name: str
    type: int
    encoded: bytes

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """The one at the start of `data`. ValueError if it is malformed or not of class IN."""
        labels, end = [], 0
        while end < min(len(data), _MAX_NAME) and 0 < data[end] <= _MAX_LABEL:
            labels.append(data[end + 1 : end + 1 + data[end]])
            end += 1 + data[end]
        size = end + 1 + _TYPE_AND_CLASS.size
        if len(data) < size or data[end] or any(b"." in label for label in labels):
            raise ValueError("not a question")
        kind, family = _TYPE_AND_CLASS.unpack_from(data, end + 1)
        if family != _IN:
            raise ValueError("not about the Internet")
        return cls(b".".join(labels).lower().decode("latin-1"), kind, data[:size])


async def answer_datagram(session: GatewaySession, dialer: Dialer, query: bytes) -> bytes | None:
    """A reply that is too long is marked truncated, and the client asks again over TCP."""
    reply = await answer(session, dialer, query)
    if reply is None or len(reply) <= _MAX_DATAGRAM:
        return reply
    number, flags, *_ = _HEADER.unpack_from(reply)
    question = Question.parse(query[_HEADER.size :])
    return _HEADER.pack(number, flags | _TC, 1, 0, 0, 0) + question.encoded


async def serve(session: GatewaySession, dialer: Dialer, stream: ByteStream) -> None:
    """Over TCP, each message comes after its length (RFC 7766)."""
    queries = BufferedByteReceiveStream(stream)
    while True:
        with fail_after(dialer.settings.patience):
            size = int.from_bytes(await queries.receive_exactly(2))
            query = await queries.receive_exactly(size)
        if not (reply := await answer(session, dialer, query)):
            return
        await stream.send(len(reply).to_bytes(2) + reply)


async def answer(session: GatewaySession, dialer: Dialer, query: bytes) -> bytes | None:
    """None for a message that is no query."""
    if len(query) < _HEADER.size:
        return None
    number, flags, questions, *_ = _HEADER.unpack_from(query)
    if flags & _QR:
        return None
    reply_flags = _QR | _RA | flags & (_OPCODE | _RD)
    try:
        if flags & _OPCODE or questions != 1:
            raise ValueError("not a standard query")
        question = Question.parse(query[_HEADER.size :])
    except ValueError:
        return _HEADER.pack(number, reply_flags | Rcode.FORMERR, 0, 0, 0, 0)
    if question.type in (_MX, _TXT, _SRV) and (found := await _real_records(session, question)):
        rest = found[_HEADER.size + len(question.encoded) :]
        return query[:2] + found[2 : _HEADER.size] + question.encoded + rest
    if question.name.endswith(".arpa") and question.type == _PTR:
        code, data = _reverse(session, question.name)
    else:
        code, data = await _forward(session, dialer, question)
    record = _RECORD.pack(_QUESTIONS_NAME, question.type, _IN, TTL, len(data)) + data
    header = _HEADER.pack(number, reply_flags | code, 1, bool(data), 0, 0)
    return header + question.encoded + (record if data else b"")


async def _real_records(session: GatewaySession, question: Question) -> bytes:
    """The reply of the host's resolver, for records that hold no address."""
    name = question.name
    if not _is_host_name(name) or rules.listed_port(session.rules, name) is None:
        return b""
    return await to_thread.run_sync(look_up_records, name, question.type, limiter=session.lookups)


async def _forward(
    session: GatewaySession, dialer: Dialer, question: Question
) -> tuple[Rcode, bytes]:
    name, wants_address = question.name, question.type == _A
    if f".{name}".endswith(".localhost"):  # RFC 6761
        return Rcode.NOERROR, LOOPBACK.packed if wants_address else b""
    if not _is_host_name(name):
        return Rcode.NXDOMAIN, b""
    port = rules.listed_port(session.rules, name)
    if port is None:
        if question.type in (_A, _SRV):  # One look-up is several queries, and counts once.
            session.note(name, Verdict.UNLISTED, name)
        return Rcode.NXDOMAIN, b""
    try:
        if name not in session.names:
            await dialer.find(Destination(name, port), session.lookups)
        return Rcode.NOERROR, session.names.address_of(name).packed if wants_address else b""
    except AgentdError:
        return Rcode.NXDOMAIN, b""
    except OSError:
        return Rcode.SERVFAIL, b""


def _reverse(session: GatewaySession, pointer: str) -> tuple[Rcode, bytes]:
    octets = pointer.removesuffix(".in-addr.arpa").split(".")
    with suppress(ValueError):
        if name := session.names.name_at(IPv4Address(".".join(reversed(octets)))):
            labels = [*name.encode().split(b"."), b""]
            return Rcode.NOERROR, b"".join(bytes([len(label)]) + label for label in labels)
    return Rcode.NXDOMAIN, b""


def _is_host_name(name: str) -> bool:
    try:
        return parse_host(name) == name
    except Invalid:
        return False
