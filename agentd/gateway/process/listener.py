"""Serve one listening socket, with a bound on the connections that are open at once."""

import socket
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from anyio import (
    BrokenResourceError,
    CancelScope,
    EndOfStream,
    Event,
    IncompleteRead,
    create_task_group,
    sleep,
    wait_readable,
)

from agentd.gateway.process.streams import SocketStream

Service = Callable[[SocketStream], Awaitable[None]]

# How many connections over the limit are told why they are refused. The rest are just closed.
MAX_REFUSING = 16


@dataclass
class ConnectionCount:
    """How many connections are open. Listeners that share a count share its limit."""

    size: int = 0


class Listener:
    def __init__(
        self,
        listener: socket.socket,
        serve: Service,
        refuse: Service | None,
        connections: ConnectionCount | None = None,
    ) -> None:
        listener.setblocking(False)
        self.socket = listener
        self.emptied = Event()
        self._serve = serve
        self._refuse = refuse
        self._scope = CancelScope()
        self._connections = connections or ConnectionCount()

    async def run(self, limit: int) -> None:
        with self.socket, self._scope:
            async with create_task_group() as tasks:
                while True:
                    connection = await accept(self.socket)
                    service = self._serve if self._connections.size < limit else self._refuse
                    if service is None or self._connections.size >= limit + MAX_REFUSING:
                        connection.close()
                        continue
                    self._connections.size += 1
                    tasks.start_soon(self._handle, service, connection)
        self.emptied.set()

    def close(self) -> None:
        """Stop listening, and cut every connection that came in here."""
        self._scope.cancel()

    async def _handle(self, service: Service, connection: socket.socket) -> None:
        try:
            with connection:
                await service(SocketStream(connection))
        except* (OSError, BrokenResourceError, EndOfStream, IncompleteRead):
            pass  # One end or the other went away, which is how most connections end.
        except* Exception:
            # Our own bug. Letting it propagate would let one session cut everybody's connections.
            with suppress(OSError):
                traceback.print_exc()
        finally:
            self._connections.size -= 1


async def accept(listener: socket.socket) -> socket.socket:
    while True:
        await wait_readable(listener)
        try:
            return listener.accept()[0]
        except (BlockingIOError, ConnectionAbortedError):
            continue
        except OSError:
            # Out of descriptors or memory. The caller waits in the backlog until some are free.
            await sleep(0.1)
