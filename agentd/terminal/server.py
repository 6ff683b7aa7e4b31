"""One person's tmux server, and the relay that goes with it.

libtmux makes and ends the server, and ends its sessions. Each of its calls starts a process, so
what a caller waits for (a new pane, its screen, its keys) goes over one control-mode connection.

A tmux client does what its server tells it, so every client runs as the server's uid. Each starts
inside the socket's folder and names the socket relatively: then neither the length of the path nor
the modes of the folders above it matter.
"""

import os
import shutil
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import anyio.abc
import libtmux
import structlog
from libtmux.common import get_version, has_lt_version, tmux_cmd
from libtmux.exc import LibTmuxException

from agentd.confine.launcher import Launcher
from agentd.confine.plan import Owner
from agentd.errors import AgentdError, Unavailable
from agentd.kernel import processes
from agentd.kernel.beneath import FOLDER, closing
from agentd.kernel.files import memfd_create
from agentd.settings import Config
from agentd.terminal import options
from agentd.terminal.connection import TIMEOUT, TmuxConnection, gone, stuck
from agentd.terminal.control import MAX_REPLY
from agentd.terminal.relay.client import RelayClient

log = structlog.get_logger()

HUB = "hub"
"""The session that our connection is attached to. It hears only of windows linked into it."""
PROGRAM_TTY = "@program_tty"
"""A window's option: the pty that the relay has joined to its pane."""

_CLIENT = ("-u", "-S", "tmux.sock", "-f", os.devnull)
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "SHELL": "/bin/sh"}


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
        self.relay = RelayClient(folder.with_suffix(".relay"))
        self._folder = folder
        self._launcher = launcher
        self._tasks = tasks
        self._connection: TmuxConnection | None = None
        self._connecting = anyio.Lock()
        # Of its own, so that a paused server can't use up the daemon's threads.
        self._threads = anyio.CapacityLimiter(4)

    async def connection(self) -> TmuxConnection:
        """The control connection. The server and the relay are started if they aren't there."""
        if self._connection is None or self._connection.closed.is_set():
            async with self._connecting:
                if self._connection is None or self._connection.closed.is_set():
                    await self._manage(_start)
                    await self._connect_relay()
                    self._connection = await self._connect()
                    # One batch, before anything else: no viewer ever meets tmux's own keys.
                    setup = options.commands(self.config.settings.terminal)
                    await self._connection.commands(*setup)
        return self._connection

    async def _connect(self) -> TmuxConnection:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            try:
                arguments = "-C", "attach-session", "-t", f"={HUB}"
                os.close(await self.start_client(arguments, theirs.fileno()))
            except BaseException:
                ours.close()
                raise
        connection = TmuxConnection(ours)
        self._tasks.start_soon(connection.run)
        return connection

    async def _connect_relay(self) -> None:
        if self.relay.is_connected:
            return
        if not self.relay.connect():
            await self._manage(_end_relayed_sessions)  # their ptys went with the last relay
            await self.relay.start(self._launcher, self.user)
        self._tasks.start_soon(self._watch_relay)

    async def _watch_relay(self) -> None:
        await self.relay.closed()
        if self._connection and not self._connection.closed.is_set():
            log.warning("terminal relay lost", uid=self.user.uid)
            self._connection.hang_up()

    async def end_session(self, name: str) -> None:
        await self._manage(lambda tmux: _end_session(tmux, name))

    async def end(self) -> None:
        """End the server, with or without a working control connection."""
        with suppress(AgentdError):
            await self._manage(libtmux.Server.kill)
            if self._connection:
                with anyio.move_on_after(1):
                    await self._connection.closed.wait()
        self.relay.release()

    async def _manage(self, work: Callable[[libtmux.Server], object]) -> None:
        try:
            await anyio.to_thread.run_sync(work, _Libtmux(self), limiter=self._threads)
        except LibTmuxException as error:
            raise gone(str(error)) from None

    async def run_client(self, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
        """The lines that a client prints, and its complaints."""
        # Files, since a paused server would keep a pipe open after its client was killed.
        with (
            closing(memfd_create("stdout")) as out,
            closing(memfd_create("stderr")) as err,
            closing(await self._spawn(arguments, [out, out, err], None)) as client,
        ):
            with anyio.move_on_after(TIMEOUT):
                await anyio.wait_readable(client)
                return _lines(out), _lines(err)
            processes.send_signal(client, signal.SIGKILL)
        raise stuck()

    async def start_client(
        self, arguments: Sequence[str], stdio: int, *, term: str | None = None
    ) -> int:
        """Returns its pidfd. With a `term`, `stdio` is a pty, and its controlling terminal."""
        return await self._spawn(arguments, [stdio] * 3, term)

    async def _spawn(self, arguments: Sequence[str], fds: list[int], term: str | None) -> int:
        with closing(os.open(self._folder, FOLDER)) as folder:
            return await self._launcher.spawn(
                [self.program(), *_CLIENT, *arguments],
                user=self.user,
                env=_ENVIRONMENT | ({"TERM": term} if term else {}),
                fds=fds,
                cwd=folder,
                take_terminal=term is not None,
            )

    def program(self) -> str:
        name = self.config.settings.terminal.tmux
        if (found := shutil.which(name)) is None:
            raise Unavailable(
                "no_tmux",
                f"terminal sessions need tmux, and the daemon cannot find {name!r}",
                "install it (`apt install tmux`), or set terminal.tmux; `exec` works without",
            )
        return os.path.abspath(found)


def _start(tmux: libtmux.Server) -> None:
    if has_lt_version(options.OLDEST_TMUX, tmux_bin=tmux.tmux_bin):
        cause = f"tmux {get_version(tmux_bin=tmux.tmux_bin)} is too old"
        get_version.cache_clear()
        raise Unavailable("no_tmux", cause, f"install tmux {options.OLDEST_TMUX} or later")
    if not tmux.has_session(HUB):
        tmux.new_session(HUB, window_command="exec sleep infinity")


def _end_session(tmux: libtmux.Server, name: str) -> None:
    """By its one window, which would otherwise live on in the hub."""
    libtmux.Window(tmux, window_id=f"={name}:").kill()


def _end_relayed_sessions(tmux: libtmux.Server) -> None:
    relayed = tmux.cmd("list-sessions", "-f", f"#{{{PROGRAM_TTY}}}", "-F", "#{session_name}")
    for name in set(relayed.stdout) - {HUB}:
        _end_session(tmux, name)


def _lines(file: int) -> list[str]:
    return os.pread(file, MAX_REPLY, 0).decode(errors="replace").splitlines()


class _Libtmux(libtmux.Server):
    """libtmux for a worker thread, with its clients started by the launcher, as the person.

    Its properties that list things, such as `sessions`, bypass `cmd` and must not be used. All that
    it runs itself is `tmux -V`, once, which meets no server.
    """

    def __init__(self, server: TmuxServer) -> None:
        super().__init__(tmux_bin=server.program())
        self._server = server

    def cmd(self, cmd: str, *args: Any, target: str | int | None = None) -> tmux_cmd:
        done = tmux_cmd.__new__(tmux_cmd)  # its constructor would run the command
        done.cmd = [*map(str, (cmd, *(() if target is None else ("-t", target)), *args))]
        done.stdout, done.stderr = anyio.from_thread.run(self._server.run_client, done.cmd)
        done.returncode = int(bool(done.stderr))
        return done
