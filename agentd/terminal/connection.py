"""One control-mode connection to a tmux server."""

import socket
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

import anyio

from agentd.errors import TimedOut, Unavailable
from agentd.kernel import waiting
from agentd.terminal.control import Output, Protocol, TmuxReply

TIMEOUT = 5.0


class Refused(Unavailable):
    """tmux answered a command with an error."""


def gone(last_words: str) -> Unavailable:
    return Unavailable(
        "tmux_gone",
        f"tmux closed the connection: {last_words or 'it said nothing'}",
        "if tmux was upgraded, stop your terminal sessions so that a new server can start",
    )


def stuck() -> TimedOut:
    return TimedOut(
        "tmux_stuck",
        f"tmux has not answered for {TIMEOUT:.0f} s: it is paused or overloaded",
        "send the tmux server SIGCONT; the sessions are still there, and `stop` still works",
    )


@dataclass
class _Awaited:
    done: anyio.Event = field(default_factory=anyio.Event)
    reply: TmuxReply | None = None


class TmuxConnection:
    def __init__(self, client: socket.socket) -> None:
        self.closed = anyio.Event()
        self._socket = client
        self._protocol = Protocol()
        self._awaited: deque[_Awaited] = deque()
        self._outgoing = bytearray()
        self._has_outgoing = anyio.Event()
        self._watched: dict[str, anyio.Event] = {}
        self._stuck = False
        self._last_words = b""

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_writing)
                with suppress(ConnectionError):
                    while data := await waiting.read(self._socket.fileno()):
                        self._receive(data)
                tasks.cancel_scope.cancel()
        finally:
            self._socket.close()
            self.closed.set()
            for event in (*(awaited.done for awaited in self._awaited), *self._watched.values()):
                event.set()

    def hang_up(self) -> None:
        """Close the connection now. Whoever waits on it wakes up."""
        if not self.closed.is_set():
            self.closed.set()
            self._socket.shutdown(socket.SHUT_RDWR)

    async def command(self, *words: str) -> list[str]:
        return (await self.commands(words))[0]

    async def commands(self, *commands: tuple[str, ...]) -> list[list[str]]:
        """Run commands back to back, and return the lines that each printed."""
        # Queued behind a paused server, a paste would be typed long after we had said it failed.
        if self._stuck:
            with anyio.move_on_after(TIMEOUT):
                await self._awaited[-1].done.wait()
        answers = [] if self._stuck else [self._queue(*words) for words in commands]
        self._write()
        if answers and not self.closed.is_set():
            with anyio.move_on_after(TIMEOUT):
                await answers[-1].done.wait()
        if answers and answers[-1].reply:
            return [_lines(answer.reply) for answer in answers if answer.reply]
        if self.closed.is_set():
            raise gone(self._last_words.decode(errors="replace").strip().rpartition("\n")[2])
        self._stuck = True
        raise stuck()

    def next_output(self, pane: str) -> anyio.Event:
        """An event that is set when the pane next writes.

        tmux is told to pause its reports after the first, so a flood costs us one line.
        """
        if pane not in self._watched:
            self._watched[pane] = anyio.Event()
            self._queue("refresh-client", "-A", f"{pane}:continue")
            self._write()
        return self._watched[pane]

    def forget(self, pane: str) -> None:
        if event := self._watched.pop(pane, None):
            event.set()

    def _queue(self, *words: str) -> _Awaited:
        self._outgoing += self._protocol.command(*words)
        self._awaited.append(_Awaited())
        return self._awaited[-1]

    async def _keep_writing(self) -> None:
        # A task of its own, so that a cancelled caller never leaves half a command behind.
        while True:
            await self._has_outgoing.wait()
            self._has_outgoing = anyio.Event()
            while self._outgoing:
                await anyio.wait_writable(self._socket)
                self._write()

    def _write(self) -> None:
        """As much as the socket takes now."""
        if self.closed.is_set() or not self._outgoing:
            return
        try:
            del self._outgoing[: self._socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except ConnectionError:  # the reader learns of it too
            self._outgoing.clear()
        if self._outgoing:
            self._has_outgoing.set()

    def _receive(self, data: bytes) -> None:
        self._last_words = (self._last_words + data)[-200:]
        messages = self._protocol.feed(data)
        for reply in (message for message in messages if isinstance(message, TmuxReply)):
            awaited = self._awaited.popleft()
            awaited.reply = reply
            awaited.done.set()
            self._stuck = False
        for pane in {message.pane for message in messages if isinstance(message, Output)}:
            self._queue("refresh-client", "-A", f"{pane}:pause")
            self._write()
            self.forget(pane)


def _lines(reply: TmuxReply) -> list[str]:
    if not reply.ok:
        cause = f"tmux refused: {' '.join(reply.lines)}"
        raise Refused("tmux_refused", cause, "see whether the session has ended, in `agentctl ps`")
    return reply.lines
