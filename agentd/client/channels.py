"""Descriptors carried over a WebSocket, by the same code at both ends. See docs/tokens.md.

Each channel has a window of its own, as in ssh. So neither end ever stops reading the WebSocket,
and a full stdin holds up no signal, nor an unread stdout any error message.
"""

import asyncio
import fcntl
import json
import os
import termios
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from agentd.errors import Invalid

WINDOW = 2**19
"""The bytes of one channel that may be sent beyond those that the other end has `taken`."""
INPUT, OUTPUT, TERMINAL = "input", "output", "terminal"

_CHUNK = 2**16
_KINDS = {os.O_WRONLY: INPUT, os.O_RDONLY: OUTPUT, os.O_RDWR: TERMINAL}
_SIZES = range(1, 10_001)

Send = Callable[[bytes | str], Awaitable[None]]


async def first_of(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run the jobs until one returns or raises, and cancel the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


class Channels:
    """It owns the descriptors. `send` must drop what it can no longer send."""

    def __init__(self, fds: Sequence[int], send: Send) -> None:
        self._all = [_Channel(number, fd, send) for number, fd in enumerate(fds)]
        self.kinds = [channel.kind for channel in self._all]

    async def carry(self) -> None:
        """Until every descriptor is closed."""
        async with asyncio.TaskGroup() as tasks:
            for channel in self._all:
                tasks.create_task(channel.carry())

    def deliver(self, message: bytes | str) -> None:
        """Act on a message from the other end."""
        if isinstance(message, bytes):
            return self._numbered(message[0] if message else -1).put(message[1:])
        control = None
        with suppress(ValueError, RecursionError):
            control = json.loads(message)
        match control:
            case {"channel": int(number), "taken": int(size)} if size > 0:
                self._numbered(number).widen(size)
            case {"channel": int(number), "columns": int(columns), "rows": int(rows)}:
                self._numbered(number).resize(columns, rows)
            case _:
                raise _bad_message("a text message gives neither `taken` nor a terminal's size")

    async def report_sizes(self) -> None:
        """Tell the other end of each terminal whose size has changed here."""
        for channel in self._all:
            await channel.report_size()

    def expects_more(self) -> bool:
        return any(channel.expects_more() for channel in self._all)

    def hang_up(self) -> None:
        """Let `carry` write what has come, and return."""
        for channel in self._all:
            channel.put(b"")

    def close(self) -> None:
        """From the last: a lifeline then closes before a stdin that has been cut short."""
        for channel in reversed(self._all):
            channel.close()

    def _numbered(self, number: int) -> "_Channel":
        if not 0 <= number < len(self._all):
            raise _bad_message("a message names no channel of this call")
        return self._all[number]


class _Channel:
    def __init__(self, number: int, fd: int, send: Send) -> None:
        os.set_blocking(fd, False)
        self.kind = _KINDS[fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE]
        self._number, self._fd, self._send = number, fd, send
        self._loop = asyncio.get_running_loop()
        self._is_open = self._is_open_there = True
        self._unwritten = bytearray()
        self._window = WINDOW
        self._arrived, self._widened = asyncio.Event(), asyncio.Event()
        self._size = (0, 0)

    async def carry(self) -> None:
        # The writing end of a pipe becomes "readable" when its last reader has gone.
        await first_of(self._readable() if self.kind == INPUT else self._read(), self._write())
        self.close()
        await self._send(bytes([self._number]))

    def put(self, data: bytes) -> None:
        if data and (self.kind == OUTPUT or not self._is_open_there):
            raise _bad_message(f"channel {self._number} takes no data")
        if len(self._unwritten) + len(data) > WINDOW:
            raise _bad_message(f"channel {self._number} got over {WINDOW} bytes that are not taken")
        if self._is_open:
            self._unwritten += data
        self._is_open_there = bool(data)
        self._arrived.set()

    def widen(self, size: int) -> None:
        self._window += size
        self._widened.set()

    def resize(self, columns: int, rows: int) -> None:
        if self.kind != TERMINAL or columns not in _SIZES or rows not in _SIZES:
            raise _bad_message(f"channel {self._number} cannot have that size")
        if self._is_open:
            with suppress(termios.error):  # it has just ended
                termios.tcsetwinsize(self._fd, (rows, columns))

    async def report_size(self) -> None:
        if self.kind == TERMINAL and self._is_open:
            with suppress(termios.error):
                rows, columns = size = termios.tcgetwinsize(self._fd)
                if size != self._size and rows in _SIZES and columns in _SIZES:
                    self._size = size
                    await self._tell(columns=columns, rows=rows)

    def expects_more(self) -> bool:
        return self.kind != OUTPUT and self._is_open and self._is_open_there

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._unwritten.clear()
            os.close(self._fd)

    async def _read(self) -> None:
        while True:
            while not self._window:
                self._widened.clear()
                await self._widened.wait()
            await self._readable()
            try:
                data = os.read(self._fd, min(self._window, _CHUNK))
            except BlockingIOError:
                continue
            except OSError:  # a pty reports its end as EIO
                return
            if not data:
                return
            self._window -= len(data)
            await self._send(bytes([self._number]) + data)

    async def _write(self) -> None:
        taken = 0
        while self._unwritten or self._is_open_there:
            if not self._unwritten:
                self._arrived.clear()
                await self._arrived.wait()
                continue
            try:
                size = os.write(self._fd, self._unwritten)
            except BlockingIOError:
                await self._ready(self._loop.add_writer, self._loop.remove_writer)
                continue
            except OSError:  # it has ended, but may still have something for `_read`
                size = len(self._unwritten)
            del self._unwritten[:size]
            if (taken := taken + size) >= WINDOW // 4:
                await self._tell(taken=taken)
                taken = 0

    async def _tell(self, **fields: int) -> None:
        await self._send(json.dumps({"channel": self._number, **fields}))

    async def _readable(self) -> None:
        await self._ready(self._loop.add_reader, self._loop.remove_reader)

    async def _ready(self, watch: Callable[..., None], unwatch: Callable[[int], bool]) -> None:
        ready = asyncio.Event()
        watch(self._fd, ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(self._fd)


def _bad_message(cause: str) -> Invalid:
    return Invalid("bad_message", cause, "see WebSockets in docs/tokens.md")
