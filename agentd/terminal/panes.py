"""A session's pane. tmux only keeps the screen: the launcher starts the program.

The program has a pty of its own, which the relay joins to the pane's. The pane's own process is a
`sleep`, so the screen outlasts the program, and neither the program's arguments nor its environment
ever pass through tmux. In a pane that agentd 0.1 made there is no relay, and only one pty.
"""

import errno
import os
import pty
import re
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import anyio

from agentd.errors import AgentdError, Conflict, Invalid, TimedOut, TooMany, Unavailable
from agentd.kernel import waiting
from agentd.kernel.beneath import closing
from agentd.protocol.terminal import Attach, Screen
from agentd.terminal.connection import Refused
from agentd.terminal.relay.viewer import Options
from agentd.terminal.server import HUB, PROGRAM_TTY, TmuxServer

MAX_VIEWERS = 16

_IDENTITY = f"#{{pane_id}} #{{pane_tty}} #{{{PROGRAM_TTY}}}"
_GEOMETRY = "#{pane_width} #{pane_height} #{cursor_x} #{cursor_y} #{pane_title}"
_LOOK_AGAIN_AFTER = 0.03
_RECONNECT_AFTER = 5.0
_IUTF8 = 0o40000


class Pane:
    def __init__(self, server: TmuxServer, name: str, identity: str) -> None:
        self._server = server
        self._name = name
        self._id, self._pane_tty, self._program_tty = identity.split(" ")
        self._closed = False
        self.typing = anyio.Lock()
        """Held by whoever is in the middle of a message."""

    @classmethod
    async def create(
        cls,
        server: TmuxServer,
        name: str,
        columns: int,
        rows: int,
        *,
        viewer_expected: bool,
    ) -> "Pane":
        connection = await server.connection()
        with _pty(columns, rows) as (master, slave):
            os.fchown(slave, server.user.uid, -1)
            attributes = termios.tcgetattr(slave)
            attributes[tty.IFLAG] |= _IUTF8
            termios.tcsetattr(slave, termios.TCSANOW, attributes)
            size, target = ("-x", str(columns), "-y", str(rows)), f"={name}:"
            *_, (identity,) = await connection.commands(
                ("new-session", "-d", "-s", name, *size, "sleep", "infinity"),
                ("set-option", "-w", "-t", target, PROGRAM_TTY, os.ttyname(slave)),
                ("link-window", "-d", "-s", target, "-t", f"={HUB}:"),
                ("list-panes", "-t", target, "-F", _IDENTITY),
            )
            pane = cls(server, name, identity)
            with closing(pane._open(pane._pane_tty)) as pane_tty:
                tty.setraw(pane_tty, termios.TCSANOW)
                await server.relay.open(name, (master, pane_tty, slave), viewer_expected)
        return pane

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

    async def history(self, most: int | None = None) -> str:
        """The scrollback, or that many lines of it, and the screen, with wrapped lines joined."""
        start = f"-{most or ''}"
        (lines,) = await self._run(("capture-pane", "-pJ", "-S", start, "-t", self._target))
        text = "\n".join(line.rstrip() for line in lines).rstrip("\n")
        return text and f"{text}\n"

    async def next_output(self) -> anyio.Event:
        return (await self._server.connection()).next_output(self._id)

    async def until(self, wanted: Callable[[Screen], bool]) -> Screen:
        """Wait for a screen that is wanted. It is looked at again only after it has changed."""
        while not self._closed:
            changed = await self.next_output()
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

    async def attach(self, request: Attach, started: Callable[[int], None] | None = None) -> int:
        """Start a viewer on a pty of its own, and return that pty's master.

        `started` is lent the pidfd of a process whose end detaches the viewer.
        """
        if not re.fullmatch(r"[\w.+-]{1,64}", request.term, re.ASCII):
            raise Invalid("bad_term", f"{request.term!r} is no terminal's name", "check TERM")
        (viewers,) = await self._run(("list-clients", "-t", self._target, "-F", "."))
        if len(viewers) >= MAX_VIEWERS:
            cause = f"the session already has {MAX_VIEWERS} viewers"
            raise TooMany("too_many_viewers", cause, "detach one of them")
        flags = ("-f", "read-only,ignore-size") if request.watch else ()
        arguments = ("attach-session", "-E", *flags, "-t", self._target)
        with _pty(request.columns, request.rows) as (client, slave):
            tty.setraw(slave, termios.TCSANOW)
            term = _known(request.term)
            with closing(await self._server.start_client(arguments, slave, term=term)) as pidfd:
                if started:
                    started(pidfd)
            if not self._program_tty:
                return os.dup(client)
            settings = self._server.config.settings.terminal
            options = Options(request.watch, settings.clipboard, settings.detach_key)
            with _pty(request.columns, request.rows) as (master, viewer):
                tty.setraw(viewer, termios.TCSANOW)
                await self._server.relay.attach(self._name, (viewer, client), options)
                return os.dup(master)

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
        """Remove the pane of a program that has ended, and return its final output."""
        self._closed = True
        connection = await self._server.connection()
        connection.forget(self._id)
        try:
            await self.screen()  # proves that the tty is still this pane's
            with suppress(OSError, termios.error):
                await self._drain()
            return await self.history()
        finally:
            with suppress(Unavailable, TimedOut):
                if not self._program_tty:  # the program took its `sleep`'s terminal
                    kill = "kill #{pane_pid} 2>/dev/null; true"
                    await connection.command("run-shell", "-b", "-t", self._target, kill)
                await self._server.end_session(self._name)

    async def _drain(self) -> None:
        # tmux answers a status query only after it has drawn all that was written before it.
        with closing(self.open_tty()) as terminal, anyio.move_on_after(1):
            tty.setraw(terminal, termios.TCSANOW)
            termios.tcflush(terminal, termios.TCIFLUSH)
            await waiting.write(terminal, b"\x18\x1b[5n")
            while (answer := await waiting.read(terminal)) and b"\x1b[0n" not in answer:
                pass

    def open_tty(self) -> int:
        """Open the program's pty."""
        return self._open(self._program_tty or self._pane_tty)

    def _open(self, path: str) -> int:
        """The server has only its person's rights, so a path that it names is checked."""
        if not re.fullmatch(r"/dev/pts/\d+", path):
            raise OSError(errno.ENOTTY, "tmux named something that is no pty", path)
        terminal = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        if os.fstat(terminal).st_uid != self._server.user.uid:
            os.close(terminal)
            raise OSError(errno.EPERM, "tmux named somebody else's pty", path)
        return terminal


@contextmanager
def _pty(columns: int, rows: int) -> Iterator[tuple[int, int]]:
    master, slave = pty.openpty()
    with closing(master), closing(slave):
        termios.tcsetwinsize(slave, (rows, columns))
        yield master, slave


def _known(term: str) -> str:
    """A viewer's terminal may be one of which this host has never heard."""
    folders = ("/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo")
    found = any(os.path.exists(f"{folder}/{term[0]}/{term}") for folder in folders)
    return term if found and term != "dumb" else "xterm-256color"
