"""The connection between the supervisor and a helper process, as either end holds it."""

import json
import os
import select
import socket
import struct
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from anyio import Event
from anyio.lowlevel import checkpoint
from pydantic import TypeAdapter

from agentd.gateway.messages import Message
from agentd.kernel import channel, waiting

SOCKET_NAME = "gateway.sock"

Incoming = TypeVar("Incoming")

# A message that is too long for one packet comes in several. No JSON starts with these.
_MORE = b"+"
_LAST = b"."
_PIECE = channel.MAX_BYTES - 1


class IpcChannel(Generic[Incoming]):
    """Posting never waits, so a slow end holds up nothing at the other, and order is kept."""

    def __init__(
        self,
        connection: socket.socket,
        incoming: TypeAdapter[Incoming],
        max_size: int = channel.MAX_BYTES,
    ) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._incoming = incoming
        self._max_size = max_size
        self._outbox: deque[tuple[Message, int | None]] = deque()
        self._posted = Event()

    @property
    def backlog(self) -> int:
        return len(self._outbox)

    def post(self, message: Message, descriptor: int | None = None) -> None:
        """The descriptor stays the caller's, who may close it at once."""
        self._outbox.append((message, None if descriptor is None else os.dup(descriptor)))
        self._posted.set()

    async def deliver(self) -> None:
        """Send what is posted, for as long as the other end is there."""
        with suppress(ConnectionError):
            while True:
                await self._posted.wait()
                self._posted = Event()
                while self._outbox:
                    message, descriptor = self._outbox[0]
                    fds = [] if descriptor is None else [descriptor]
                    for packet in _packets(json.dumps(message.model_dump(mode="json")).encode()):
                        await waiting.send_packet(self._connection, packet, fds)
                        fds = []
                    self._discard_first()

    async def receive(self) -> tuple[Incoming, int | None]:
        """The next message, and the descriptor that came with it, which is now the caller's."""
        data, fds, mark = bytearray(), list[int](), _MORE
        try:
            while mark == _MORE:
                await checkpoint()
                packet, more = await waiting.receive_packet(self._connection)
                fds += more
                mark = packet[:1]
                data += packet[1:] if mark in (_MORE, _LAST) else packet
                if len(data) > self._max_size or len(fds) > 1:
                    raise ValueError("a message is too large")
            message = self._incoming.validate_python(json.loads(data))
            return message, fds.pop() if fds else None
        finally:
            for unwanted in fds:
                os.close(unwanted)

    def close(self) -> None:
        self._connection.close()
        while self._outbox:
            self._discard_first()

    def _discard_first(self) -> None:
        _, descriptor = self._outbox.popleft()
        if descriptor is not None:
            os.close(descriptor)


def _packets(data: bytes) -> Iterator[bytes]:
    if len(data) <= channel.MAX_BYTES:
        yield data
        return
    for start in range(0, len(data), _PIECE):
        yield (_MORE if start + _PIECE < len(data) else _LAST) + data[start : start + _PIECE]


class SupervisorListener:
    """The socket at which a helper that has outlived its supervisor waits for the next."""

    def __init__(self, name: str) -> None:
        """Bind it in the working folder. The caller must still have the supervisor's uid."""
        os.umask(0o177)
        with suppress(FileNotFoundError):
            os.unlink(name)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(name)
        self._listener.listen()
        self._listener.setblocking(False)
        self._uid = os.geteuid()

    async def accept(self) -> socket.socket:
        while True:
            connection = await waiting.accept(self._listener)
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", credentials)[1] == self._uid:
                return connection
            connection.close()


def listen_for_supervisors(name: str) -> SupervisorListener | None:
    """None if ours has died while we started. The next one's helper may have the socket by now."""
    # Nothing is sent before our hello, so what can be read is the end of the channel.
    return None if select.select([sys.stdin], [], [], 0)[0] else SupervisorListener(name)
