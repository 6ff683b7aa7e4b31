"""Finding the gateway that an earlier supervisor left running, and ending one."""

import os
import signal
import socket
import struct
from contextlib import suppress

import anyio

from agentd.gateway.ipc import SOCKET_NAME


async def kill(pidfd: int) -> None:
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    await anyio.wait_readable(pidfd)


def find(runtime: int) -> tuple[socket.socket, int] | None:
    """A connection to the gateway that is already running, and its pidfd."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.setblocking(False)
        try:
            # Through the descriptor, because a socket's path may be only 108 bytes long.
            connection.connect(f"/proc/self/fd/{runtime}/{SOCKET_NAME}")
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pidfd = os.pidfd_open(struct.unpack("iII", credentials)[0])
        except OSError:
            return None
        return connection.dup(), pidfd
