"""One person's tmux server.

A tmux client does what its server tells it, so every client runs as the server's uid. Each starts
inside the socket's folder and names the socket relatively: then neither the length of the path nor
the modes of the folders above it matter.
"""

import os
import re
import shutil
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import anyio.abc
import libtmux
from libtmux.common import tmux_cmd
from libtmux.exc import LibTmuxException

from agentd.confine.launcher import Launcher
from agentd.confine.plan import Owner
from agentd.errors import Unavailable
from agentd.kernel.beneath import FOLDER, closing
from agentd.settings import Config
from agentd.terminal import options
from agentd.terminal.connection import TIMEOUT, Connection

HUB = "hub"
"""The session that our connection is attached to. It hears only of windows linked into it."""

_CLIENT = ("-u", "-S", "tmux.sock", "-f", os.devnull)
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "SHELL": "/bin/sh"}
_OLDEST = (3, 2)


class TmuxServer:
    def __init__(
        self,
        user: Owner,
        folder: Path,
        config: Config,
        launcher: Launcher,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self.user = user
        self.config = config
        self._folder = folder
        self._launcher = launcher
        self._tasks = tasks
        self._connection: Connection | None = None
        self._connecting = anyio.Lock()

    async def connection(self) -> Connection:
        """The control connection. The first client of a server that isn't there starts it."""
        if self._connection is None or self._connection.closed.is_set():
            async with self._connecting:
                if self._connection is None or self._connection.closed.is_set():
                    self._connection = await self._connect()
                    await self._set_up(self._connection)
        return self._connection

    async def _connect(self) -> Connection:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        hub = ("-C", "new-session", "-A", "-s", HUB, "sleep", "infinity")
        with theirs:
            try:
                await self.start_client(hub, theirs.fileno())
            except BaseException:
                ours.close()
                raise
        connection = Connection(ours)
        self._tasks.start_soon(connection.run)
        return connection

    async def _set_up(self, connection: Connection) -> None:
        setup = options.commands(self.config.settings.terminal)
        # One batch, sent before anything else can be: no viewer ever meets tmux's own keys.
        (version,), *_ = await connection.commands(("display-message", "-p", "#{version}"), *setup)
        if (numbers := re.search(r"(\d+)\.(\d+)", version)) is None:
            return
        if (int(numbers[1]), int(numbers[2])) < _OLDEST:
            raise Unavailable("no_tmux", f"tmux {version} is too old", "install tmux 3.2a or later")

    async def start_client(
        self, arguments: Sequence[str], stdio: int, *, term: str | None = None
    ) -> None:
        """With a `term`, `stdio` is a pty, and becomes the client's controlling terminal."""
        with closing(os.open(self._folder, FOLDER)) as folder:
            pidfd = await self._launcher.spawn(
                [self.program(), *_CLIENT, *arguments],
                user=self.user,
                env=_ENVIRONMENT | ({"TERM": term} if term else {}),
                fds=[stdio] * 3,
                cwd=folder,
                take_terminal=term is not None,
            )
        os.close(pidfd)

    def program(self) -> str:
        name = self.config.settings.terminal.tmux
        if (found := shutil.which(name)) is None:
            raise Unavailable(
                "no_tmux",
                f"terminal sessions need tmux, and the daemon cannot find {name!r}",
                "install it (`apt install tmux`), or set terminal.tmux; `exec` works without",
            )
        return os.path.abspath(found)

    async def end(self) -> None:
        """End the server, with or without a working control connection."""
        with suppress(LibTmuxException, Unavailable):
            client = _Libtmux(self.program(), self.user, self._folder)
            await anyio.to_thread.run_sync(client.kill)
            if self._connection:
                with anyio.move_on_after(1):
                    await self._connection.closed.wait()


class _Libtmux(libtmux.Server):
    """libtmux, with each of its clients run as the server's user and for a bounded time."""

    def __init__(self, program: str, user: Owner, folder: Path) -> None:
        super().__init__()
        self._prefix = ["-i", "-C", str(folder), *map("=".join, _ENVIRONMENT.items())]
        self._prefix += ["timeout", "-s", "KILL", str(TIMEOUT)]
        if os.geteuid() == 0:
            self._prefix += ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}"]
            self._prefix += ["--clear-groups", "--no-new-privs"]
        self._prefix += [program, *_CLIENT]

    def cmd(self, cmd: str, *args: Any, target: str | int | None = None) -> tmux_cmd:
        aimed = () if target is None else ("-t", target)
        return tmux_cmd(*self._prefix, cmd, *aimed, *args, tmux_bin="/usr/bin/env")
