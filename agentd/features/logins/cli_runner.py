"""Running a CLI for the sake of its login: to sign in, to refresh, or to show its usage."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from agentd.agents.credentials import login_of
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.command import AgentCommand
from agentd.kernel.folders import converge, remove_tree
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.protocol.sessions import StartSession
from agentd.sessions.records import Purpose, Records
from agentd.sessions.session import Session
from agentd.sessions.start import Participant, Start
from agentd.sessions.starter import Adjust, Started, Starter

_NOTE = "login errand"


@dataclass(frozen=True, eq=False)
class LoginRunner(Participant):
    purposes = frozenset({Purpose.INTERNAL})

    folder: Path
    """Holds the spare homes."""
    starter: Starter
    records: Records
    programs: Callable[[], AgentBinaries]
    launching: Callable[[], AgentCommand]
    _last_words: dict[str, str] = field(default_factory=dict)

    @asynccontextmanager
    async def spare_home(self, person: Person) -> AsyncIterator[Path]:
        """An empty home, in which no setting or hook of anybody's can get at a credential."""
        converge(self.folder, 0o700)
        home = converge(self.folder / os.urandom(8).hex(), 0o700, (person.uid, person.gid))
        try:
            yield home
        finally:
            # What cannot be removed now goes at the daemon's next start.
            with anyio.CancelScope(shield=True), suppress(OSError):
                await anyio.to_thread.run_sync(remove_tree, home)

    @asynccontextmanager
    async def running(
        self, caller: Caller, request: StartSession, home: Path, adjust: Adjust | None = None
    ) -> AsyncIterator[Started]:
        """The request's CLI, with its login hosts allowed. It is gone when the block is left."""

        async def before(start: Start) -> None:
            assert start.session
            start.session.record.notes[_NOTE] = True
            start.home = home
            start.hosts += (*start.profile.hosts, *login_of(start.profile).hosts)

        async def after(start: Start) -> None:
            if adjust:
                await adjust(start)
            await self.launching().launch(start, await self.programs().provide(start))

        start = self.starter.start
        started = await start(caller, request, Purpose.INTERNAL, before=before, after=after)
        self._last_words[started.session.id] = ""
        try:
            yield started
        finally:
            del self._last_words[started.session.id]
            started.session.kill()
            with anyio.move_on_after(10, shield=True):
                await started.session.ended()

    def last_words(self, session: Session) -> str:
        """What was on the terminal of an errand that has ended, while its block lasts."""
        return self._last_words[session.id]

    async def ended(self, session: Session) -> None:
        if session.id in self._last_words:
            self._last_words[session.id] = self.records.output(session.id)

    async def adopted(self, session: Session) -> None:
        if _NOTE in session.record.notes:  # whoever waited for it went with the last daemon
            session.kill()

    async def recovered(self, live: list[Session]) -> None:
        with anyio.move_on_after(10):
            for session in live:
                if _NOTE in session.record.notes:
                    await session.ended()
            remove_tree(self.folder)
