"""Keeping what becomes of schedules, and telling their people."""

from dataclasses import dataclass
from typing import Any

from agentd.errors import AgentdError
from agentd.features.schedules.store import Schedule, ScheduleStore
from agentd.protocol.jobs import Fault
from agentd.protocol.schedules import RunInfo, RunOrigin, RunOutcome
from agentd.sessions.events import Events


@dataclass(frozen=True)
class History:
    store: ScheduleStore
    events: Events

    def submitted(self, schedule: Schedule, at: float, origin: RunOrigin, batch: str) -> RunInfo:
        run = RunInfo(at, origin, RunOutcome.SUBMITTED, batch, None, None)
        self.store.add_run(schedule, run)
        self.publish("schedule.submitted", schedule, origin=origin.value, batch=batch)
        return run

    def skipped(self, schedule: Schedule, at: float, fault: Fault) -> None:
        self._not_run(schedule, RunInfo(at, RunOrigin.CRON, RunOutcome.SKIPPED, None, None, fault))

    def refused(self, schedule: Schedule, at: float, origin: RunOrigin, error: AgentdError) -> None:
        fault = Fault(error.code, error.cause, error.remedy)
        self._not_run(schedule, RunInfo(at, origin, RunOutcome.REFUSED, None, None, fault))

    def paused(self, schedule: Schedule, note: str, *, code: str, by: str | None) -> None:
        with self.store.database:
            self.store.pause(schedule, note)
            self.publish("schedule.paused", schedule, code=code, by=by)

    def publish(self, type: str, schedule: Schedule, **data: Any) -> None:
        data |= {"schedule": schedule.id, "name": schedule.name}
        self.events.publish(type, person=schedule.person, slot=schedule.uid, **data)

    def _not_run(self, schedule: Schedule, run: RunInfo) -> None:
        assert run.fault
        code = run.fault.code
        again = any(last.fault and last.fault.code == code for last in self.store.runs(schedule, 1))
        self.store.add_run(schedule, run)
        self.publish(f"schedule.{run.outcome}", schedule, code=code, again=again)
