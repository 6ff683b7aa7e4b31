"""Ending what depends on a person, a project or a token that is gone."""

import sqlite3
from dataclasses import dataclass

import structlog

from agentd.errors import AgentdError
from agentd.features.schedules.history import History
from agentd.features.schedules.store import Authority, Schedule, ScheduleStore
from agentd.features.schedules.submitter import Submitter
from agentd.people.callers import Caller
from agentd.protocol.daemon import Event
from agentd.protocol.schedules import ScheduleState
from agentd.sessions.hooks import Service

log = structlog.get_logger()


@dataclass(frozen=True)
class Lapses(Service):
    """For a schedule this only shows it early, as each run is checked by itself."""

    store: ScheduleStore
    submitter: Submitter
    history: History

    async def open(self) -> None:
        self.sweep()

    def notice(self, event: Event) -> None:
        if event.type in ("person.removed", "project.removed"):
            self.sweep()

    def sweep(self) -> None:
        try:
            for schedule in self.store.of(None):
                self._review(schedule)
        except sqlite3.OperationalError as error:
            log.warning("schedules were not reviewed", cause=str(error))

    def _review(self, schedule: Schedule) -> None:
        if not self.submitter.people.by_uid(schedule.uid):
            self.store.remove(schedule)
            return self.history.publish("schedule.removed", schedule)
        trigger = self.store.trigger(schedule)
        if trigger and (code := self._why_lapsed(schedule, trigger.authority)):
            self.store.remove_trigger(schedule)
            self.history.publish("schedule.trigger_lapsed", schedule, code=code)
        if schedule.state is ScheduleState.ACTIVE:
            try:
                self.submitter.require_lasting(schedule, schedule.authority)
            except AgentdError as error:
                note = f"{error.cause}; {error.remedy}"
                self.history.paused(schedule, note, code=error.code, by=None)

    def _why_lapsed(self, schedule: Schedule, of_trigger: Authority) -> str | None:
        """Whoever made a secret still knows it, so it ends with the right that they did that by."""
        if self.submitter.has_lapsed(of_trigger):
            return "token_ended"
        if of_trigger.actor in (schedule.person, "root"):
            return None
        maker = self.submitter.people.find(of_trigger.actor)
        return None if maker and (maker.login_uid == 0 or Caller.of(maker).admin) else "not_admin"
