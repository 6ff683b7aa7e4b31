"""Serve one listening socket, with a bound on the connections that are open at once."""

import socket
import traceback
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from anyio import (
    BrokenResourceError,
    CancelScope,
    EndOfStream,
    Event,
    IncompleteRead,
    create_task_group,
    wait_readable,
)
from anyio.abc import TaskGroup

from agentd.gateway.process.streams import SocketStream
from agentd.kernel import waiting

Service = Callable[[SocketStream], Awaitable[None]]

# How many connections over the limit are told why they are refused. The rest are just closed.
MAX_REFUSING = 16
MAX_DATAGRAM = 4096


@dataclass
class ConnectionCount:
    """How many connections are open. Listeners that share a count share its limit."""

    size: int = 0


class BaseListener(ABC):
    def __init__(self, bound: socket.socket) -> None:
        bound.setblocking(False)
        self.socket = bound
        self.emptied = Event()
        self._scope = CancelScope()

    async def run(self, limit: int) -> None:
        with self.socket, self._scope:
            async with create_task_group() as tasks:
                while True:
                    await self._take_next(tasks, limit)
        self.emptied.set()

    def close(self) -> None:
        """Stop listening, and cut every connection that came in here."""
        self._scope.cancel()

    @abstractmethod
    async def _take_next(self, tasks: TaskGroup, limit: int) -> None: ...


class Listener(BaseListener):
    def __init__(
        self,
        listener: socket.socket,
        serve: Service,
        refuse: Service | None,
        connections: ConnectionCount | None = None,
    ) -> None:
        super().__init__(listener)
        self._serve = serve
        self._refuse = refuse
        self._connections = connections or ConnectionCount()

    async def _take_next(self, tasks: TaskGroup, limit: int) -> None:
        connection = await waiting.accept(self.socket)
        service = self._serve if self._connections.size < limit else self._refuse
        if service is None or self._connections.size >= limit + MAX_REFUSING:
            connection.close()
        else:
            self._connections.size += 1
            tasks.start_soon(self._handle, service, connection)

    async def _handle(self, service: Service, connection: socket.socket) -> None:
        with _counted(self._connections), connection:
            await service(SocketStream(connection))


class DatagramListener(BaseListener):
    """A datagram over the limit is dropped, and its sender tries again."""

    def __init__(
        self, bound: socket.socket, answer: Callable[[bytes], Awaitable[bytes | None]]
    ) -> None:
        super().__init__(bound)
        self._answer = answer
        self._pending = ConnectionCount()

    async def _take_next(self, tasks: TaskGroup, limit: int) -> None:
        await wait_readable(self.socket)
        with suppress(OSError):
            datagram, sender = self.socket.recvfrom(MAX_DATAGRAM)
            if self._pending.size < limit:
                self._pending.size += 1
                tasks.start_soon(self._handle, datagram, sender)

    async def _handle(self, datagram: bytes, sender: tuple[str, int]) -> None:
        with _counted(self._pending):
            if reply := await self._answer(datagram):
                self.socket.sendto(reply, sender)


@contextmanager
def _counted(count: ConnectionCount) -> Iterator[None]:
    """Around the work for one client, which has been added to `count`."""
    try:
        with contained():
            yield
    finally:
        count.size -= 1


@contextmanager
def contained() -> Iterator[None]:
    """Around work for one session, whose failure is not to end the gateway."""
    try:
        yield
    except* (OSError, BrokenResourceError, EndOfStream, IncompleteRead):
        pass  # One end or the other went away, which is how most connections end.
    except* Exception:
        # Our own bug. Letting it propagate would let one session cut everybody's connections.
        with suppress(OSError):
            traceback.print_exc()
