"""Who spent what: the sums that one caller may see."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from agentd.errors import TooLarge
from agentd.features.network.gateway import GatewayService
from agentd.features.usage.payers import Payers
from agentd.gateway.usage_store import by_day
from agentd.gateway.usage_sums import Selection, sums
from agentd.people.callers import Caller
from agentd.projects.registry import Projects
from agentd.protocol.usage import Grouping, Usage
from agentd.sessions.registry import Sessions

MAX_ROWS = 50_000


@dataclass(frozen=True)
class UsageReports:
    database: Path
    payers: Payers
    projects: Projects
    sessions: Sessions
    gateway: GatewayService
    _threads: dict[int | None, anyio.CapacityLimiter] = field(
        default_factory=lambda: defaultdict(lambda: anyio.CapacityLimiter(1))
    )
    """One for each person, so that a long question delays nobody else."""

    async def sums(
        self, caller: Caller, by: Collection[Grouping], selection: Selection
    ) -> list[Usage]:
        await self.gateway.client.settle()
        question = by, self._visible(caller, selection), self._running()
        rows = await anyio.to_thread.run_sync(
            self._read, *question, limiter=self._threads[caller.uid]
        )
        if len(rows) > MAX_ROWS:
            cause = f"the answer has more than {MAX_ROWS} rows"
            raise TooLarge("too_many_rows", cause, "ask for fewer days, or sum by less")
        return rows

    def _visible(self, caller: Caller, selection: Selection) -> Selection:
        """One's own sessions, and those that one's projects and accounts may pay for."""
        selection = replace(selection, only_in=caller.projects)
        if caller.admin:
            return selection
        uid = caller.require_person().uid
        projects = (each.id for each in self.projects.all() if each.owner == uid)
        accounts = (each.id for each in self.payers.accounts.all() if uid in each.members.managers)
        return replace(selection, uid=uid, projects=tuple(projects), accounts=tuple(accounts))

    def _running(self) -> list[Mapping[str, object]]:
        """A session's time is stored when it ends. A worktree's set-up runs in its parent's."""
        now = time.time()
        return [
            vars(self.payers.of(session.record)) | {"day": day, "seconds": seconds}
            for session in self.sessions.listed()
            if session.pidfd is not None and not session.parent
            for day, seconds in by_day(session.record.started_at, now)
        ]

    def _read(
        self,
        by: Collection[Grouping],
        selection: Selection,
        running: Sequence[Mapping[str, object]],
    ) -> list[Usage]:
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as database:
            return sums(database, by, selection, running, MAX_ROWS + 1)
