"""Descriptors, awaited. Kept apart so that the launcher needs only the standard library."""

import json
import os
import select
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import anyio

from agentd.kernel import channel

T = TypeVar("T")


async def send(
    connection: socket.socket, message: Mapping[str, Any], fds: Sequence[int] = ()
) -> None:
    """`channel.send` on a non-blocking socket."""
    await send_packet(connection, json.dumps(message).encode(), fds)


async def send_packet(connection: socket.socket, packet: bytes, fds: Sequence[int]) -> None:
    while True:
        try:
            socket.send_fds(connection, [packet], fds)
            return
        except BlockingIOError:
            await anyio.wait_writable(connection)


async def receive(connection: socket.socket) -> tuple[channel.Message, list[int]]:
    """`channel.receive` on a non-blocking socket."""
    return await _once_readable(channel.receive, connection)


async def receive_packet(connection: socket.socket) -> tuple[bytes, list[int]]:
    return await _once_readable(channel.receive_packet, connection)


async def receive_bytes(connection: socket.socket, size: int) -> tuple[bytes, list[int], int]:
    return await _once_readable(lambda link: channel.receive_bytes(link, size), connection)


async def _once_readable(call: Callable[[socket.socket], T], connection: socket.socket) -> T:
    while True:
        try:
            return call(connection)
        except BlockingIOError:
            await anyio.wait_readable(connection)


async def accept(listener: socket.socket) -> socket.socket:
    while True:
        await anyio.wait_readable(listener)
        try:
            return listener.accept()[0]
        except (BlockingIOError, ConnectionAbortedError):
            continue
        except OSError:
            # Out of descriptors or memory. The caller waits in the backlog until some are free.
            await anyio.sleep(0.1)


async def any_readable(descriptors: Iterable[int]) -> None:
    with select.epoll() as poller:
        for descriptor in descriptors:
            poller.register(descriptor, select.EPOLLIN)
        await anyio.wait_readable(poller.fileno())


async def read(descriptor: int, size: int = 65536) -> bytes:
    """Some bytes from a non-blocking descriptor, or none at its end."""
    while True:
        await anyio.wait_readable(descriptor)
        try:
            return os.read(descriptor, size)
        except BlockingIOError:
            continue


async def write(descriptor: int, data: bytes) -> None:
    """All of `data` to a non-blocking descriptor."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            await anyio.wait_writable(descriptor)
