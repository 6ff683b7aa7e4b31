"""Messages between our own processes: one JSON object and some descriptors in each packet."""

import array
import errno
import json
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

MAX_BYTES = 192 * 1024  # A packet has to fit into the socket's buffer, by default 208 KiB.
MAX_DESCRIPTORS = 253  # SCM_MAX_FD

Message = dict[str, Any]


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(channel: socket.socket, message: Mapping[str, Any], fds: Sequence[int] = ()) -> None:
    socket.send_fds(channel, [json.dumps(message).encode()], fds)


def receive_bytes(connection: socket.socket, size: int) -> tuple[bytes, list[int], int]:
    """Like `socket.recv_fds`, which ignores MSG_CMSG_CLOEXEC."""
    fds = array.array("i")
    room = socket.CMSG_LEN(MAX_DESCRIPTORS * fds.itemsize)
    data, ancillary, flags, _ = connection.recvmsg(size, room, socket.MSG_CMSG_CLOEXEC)
    for level, kind, payload in ancillary:
        if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
            fds.frombytes(payload)
    return data, list(fds), flags


def receive_packet(channel: socket.socket) -> tuple[bytes, list[int]]:
    """The next packet, and descriptors that are now the caller's. EOFError if the peer is gone."""
    data, fds, flags = receive_bytes(channel, MAX_BYTES)
    with _closed_on_failure(fds):
        if flags & (socket.MSG_TRUNC | socket.MSG_CTRUNC):
            raise OSError(errno.EMSGSIZE, "a message or its descriptors did not fit")
        if not data:
            raise EOFError
    return data, fds


def receive(channel: socket.socket) -> tuple[Message, list[int]]:
    data, fds = receive_packet(channel)
    with _closed_on_failure(fds):
        return json.loads(data), fds


@contextmanager
def _closed_on_failure(fds: list[int]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for descriptor in fds:
            os.close(descriptor)
        raise
