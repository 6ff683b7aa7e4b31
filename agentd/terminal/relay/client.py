"""The supervisor's connection to one person's relay."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from agentd.confine.launcher import Launcher
from agentd.confine.plan import Owner
from agentd.errors import Unavailable
from agentd.kernel import waiting
from agentd.kernel.beneath import FOLDER, closing
from agentd.terminal.connection import TIMEOUT
from agentd.terminal.relay.viewer import Options


class RelayClient:
    def __init__(self, path: Path) -> None:
        """`path` is the relay's socket, in a folder that only the daemon can enter."""
        self._path = path
        self._socket: socket.socket | None = None
        self._sending = anyio.Lock()

    @property
    def is_connected(self) -> bool:
        return self._socket is not None

    def connect(self) -> bool:
        """Whether a relay is there."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            with self._address() as address:
                connection.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return False
        self._socket = connection
        return True

    async def start(self, launcher: Launcher, user: Owner) -> None:
        """Start a relay, and connect to it."""
        self._path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            with self._address() as address:
                listener.bind(address)
            listener.listen()
            module = "agentd.terminal.relay.process"
            await launcher.serve(module, "agentd-relay", user, listener.fileno())
            self.connect()

    async def closed(self) -> None:
        """Returns when the relay has closed the connection."""
        assert self._socket
        try:
            with suppress(ConnectionError):
                await waiting.read(self._socket.fileno())
        finally:
            anyio.notify_closing(self._socket)
            self._socket.close()
            self._socket = None

    def release(self) -> None:
        """Let the relay end with its last terminal."""
        self._path.unlink(missing_ok=True)
        if self._socket:
            self._socket.shutdown(socket.SHUT_WR)

    async def open(self, name: str, fds: Sequence[int], viewer_expected: bool) -> None:
        await self._send({"do": "open", "terminal": name, "viewer_expected": viewer_expected}, fds)

    async def attach(self, name: str, fds: Sequence[int], options: Options) -> None:
        await self._send({"do": "attach", "terminal": name, **options._asdict()}, fds)

    async def _send(self, message: dict[str, Any], fds: Sequence[int]) -> None:
        with anyio.move_on_after(TIMEOUT), suppress(ConnectionError, anyio.ClosedResourceError):
            async with self._sending:
                if self._socket:
                    return await waiting.send(self._socket, message, fds)
        raise Unavailable(
            "tmux_gone",
            "the process that relays your terminals has ended, or is paused",
            "try again; if it has ended, a new one will be started",
        )

    @contextmanager
    def _address(self) -> Iterator[str]:
        # Through a descriptor, because a socket's path may be only 108 bytes long.
        with closing(os.open(self._path.parent, FOLDER)) as folder:
            yield f"/proc/self/fd/{folder}/{self._path.name}"
