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
from agentd.gateway.messages import Decision
from agentd.gateway.process.dialer import Dialer, look_up_records
from agentd.gateway.process.session import GatewaySession
from agentd.protocol.hosts import Destination, parse_host

TTL = 60
LOOPBACK = IPv4Address("127.0.0.1")

# RFC 1035, section 4.1.
_HEADER = struct.Struct("!HHHHHH")
_TYPE_AND_CLASS = struct.Struct("!HH")
_RECORD = struct.Struct("!HHIH")
_QR, _OPCODE, _TC, _RD, _RA = 0x8000, 0x7800, 0x0200, 0x0100, 0x0080
_A, _PTR, _MX, _TXT, _SRV = 1, 12, 15, 16, 33
_IN = 1
_QUESTIONS_NAME = (0xC000 | _HEADER.size).to_bytes(2)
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


@dataclass(frozen=True)
class _Answer:
    code: Rcode = Rcode.NOERROR
    count: int = 0
    records: bytes = b""

    @classmethod
    def of(cls, kind: int, data: bytes) -> Self:
        """One record, for the name in the question."""
        record = _QUESTIONS_NAME + _RECORD.pack(kind, _IN, TTL, len(data)) + data
        return cls(Rcode.NOERROR, 1, record)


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
    if question.name.endswith(".arpa") and question.type == _PTR:
        found = _reverse(session, question.name)
    else:
        found = await _forward(session, dialer, question)
    header = _HEADER.pack(number, reply_flags | found.code, 1, found.count, 0, 0)
    return header + question.encoded + found.records


async def _forward(session: GatewaySession, dialer: Dialer, question: Question) -> _Answer:
    name, wants_address = question.name, question.type == _A
    if f".{name}".endswith(".localhost"):  # RFC 6761
        return _Answer.of(_A, LOOPBACK.packed) if wants_address else _Answer()
    if not _is_host_name(name):
        return _Answer(Rcode.NXDOMAIN)
    port = rules.listed_port(session.rules, name)
    if port is None:
        if question.type in (_A, _SRV):  # One look-up is several queries, and counts once.
            session.note(name, Decision.UNLISTED, name)
        return _Answer(Rcode.NXDOMAIN)
    if not session.may_look_up(name):
        return _Answer(Rcode.SERVFAIL)
    if question.type in (_MX, _TXT, _SRV) and (real := await _real_records(session, question)):
        return real
    try:
        if name not in session.names:
            await dialer.find(Destination(name, port), session.lookups)
        return _Answer.of(_A, session.names.address_of(name).packed) if wants_address else _Answer()
    except AgentdError:
        return _Answer(Rcode.NXDOMAIN)
    except OSError:
        return _Answer(Rcode.SERVFAIL)


async def _real_records(session: GatewaySession, question: Question) -> _Answer | None:
    """From the host's resolver. Only the answer section: the others may hold real addresses."""
    reply = await to_thread.run_sync(
        look_up_records, question.name, question.type, limiter=session.lookups
    )
    if not reply:
        return None
    start = end = _HEADER.size + len(question.encoded)
    try:
        count = _HEADER.unpack_from(reply)[3]
        for _ in range(count):
            while 0 < reply[end] <= _MAX_LABEL:
                end += 1 + reply[end]
            end += 2 if reply[end] else 1  # A name ends with a pointer, or with the root.
            end += _RECORD.size + _RECORD.unpack_from(reply, end)[-1]
    except (IndexError, struct.error):
        return _Answer(Rcode.SERVFAIL)
    return _Answer(Rcode.NOERROR, count, reply[start:end])


def _reverse(session: GatewaySession, pointer: str) -> _Answer:
    octets = pointer.removesuffix(".in-addr.arpa").split(".")
    with suppress(ValueError):
        if name := session.names.name_at(IPv4Address(".".join(reversed(octets)))):
            labels = [*name.encode().split(b"."), b""]
            return _Answer.of(_PTR, b"".join(bytes([len(label)]) + label for label in labels))
    return _Answer(Rcode.NXDOMAIN)


def _is_host_name(name: str) -> bool:
    try:
        return parse_host(name) == name
    except Invalid:
        return False
