"""A session's pane. tmux only holds the pty: the launcher puts the program on it.

The pane's own process is a `sleep`, so the screen outlasts the program, and neither the program's
arguments nor its environment ever pass through tmux.
"""

import errno
import os
import pty
import re
import sys
import termios
import tty
from collections.abc import Callable
from contextlib import suppress

import anyio

from agentd.errors import AgentdError, Conflict, Invalid, TimedOut, TooMany
from agentd.kernel import waiting
from agentd.kernel.beneath import closing
from agentd.protocol.terminal import Attach, Screen
from agentd.terminal.connection import TIMEOUT, Refused
from agentd.terminal.server import HUB, TmuxServer

MAX_VIEWERS = 16

_IDENTITY = "#{pane_id} #{pane_tty}"
_GEOMETRY = "#{pane_width} #{pane_height} #{cursor_x} #{cursor_y} #{pane_title}"
_LOOK_AGAIN_AFTER = 0.03
_RECONNECT_AFTER = 5.0

# Once it has lost the terminal, no hang-up reaches it: it has to die with the server another way.
_HOLDER = ("setpriv", "--pdeathsig", "KILL", "sleep", "infinity")
# Only root can take a terminal from its holder. Otherwise the holder lets go, and says so.
_LET_GO = """
import fcntl, os, signal, sys, termios
signal.signal(signal.SIGHUP, signal.SIG_IGN)
fcntl.ioctl(0, termios.TIOCNOTTY)
os.write(os.open(sys.argv[1], os.O_WRONLY), b".")
os.execvp(sys.argv[2], sys.argv[2:])
"""


class Pane:
    def __init__(self, server: TmuxServer, name: str, identity: str) -> None:
        self._server = server
        self._name = name
        self._id, self._tty = identity.split()
        self._closed = False
        self.typing = anyio.Lock()
        """Held by whoever is in the middle of a message."""

    @classmethod
    async def create(cls, server: TmuxServer, name: str, columns: int, rows: int) -> "Pane":
        connection = await server.connection()
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with closing(reader), closing(writer):
            holder: tuple[str, ...] = _HOLDER
            if server.config.rootless:
                holder = (
                    sys.executable,
                    "-ISc",
                    _LET_GO,
                    f"/proc/{os.getpid()}/fd/{writer}",
                    *holder,
                )
            size = ("-x", str(columns), "-y", str(rows))
            (identity,), _ = await connection.commands(
                ("new-session", "-d", "-P", "-F", _IDENTITY, "-s", name, *size, *holder),
                ("link-window", "-d", "-s", f"={name}:", "-t", f"={HUB}:"),
            )
            if server.config.rootless:
                with anyio.move_on_after(TIMEOUT):
                    await waiting.read(reader)
        return cls(server, name, identity)

    @classmethod
    async def find(cls, server: TmuxServer, name: str) -> "Pane | None":
        connection = await server.connection()
        try:
            (identity,) = await connection.command("list-panes", "-t", f"={name}:", "-F", _IDENTITY)
        except Refused:
            return None
        return cls(server, name, identity)

    @property
    def _target(self) -> str:
        # By name, which no other pane will ever have. A new server would give our id to another.
        return f"={self._name}:"

    async def _run(self, *commands: tuple[str, ...]) -> list[list[str]]:
        return await (await self._server.connection()).commands(*commands)

    async def screen(self, *, colours: bool = False) -> Screen:
        lines, (geometry,) = await self._run(
            ("capture-pane", "-pe" if colours else "-p", "-t", self._target),
            ("display-message", "-p", "-t", self._target, _GEOMETRY),
        )
        *numbers, title = geometry.split(" ", 4)
        return Screen("\n".join(lines).rstrip("\n"), title, *map(int, numbers))

    async def history(self) -> str:
        """The scrollback and the screen, with wrapped lines joined."""
        (lines,) = await self._run(("capture-pane", "-pJ", "-S", "-", "-t", self._target))
        text = "\n".join(line.rstrip() for line in lines).rstrip("\n")
        return text and f"{text}\n"

    async def until(self, wanted: Callable[[Screen], bool]) -> Screen:
        """Wait for a screen that is wanted. It is looked at again only after it has changed."""
        while not self._closed:
            changed = (await self._server.connection()).next_output(self._id)
            if wanted(screen := await self.screen()):
                return screen
            await changed.wait()
            await anyio.sleep(_LOOK_AGAIN_AFTER)
        raise Conflict("session_ended", "the session has ended", "see `agentctl logs`")

    async def paste(self, text: str) -> None:
        """Type text as a terminal pastes it: in one piece, bracketed if the program has asked."""
        await self._run(
            ("copy-mode", "-q", "-t", self._target),
            ("set-buffer", "-b", self._name, "--", text),
            ("paste-buffer", "-prd", "-b", self._name, "-t", self._target),
        )

    async def press(self, *keys: str) -> None:
        await self._run(
            ("copy-mode", "-q", "-t", self._target), ("send-keys", "-t", self._target, "--", *keys)
        )

    def reads_lines(self) -> bool:
        """Whether the kernel, not the program, is editing the input. It cuts long lines short."""
        with closing(self.open_tty()) as terminal:
            return bool(termios.tcgetattr(terminal)[tty.LFLAG] & termios.ICANON)

    async def attach(self, request: Attach) -> int:
        """Start a viewer on a pty of its own, and return that pty's master."""
        if not re.fullmatch(r"[\w.+-]{1,64}", request.term, re.ASCII):
            raise Invalid("bad_term", f"{request.term!r} is no terminal's name", "check TERM")
        (viewers,) = await self._run(("list-clients", "-t", self._target, "-F", "."))
        if len(viewers) >= MAX_VIEWERS:
            cause = f"the session already has {MAX_VIEWERS} viewers"
            raise TooMany("too_many_viewers", cause, "detach one of them")
        flags = ("-f", "read-only,ignore-size") if request.watch else ()
        master, slave = pty.openpty()
        try:
            with closing(slave):
                termios.tcsetwinsize(slave, (request.rows, request.columns))
                arguments = ("attach-session", "-E", *flags, "-t", self._target)
                await self._server.start_client(arguments, slave, term=_known(request.term))
        except BaseException:
            os.close(master)
            raise
        return master

    async def detach_viewers(self) -> None:
        await self._run(("detach-client", "-s", self._target))

    async def lost(self) -> None:
        """Returns when a tmux server says that it has no such pane, and not on mere silence."""
        while True:
            try:
                connection = await self._server.connection()
                if await Pane.find(self._server, self._name) is None:
                    return
                await connection.closed.wait()
            except AgentdError:
                await anyio.sleep(_RECONNECT_AFTER)

    async def close(self) -> str:
        """Remove the pane of a program that has ended, and return its last words."""
        self._closed = True
        connection = await self._server.connection()
        connection.forget(self._id)
        try:
            await self.screen()  # proves that the tty is still this pane's
            with suppress(OSError, termios.error):
                await self._drain()
            return await self.history()
        finally:
            with suppress(Refused, TimedOut):
                await connection.commands(
                    ("run-shell", "-b", "-t", self._target, "kill #{pane_pid} 2>/dev/null; true"),
                    ("kill-window", "-t", self._target),
                )

    async def _drain(self) -> None:
        # tmux answers a status query only after it has drawn all that was written before it.
        with closing(self.open_tty()) as terminal, anyio.move_on_after(1):
            tty.setraw(terminal, termios.TCSANOW)
            termios.tcflush(terminal, termios.TCIFLUSH)
            await waiting.write(terminal, b"\x18\x1b[5n")
            while (answer := await waiting.read(terminal)) and b"\x1b[0n" not in answer:
                pass

    def open_tty(self) -> int:
        """Open the pane's pty. The server has only its person's rights, so its word is checked."""
        if not re.fullmatch(r"/dev/pts/\d+", self._tty):
            raise OSError(errno.ENOTTY, "tmux named something that is no pty", self._tty)
        terminal = os.open(self._tty, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        if os.fstat(terminal).st_uid != self._server.user.uid:
            os.close(terminal)
            raise OSError(errno.EPERM, "tmux named somebody else's pty", self._tty)
        return terminal


def _known(term: str) -> str:
    """A viewer's terminal may be one of which this host has never heard."""
    folders = ("/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo")
    found = any(os.path.exists(f"{folder}/{term[0]}/{term}") for folder in folders)
    return term if found and term != "dumb" else "xterm-256color"
