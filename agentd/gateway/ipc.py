"""One connection between the supervisor and the gateway, as either end holds it."""

import os
import socket
from collections import deque
from contextlib import suppress
from typing import Generic, TypeVar

from anyio import Event
from anyio.lowlevel import checkpoint
from pydantic import TypeAdapter

from agentd.gateway.messages import Message
from agentd.kernel import waiting

SOCKET_NAME = "gateway.sock"

Incoming = TypeVar("Incoming")


class IpcChannel(Generic[Incoming]):
    """Posting never waits, so a slow end holds up nothing at the other, and order is kept."""

    def __init__(self, connection: socket.socket, incoming: TypeAdapter[Incoming]) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._incoming = incoming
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
                    await waiting.send(self._connection, message.model_dump(mode="json"), fds)
                    self._discard_first()

    async def receive(self) -> tuple[Incoming, int | None]:
        """The next message, and the descriptor that came with it, which is now the caller's."""
        await checkpoint()
        raw, fds = await waiting.receive(self._connection)
        try:
            message = self._incoming.validate_python(raw)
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
