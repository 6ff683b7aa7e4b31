"""Serve one listening socket, with a bound on how many come in at once."""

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

from agentd.gateway.process.streams import Wire

Service = Callable[[Wire], Awaitable[None]]

# How many more than the bound are told why they can't come in. The rest are just dropped.
TOLD_WHY = 16


@dataclass
class ConnectionCount:
    """How many are inside. Doorways that share one share a bound."""

    size: int = 0


class Listener:
    def __init__(
        self,
        listener: socket.socket,
        serve: Service,
        turn_away: Service | None,
        connections: ConnectionCount | None = None,
    ) -> None:
        listener.setblocking(False)
        self.listener = listener
        self.emptied = Event()
        self._serve = serve
        self._turn_away = turn_away
        self._scope = CancelScope()
        self._connections = connections or ConnectionCount()

    async def run(self, most: int) -> None:
        with self.listener, self._scope:
            async with create_task_group() as visits:
                while True:
                    connection = await accept(self.listener)
                    service = self._serve if self._connections.size < most else self._turn_away
                    if service is None or self._connections.size >= most + TOLD_WHY:
                        connection.close()
                        continue
                    self._connections.size += 1
                    visits.start_soon(self._attend, service, connection)
        self.emptied.set()

    def close(self) -> None:
        """Stop listening, and cut every connection that came in here."""
        self._scope.cancel()

    async def _attend(self, service: Service, connection: socket.socket) -> None:
        try:
            with connection:
                await service(Wire(connection))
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
