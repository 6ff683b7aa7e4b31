"""The timer that keeps the managed copies current."""

import os
import time
from dataclasses import dataclass

import anyio
import structlog

from agentd.agents import adapters
from agentd.agents.profile import Profile
from agentd.errors import AgentdError
from agentd.features.agents.install import AgentInstaller
from agentd.people.callers import Caller
from agentd.sessions.hooks import Service
from agentd.sessions.session import Session
from agentd.settings import Config

log = structlog.get_logger()

_LOOK_EVERY = 600.0
"""At most, so that a new copy, a reload and a suspended host are noticed."""


@dataclass(frozen=True)
class AgentUpdates(Service):
    config: Config
    installer: AgentInstaller

    async def recovered(self, live: list[Session]) -> None:
        self.installer.tasks.start_soon(self._run)

    async def _run(self) -> None:
        while True:
            every = self.config.settings.agents.update_every
            await anyio.sleep(min(every or _LOOK_EVERY, _LOOK_EVERY))
            for profile in self.installer.catalog.all():
                # The adapter first, since a new CLI may need a new one.
                for part in filter(None, (adapters.of(profile), profile)):
                    try:
                        await self._update_if_due(profile, part)
                    except (AgentdError, OSError, ValueError) as error:
                        log.warning("an agent was not updated", agent=part.name, cause=str(error))

    async def _update_if_due(self, profile: Profile, part: Profile) -> None:
        copies, every = self.installer.copies, self.config.settings.agents.update_every
        name = part.name
        if every and copies.current(name) and time.time() - copies.looked_at(name) >= every:
            # With the daemon's own npm: whoever installed the copy may be no administrator now.
            caller = Caller(None, admin=True, login_uid=os.geteuid(), actor="agentd")
            await self.installer.update(
                caller, profile, part, tuple(filter(os.path.isabs, os.get_exec_path()))
            )
