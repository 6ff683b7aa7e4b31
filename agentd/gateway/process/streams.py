"""Sockets as streams of bytes, and the relay between two of them."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from anyio import EndOfStream, create_task_group, wait_readable, wait_writable
from anyio.abc import ByteStream

from agentd.protocol.hosts import Address

CHUNK = 256 * 1024


class SocketStream(ByteStream):
    """A connected socket. anyio's own would do, but for a socket made in another namespace."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # A model may think in silence for many minutes, so silence is never a reason to hang
            # up. Probes find the peer that is gone, and keep the path through a NAT open.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        self.socket = connection

    async def connect(self, address: Address, port: int) -> None:
        with suppress(BlockingIOError):
            self.socket.connect((str(address), port))
        await wait_writable(self.socket)
        if error := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(error, os.strerror(error))

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while True:
            # Waiting first, even with bytes at hand, gives every other connection its turn.
            await wait_readable(self.socket)
            with suppress(BlockingIOError):
                if data := self.socket.recv(max_bytes):
                    return data
                raise EndOfStream

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            try:
                rest = rest[self.socket.send(rest) :]
            except BlockingIOError:
                await wait_writable(self.socket)

    async def send_eof(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        self.socket.close()


async def connect(address: Address, port: int) -> SocketStream:
    wire = SocketStream(socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6))
    try:
        await wire.connect(address, port)
    except BaseException:
        wire.socket.close()
        raise
    return wire


async def relay(near: ByteStream, far: ByteStream, moved: Callable[[], None]) -> None:
    """Copy both ways until both are done. Either may finish first and still listen."""

    async def copy(source: ByteStream, sink: ByteStream) -> None:
        with suppress(EndOfStream):
            while True:
                await sink.send(await source.receive(CHUNK))
                moved()
        with suppress(OSError):
            await sink.send_eof()

    async with create_task_group() as directions:
        directions.start_soon(copy, near, far)
        directions.start_soon(copy, far, near)
