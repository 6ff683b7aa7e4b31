"""Supervise one helper process, such as the gateway: start it when needed, restart it, end it."""

import os
import signal
import socket
import sqlite3
import struct
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio
import structlog
from anyio.abc import TaskGroup
from pydantic import TypeAdapter

from agentd.errors import AgentdError
from agentd.gateway.ipc import IpcChannel
from agentd.gateway.messages import Message
from agentd.kernel import beneath, channel, processes

# A helper that dies at once is not restarted any faster than this.
RESTART_INTERVAL = 0.5

log = structlog.get_logger()

Report = TypeVar("Report")
Spawn = Callable[[socket.socket], Awaitable[int]]
"""Starts a helper with that socket as its standard input, and returns its pidfd."""


@dataclass
class Helper(Generic[Report]):
    """`serve` talks to one process. That is killed when `serve` ends or gets an invalid report.

    If the supervisor is cancelled, as at shutdown, the process only sees its channel close.
    """

    name: str
    reports: TypeAdapter[Report]
    spawn: Spawn
    serve: Callable[[IpcChannel[Report], TaskGroup], Awaitable[None]]
    is_needed: Callable[[], bool]
    max_size: int = channel.MAX_BYTES
    """Of a report."""
    _channel: IpcChannel[Report] | None = None
    _pidfd: int | None = None
    _wakeup: anyio.Event = field(default_factory=anyio.Event)

    def post(self, message: Message, descriptor: int | None = None) -> None:
        """With no process the message is dropped, for `serve` brings each new one up to date."""
        if self._channel:
            self._channel.post(message, descriptor)

    async def kill(self) -> None:
        """Returns once the present process is dead."""
        if self._pidfd is not None:
            self._channel = None
            with beneath.closing(os.dup(self._pidfd)) as pidfd:
                processes.send_signal(pidfd, signal.SIGKILL)
                await anyio.wait_readable(pidfd)

    def wake(self) -> None:
        """Start a process now, unless there is one."""
        self._wakeup.set()

    async def adopt(self, runtime: int, socket_name: str) -> None:
        """Serve the process that an earlier supervisor left at that socket, until it dies."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.setblocking(False)
            try:
                # Through the descriptor, because a socket's path may be only 108 bytes long.
                connection.connect(f"/proc/self/fd/{runtime}/{socket_name}")
                credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                pidfd = processes.pidfd_open(struct.unpack("iII", credentials)[0])
            except OSError:
                return
            await self._supervise(connection, pidfd)

    async def run(self) -> None:
        while True:
            if not self.is_needed():
                await self._wakeup.wait()
            earliest_restart = anyio.current_time() + RESTART_INTERVAL
            try:
                ours, theirs = channel.pair()
                with ours:
                    with theirs:
                        pidfd = await self.spawn(theirs)
                    await self._supervise(ours, pidfd)
            except (AgentdError, OSError, sqlite3.Error) as error:
                log.error(f"{self.name} not started", cause=str(error))
            self._wakeup = anyio.Event()
            await anyio.sleep_until(earliest_restart)

    async def _supervise(self, connection: socket.socket, pidfd: int) -> None:
        ipc = IpcChannel(connection, self.reports, self.max_size)
        with beneath.closing(pidfd), closing(ipc):
            self._channel, self._pidfd = ipc, pidfd
            try:
                await self._serve(ipc)
                await self.kill()
            finally:
                self._channel = self._pidfd = None

    async def _serve(self, ipc: IpcChannel[Report]) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(ipc.deliver)
                await self.serve(ipc, tasks)
                tasks.cancel_scope.cancel()
        except* (EOFError, OSError, ValueError, RecursionError) as failures:
            if self._channel:  # or else we killed it
                log.warning(f"{self.name} lost", cause=type(failures.exceptions[0]).__name__)
