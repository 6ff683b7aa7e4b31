"""Descriptors, awaited. Kept apart so that the launcher needs only the standard library."""

import os
import select
import socket
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import anyio

from agentd.kernel import channel


async def send(
    connection: socket.socket, message: Mapping[str, Any], fds: Sequence[int] = ()
) -> None:
    """`channel.send` on a non-blocking socket."""
    while True:
        try:
            return channel.send(connection, message, fds)
        except BlockingIOError:
            await anyio.wait_writable(connection)


async def receive(connection: socket.socket) -> tuple[channel.Message, list[int]]:
    """`channel.receive` on a non-blocking socket."""
    while True:
        try:
            return channel.receive(connection)
        except BlockingIOError:
            await anyio.wait_readable(connection)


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
