"""The supervisor's client of the bridge, which runs while sessions use it, and a little longer."""

import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import anyio
import structlog
from anyio.abc import TaskGroup

from agentd.errors import AgentdError
from agentd.gateway.bridge import messages
from agentd.gateway.bridge.tools import Tool
from agentd.gateway.helper import Helper, Spawn
from agentd.gateway.ipc import IpcChannel

log = structlog.get_logger()

MAX_CALLS = 1024

Answer = Callable[[str, Tool], Awaitable[str]]
"""Carries out a session's call, or refuses it with an AgentdError."""


class BridgeClient:
    """The listeners stay open here, so a caller waits in the backlog while a bridge starts."""

    def __init__(self, spawn: Spawn, answer: Answer, linger: Callable[[], float]) -> None:
        self._answer = answer
        self._linger = linger
        self._listeners: dict[str, tuple[messages.Open, socket.socket]] = {}
        self._calls: dict[int, anyio.CancelScope] = {}
        self._idle = anyio.CancelScope()
        self._helper = Helper(
            "bridge", messages.REPORTS, spawn, self._serve, lambda: bool(self._listeners)
        )

    def warm_up(self) -> None:
        """Start a bridge now, for a session that is sure to connect."""
        self._helper.wake()

    @contextmanager
    def serving(self, command: messages.Open, listener: socket.socket) -> Iterator[None]:
        self._listeners[command.session] = command, listener
        self._helper.post(command, listener.fileno())
        self._set_deadline()
        self._helper.wake()
        try:
            yield
        finally:
            del self._listeners[command.session]
            self._helper.post(messages.Close(session=command.session))
            self._set_deadline()

    async def run(self) -> None:
        await self._helper.run()

    def _set_deadline(self) -> None:
        idle = anyio.current_time() + self._linger()
        self._idle.deadline = float("inf") if self._listeners else idle

    async def _serve(self, channel: IpcChannel[messages.Report], tasks: TaskGroup) -> None:
        for command, listener in self._listeners.values():
            channel.post(command, listener.fileno())
        self._calls.clear()
        with anyio.CancelScope() as self._idle:
            self._set_deadline()
            while True:
                report, descriptor = await channel.receive()
                if descriptor is not None:
                    os.close(descriptor)
                self._handle(tasks, report)

    def _handle(self, tasks: TaskGroup, report: messages.Report) -> None:
        if isinstance(report, messages.Abandon):
            with suppress(KeyError):
                self._calls[report.number].cancel()
        elif report.number in self._calls:
            raise ValueError("a call's number came twice")
        elif report.session not in self._listeners or len(self._calls) >= MAX_CALLS:
            self._reply(report, "agentd cannot take this call now", failed=True)
        else:
            self._calls[report.number] = anyio.CancelScope()
            tasks.start_soon(self._call, report)

    async def _call(self, call: messages.Call) -> None:
        with self._calls[call.number]:
            try:
                self._reply(call, await self._answer(call.session, call.tool), failed=False)
            except AgentdError as error:
                self._reply(call, f"{error.cause}; {error.remedy}", failed=True)
            except Exception:  # one session's call must not cost the others theirs
                log.exception("a tool failed", session=call.session, tool=call.tool.tool)
                self._reply(call, "agentd failed; its log says why", failed=True)
        del self._calls[call.number]

    def _reply(self, call: messages.Call, text: str, *, failed: bool) -> None:
        size = messages.MAX_REPLY
        for start in range(0, len(text) or 1, size):
            piece, last = text[start : start + size], start + size >= len(text)
            reply = messages.Reply(number=call.number, text=piece, failed=failed, last=last)
            self._helper.post(reply)
