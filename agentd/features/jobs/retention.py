"""Forgetting the jobs that ended more than `jobs.keep` ago."""

import sqlite3
import time
from dataclasses import dataclass

import anyio
import anyio.abc
import anyio.lowlevel
import structlog

from agentd.features.jobs.service import Jobs
from agentd.people.slots import People
from agentd.sessions.hooks import Service
from agentd.sessions.session import Session
from agentd.settings import Config

_MAX_INTERVAL = 3600.0
_AT_ONCE = 100

log = structlog.get_logger()


@dataclass(frozen=True)
class JobRetention(Service):
    config: Config
    people: People
    jobs: Jobs
    tasks: anyio.abc.TaskGroup

    async def recovered(self, live: list[Session]) -> None:
        self.tasks.start_soon(self._run)

    async def _run(self) -> None:
        while True:
            keep = self.config.settings.jobs.keep
            try:
                await self._forget_before(time.time() - keep)
            except (OSError, sqlite3.OperationalError) as error:
                log.warning("old jobs were kept", cause=str(error))
            await anyio.sleep(min(max(keep / 4, 1), _MAX_INTERVAL))

    async def _forget_before(self, moment: float) -> None:
        away, last = self.people.away_since(moment), 0
        while old := self.jobs.store.ended_before(moment, last, _AT_ONCE):
            self.jobs.forget([j for j in old if j.uid not in away and not self.jobs.why_kept(j)])
            last = old[-1].number
            await anyio.lowlevel.checkpoint()
