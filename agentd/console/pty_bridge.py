"""The master of a pty, carried over a WebSocket.

A binary message holds the terminal's bytes, in either direction. A text message from the viewer is
JSON: `{"columns": 80, "rows": 24}` sets the size, and `{"paused": true}` holds the output back
until `{"paused": false}`. That is for browsers, which take messages faster than they can draw them.
"""

import os
import termios
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import anyio
from pydantic import Field, TypeAdapter, ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect

from agentd.errors import Invalid
from agentd.kernel import waiting

MAX_UNTYPED = 16
"""Messages that wait for a program that is not reading. Behind them we still see a viewer leave."""

_Length = Annotated[int, Field(ge=1, le=10_000)]


@dataclass(frozen=True)
class _Size:
    columns: _Length
    rows: _Length


@dataclass(frozen=True)
class _Flow:
    paused: bool


_CONTROL: TypeAdapter[_Size | _Flow] = TypeAdapter(_Size | _Flow)


async def bridge(socket: WebSocket, master: int) -> None:
    """Return at the pty's end, or raise WebSocketDisconnect if the viewer leaves first.

    `socket` has been accepted, and is left open. `master` is closed.
    """
    try:
        os.set_blocking(master, False)
        await _Bridge(socket, master).run()
    finally:
        os.close(master)


class _Bridge:
    def __init__(self, socket: WebSocket, master: int) -> None:
        self._socket, self._master = socket, master
        self._typed, self._untyped = anyio.create_memory_object_stream[bytes](MAX_UNTYPED)
        self._resumed: anyio.Event | None = None
        self._failure: Exception | None = None

    async def run(self) -> None:
        with self._typed, self._untyped:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._type)
                tasks.start_soon(self._listen, tasks.cancel_scope)
                try:
                    await self._show()
                except WebSocketDisconnect as error:
                    self._failure = error
                tasks.cancel_scope.cancel()
        if self._failure:
            raise self._failure

    async def _show(self) -> None:
        while data := await self._read():
            await self._socket.send_bytes(data)
            if self._resumed:
                await self._resumed.wait()

    async def _read(self) -> bytes:
        with suppress(OSError):  # a pty's master reports its end as EIO
            return await waiting.read(self._master)
        return b""

    async def _type(self) -> None:
        async for data in self._untyped:
            with suppress(OSError):  # `_show` learns of the end too
                await waiting.write(self._master, data)

    async def _listen(self, whole: anyio.CancelScope) -> None:
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                if (text := message.get("text")) is None:
                    await self._typed.send(message["bytes"])
                else:
                    self._obey(_CONTROL.validate_json(text))
            self._failure = WebSocketDisconnect(message["code"])
        except ValidationError:
            cause = "a text message gives neither a terminal's size nor `paused`"
            self._failure = Invalid("bad_message", cause, "send keys as binary messages")
        whole.cancel()

    def _obey(self, control: _Size | _Flow) -> None:
        if isinstance(control, _Size):
            with suppress(termios.error):
                termios.tcsetwinsize(self._master, (control.rows, control.columns))
        elif control.paused:
            self._resumed = self._resumed or anyio.Event()
        elif self._resumed:
            self._resumed.set()
            self._resumed = None
