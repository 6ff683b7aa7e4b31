"""Runs a CLI in an internal session: to sign in, to refresh, or to show its usage."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from agentd.agents.credentials import login_of
from agentd.agents.setup import Setup
from agentd.agents.versions import require_login_file
from agentd.confine.plan import HOME
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.command import Opening, compose, limits_note
from agentd.features.network.egress import Egress
from agentd.kernel.folders import converge, remove_tree
from agentd.people.slots import Person
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.records import Note, Records
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.sessions.starter import Started, Starter

_NOTE = Note("login errand", bool)


@dataclass(frozen=True, eq=False)
class LoginRunner(SessionHooks, Service):
    folder: Path
    """Holds the spare homes."""
    starter: Starter
    records: Records
    binaries: AgentBinaries
    egress: Egress
    _last_output: dict[str, str] = field(default_factory=dict)

    @asynccontextmanager
    async def spare_home(self, person: Person) -> AsyncIterator[Path]:
        """An empty home, so that nobody's settings or hooks can read a credential."""
        converge(self.folder, 0o700)
        home = converge(self.folder / os.urandom(8).hex(), 0o700, (person.uid, person.gid))
        try:
            yield home
        finally:
            # The daemon's next start removes whatever is left.
            with anyio.CancelScope(shield=True), suppress(OSError):
                await anyio.to_thread.run_sync(remove_tree, home)

    async def launch(
        self,
        ctx: StartContext,
        spec: SandboxSpec,
        setup: Setup,
        home: Path,
        message: str | None = None,
    ) -> Started:
        """Launch an internal session's CLI, with its login hosts allowed. `running` must follow."""
        assert ctx.live
        _NOTE.set(ctx.live.session.record, True)
        binary = self.binaries.provide(ctx, spec, home)
        await self.egress.connect_internal(ctx, spec, hosts=login_of(ctx.profile).hosts)
        told = limits_note(ctx, spec)
        version = await self.binaries.version(ctx, binary, home)
        require_login_file(ctx.profile, version)
        command = compose(ctx, spec, setup, binary, Opening(message), told, version, home, HOME)
        return await self.starter.launch_internal(ctx, spec, command, home=home)

    @asynccontextmanager
    async def running(self, started: Started) -> AsyncIterator[None]:
        """The CLI is gone when the block is left."""
        self._last_output[started.session.id] = ""
        try:
            yield
        finally:
            del self._last_output[started.session.id]
            started.session.kill()
            with anyio.move_on_after(10, shield=True):
                await started.session.ended()

    def last_output(self, session: Session) -> str:
        """The last output of an ended session. Call it inside that session's `running` block."""
        return self._last_output[session.id]

    async def ended(self, session: Session) -> None:
        if session.id in self._last_output:
            self._last_output[session.id] = self.records.output(session.id)

    async def adopted(self, session: Session) -> None:
        if _NOTE.get(session.record):  # nothing waits for it since the restart
            session.kill()

    async def recovered(self, live: list[Session]) -> None:
        with anyio.move_on_after(10):
            for session in live:
                if _NOTE.get(session.record):
                    await session.ended()
            remove_tree(self.folder)
