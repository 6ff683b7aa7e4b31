"""The supervisor's end of the line: a bridge runs while sessions use one, and a little longer."""

import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from signal import SIGKILL

import anyio
import structlog
from anyio.abc import TaskGroup

from agentd.errors import AgentdError
from agentd.gateway.bridge import messages
from agentd.gateway.bridge.tools import Tool
from agentd.gateway.ipc import IpcChannel
from agentd.kernel import beneath, channel, processes

log = structlog.get_logger()

RESTART_INTERVAL = 1.0
MAX_CALLS = 1024

Spawn = Callable[[socket.socket], Awaitable[int]]
"""Starts a bridge with that socket as its standard input, and returns its pidfd."""
Answer = Callable[[str, Tool], Awaitable[str]]
"""Carries out a session's call, or refuses it with an AgentdError."""


@dataclass(frozen=True)
class _Listener:
    order: messages.Open
    listener: socket.socket


class BridgeClient:
    """The listeners stay open here, so a caller waits in the backlog while a bridge starts."""

    def __init__(self, spawn: Spawn, answer: Answer, linger: Callable[[], float]) -> None:
        self._spawn = spawn
        self._answer = answer
        self._linger = linger
        self._doors: dict[str, _Listener] = {}
        self._calls: dict[int, anyio.CancelScope] = {}
        self._line: IpcChannel[messages.Report] | None = None
        self._life = anyio.CancelScope()
        self._wanted = anyio.Event()

    def warm_up(self) -> None:
        """Start a bridge now, for a session that is sure to knock."""
        self._wanted.set()

    @contextmanager
    def serving(self, order: messages.Open, listener: socket.socket) -> Iterator[None]:
        self._doors[order.session] = _Listener(order, listener)
        if self._line:
            self._line.post(order, listener.fileno())
        self._set_deadline()
        self._wanted.set()
        try:
            yield
        finally:
            del self._doors[order.session]
            if self._line:
                self._line.post(messages.Close(session=order.session))
            self._set_deadline()

    async def run(self) -> None:
        while True:
            if not self._doors:
                await self._wanted.wait()
            earliest_restart = anyio.current_time() + RESTART_INTERVAL
            self._life = anyio.CancelScope()
            try:
                await self._keep_one()
            except* (AgentdError, EOFError, OSError, ValueError, RecursionError) as failures:
                log.warning("bridge lost", cause=type(failures.exceptions[0]).__name__)
            self._wanted = anyio.Event()
            await anyio.sleep_until(earliest_restart)

    def _set_deadline(self) -> None:
        idle = anyio.current_time() + self._linger()
        self._life.deadline = float("inf") if self._doors else idle

    async def _keep_one(self) -> None:
        ours, theirs = channel.pair()
        with closing(IpcChannel(ours, messages.REPORTS)) as line:
            with theirs:
                pidfd = await self._spawn(theirs)
            with beneath.closing(pidfd), self._life:
                self._line = line
                self._set_deadline()
                try:
                    await self._converse(line)
                finally:
                    self._line = None
                    processes.send_signal(pidfd, SIGKILL)

    async def _converse(self, line: IpcChannel[messages.Report]) -> None:
        for door in self._doors.values():
            line.post(door.order, door.listener.fileno())
        self._calls.clear()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(line.deliver)
            while True:
                report, descriptor = await line.receive()
                if descriptor is not None:
                    os.close(descriptor)
                self._hear(line, tasks, report)

    def _hear(
        self, line: IpcChannel[messages.Report], tasks: TaskGroup, report: messages.Report
    ) -> None:
        if isinstance(report, messages.Abandon):
            with suppress(KeyError):
                self._calls[report.number].cancel()
        elif report.number in self._calls:
            raise ValueError("a call's number came twice")
        elif report.session not in self._doors or len(self._calls) >= MAX_CALLS:
            _reply(line, report, "agentd cannot take this call now", failed=True)
        else:
            self._calls[report.number] = anyio.CancelScope()
            tasks.start_soon(self._carry_out, line, report)

    async def _carry_out(self, line: IpcChannel[messages.Report], call: messages.Call) -> None:
        with self._calls[call.number]:
            try:
                _reply(line, call, await self._answer(call.session, call.tool), failed=False)
            except AgentdError as error:
                _reply(line, call, f"{error.cause}; {error.remedy}", failed=True)
            except Exception:  # one session's call must not cost the others theirs
                log.exception("a tool failed", session=call.session, tool=call.tool.tool)
                _reply(line, call, "agentd failed; its log says why", failed=True)
        del self._calls[call.number]


def _reply(
    line: IpcChannel[messages.Report], call: messages.Call, text: str, *, failed: bool
) -> None:
    size = messages.MAX_REPLY
    for start in range(0, len(text) or 1, size):
        piece, last = text[start : start + size], start + size >= len(text)
        line.post(messages.Reply(number=call.number, text=piece, failed=failed, last=last))
