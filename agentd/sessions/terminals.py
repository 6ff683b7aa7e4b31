"""Sessions' panes: making one, finding it again, and keeping its final output."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio

from agentd.errors import Conflict, Unavailable
from agentd.people.homes import Homes
from agentd.protocol.terminal import Screen
from agentd.sessions.audience import without_notice
from agentd.sessions.records import Note, Purpose, Records
from agentd.sessions.session import Session
from agentd.terminal.panes import Pane
from agentd.terminal.server import TmuxServer
from agentd.terminal.servers import TmuxServers

MAX_KEPT_LINES = 1000

_FIRST_SAVE = 1.0
_SAVE_EVERY = 30.0


@dataclass(frozen=True)
class ShellPane:
    """The process that a further pane of a session is for, once it has started."""

    pid: int = 0
    born: str = ""
    actor: str = ""
    """Who opened it."""
    on_pipes: bool = False
    """A command or a viewer with no pane, noted so that it ends with its caller's rights."""
    token: str | None = None
    """The id of the one that it was opened with."""


SHELLS = Note("shells", dict[str, ShellPane])
"""The panes of `agentctl shell`, by name."""


class Terminals:
    def __init__(
        self,
        servers: TmuxServers,
        homes: Homes,
        records: Records,
        masked: Callable[[Session, str], str],
    ) -> None:
        self._servers = servers
        self._homes = homes
        self._records = records
        self.masked = masked
        """Text from a session as it may be shown or kept: without the secrets that it has."""

    async def create(self, session: Session) -> Pane:
        request = session.record.request
        server, name = self._server(session), _tmux_name(session)
        session.pane = await Pane.create(
            server, name, request.columns, request.rows, viewer_expected=request.attaches
        )
        return session.pane

    async def find(self, session: Session) -> Pane | None:
        if session.pane is None:
            found = await Pane.find(self._server(session), _tmux_name(session))
            session.pane = session.pane or found
        return session.pane

    async def create_named(self, session: Session, name: str, columns: int, rows: int) -> Pane:
        return await Pane.create(self._server(session), name, columns, rows, viewer_expected=True)

    async def find_named(self, session: Session, name: str) -> Pane | None:
        return await Pane.find(self._server(session), name)

    async def all_screens(self, session: Session) -> list[Screen]:
        """The program's, if it has a terminal, and those of the session's shells."""
        screens = [await self.screen(session)] if session.record.request.terminal else []
        for name, shell in (SHELLS.get(session.record) or {}).items():
            if not shell.on_pipes and (pane := await self.find_named(session, name)):
                screens.append(await pane.screen())
        return screens

    async def pane(self, session: Session) -> Pane:
        """The pane of a live terminal session, or the reason why there is none."""
        name = session.record.name
        if not session.record.request.terminal:
            cause = f"{name} runs on its caller's pipes, and has no terminal"
            raise Conflict("no_terminal", cause, "start a terminal session with `agentctl run`")
        session.require_live()
        await session.launched.wait()
        if pane := await self.find(session):
            return pane
        raise Conflict("session_ended", f"the terminal of {name} is gone", "start a new session")

    async def screen(self, session: Session, *, colours: bool = False) -> Screen:
        shown = await (await self.pane(session)).screen(colours=colours)
        text, title = (self.masked(session, part) for part in (shown.text, shown.title))
        return replace(shown, text=text, title=title)

    async def log(self, session: Session) -> str:
        has_output = session.record.request.terminal or session.record.purpose is Purpose.ASK
        if has_output and session.pidfd is None:
            await session.ended()
            return self._records.output(session.id)
        return self.masked(session, await (await self.pane(session)).history())

    async def keep_log(self, session: Session) -> None:
        """Save the end of the output as it grows, since a reboot takes tmux down unannounced."""
        pause = _FIRST_SAVE
        with suppress(Conflict, Unavailable):  # the terminal has gone, and the session will
            while True:
                await anyio.sleep(pause)
                pane = await self.pane(session)
                changed = await pane.next_output()
                self._save(session, await pane.history(MAX_KEPT_LINES))
                await changed.wait()
                pause = min(2 * pause, _SAVE_EVERY)

    async def is_lost(self, session: Session) -> bool:
        """Whether a pane that this daemon knew has gone from under its session."""
        if session.pane is None:
            return False
        server, name = self._server(session), _tmux_name(session)
        try:
            return await Pane.find(server, name) is None
        except Unavailable:  # that was the dead server's connection; the next is a new one's
            return await Pane.find(server, name) is None

    async def close(self, session: Session) -> None:
        if session.record.request.terminal and (pane := await self.find(session)):
            output = await pane.close()
            if not session.failed_to_start:
                self._save(session, output)

    def _save(self, session: Session, output: str) -> None:
        self._records.save_output(session.id, self.masked(session, without_notice(output)))

    def _server(self, session: Session) -> TmuxServer:
        return self._servers.of(session.user, self._homes.socket_folder(session.user))


def _tmux_name(session: Session) -> str:
    """Never the person's name for it: tmux reads meaning into dots, colons and prefixes."""
    return f"s{session.id}"
