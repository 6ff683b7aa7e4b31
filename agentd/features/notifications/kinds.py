"""Which of the daemon's events become notifications, and what each one says.

A kind is a member of `NotificationKind` and a case in `Kinds.of`. All that goes out is a number,
or a name that agentd has checked. Nothing that a session wrote does.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agentd.people.slots import People
from agentd.protocol.daemon import Event
from agentd.protocol.jobs import JobState
from agentd.protocol.notifications import NotificationKind
from agentd.protocol.sessions import State
from agentd.sessions.links import CONVERSATION
from agentd.sessions.records import Record
from agentd.sessions.registry import Sessions
from agentd.settings import Config

_BUDGET_DETAILS = ("scope", "name", "period", "unit", "used", "limit")


@dataclass(frozen=True)
class Notification:
    """Stored as JSON, so a field that is added later needs a default."""

    type: str
    at: float
    text: str
    people: tuple[int, ...]
    """The uids of those whom it concerns."""
    details: dict[str, Any]
    url: str | None = None
    """The console's page for it."""
    id: str = field(default_factory=lambda: os.urandom(16).hex())

    @property
    def waiting(self) -> str | None:
        """The session whose wait it tells of."""
        return self.details["session"] if self.type == NotificationKind.WAITING else None


@dataclass(frozen=True)
class Kinds:
    config: Config
    people: People
    sessions: Sessions

    def of(self, event: Event) -> Notification | None:
        match event.type:
            case "session.state" if event.session and event.data["state"] == State.WAITING:
                return self._waiting(event, self.sessions.live[event.session].record)
            case NotificationKind.BUDGET_WARNING | NotificationKind.BUDGET_SPENT:
                return self._budget(event)
            case "job.batch_ended":
                return self._batch(event)
            case NotificationKind.SCHEDULE_PROPOSED:
                return self._proposal(event)
            case "schedule.refused" | "schedule.skipped" if not event.data["again"]:
                return self._blocked(event, "has not run")
            case "schedule.paused" if event.data["by"] != event.person:
                return self._blocked(event, "has been paused")
            case "schedule.trigger_lapsed":
                return self._blocked(event, "has lost its trigger")
        return None

    def _waiting(self, event: Event, record: Record) -> Notification:
        conversation = None if record.request.terminal else CONVERSATION.get(record)
        return Notification(
            type=NotificationKind.WAITING,
            at=event.at,
            text=f"{record.person}'s {record.name} in {record.project} is waiting for an answer",
            people=(record.uid,),
            details={
                "session": record.id,
                "name": record.name,
                "person": record.person,
                "project": record.project,
                "agent": record.request.agent,
            },
            url=self._link(f"/chat/{conversation}" if conversation else f"/sessions/{record.id}"),
        )

    def _budget(self, event: Event) -> Notification:
        details = {name: event.data[name] for name in _BUDGET_DETAILS}
        return Notification(
            type=event.type,
            at=event.at,
            text=event.data["text"],
            people=self._uids(event.data["notify"]),
            details={"person": event.person, "project": event.project, **details},
            url=self._link("/usage"),
        )

    def _batch(self, event: Event) -> Notification | None:
        """One for a whole batch. None if its person has only cancelled what was left of it."""
        batch, name, states = (event.data[key] for key in ("batch", "name", "states"))
        if JobState.CANCELLED in states and JobState.FAILED not in states:
            return None
        tally = ", ".join(f"{states[state]} {state}" for state in JobState if state in states)
        has_failed = JobState.FAILED in states
        return Notification(
            type=NotificationKind.JOBS_FAILED if has_failed else NotificationKind.JOBS_SUCCEEDED,
            at=event.at,
            text=f"{event.person}'s jobs {name or batch} have ended: {tally}",
            people=self._uids([event.person or ""]),
            details={"person": event.person, "batch": batch, "name": name, "states": states},
            url=self._link(f"/jobs?batch={batch}"),
        )

    def _proposal(self, event: Event) -> Notification:
        """Without its name, which the agent chose."""
        schedule = event.data["schedule"]
        return Notification(
            type=NotificationKind.SCHEDULE_PROPOSED,
            at=event.at,
            text=f"an agent of {event.person}'s has proposed the schedule {schedule}",
            people=self._uids([event.person or ""]),
            details={"person": event.person, "schedule": schedule},
            url=self._link(f"/schedules/{schedule}"),
        )

    def _blocked(self, event: Event, what: str) -> Notification:
        schedule, name, code = (event.data[key] for key in ("schedule", "name", "code"))
        return Notification(
            type=NotificationKind.SCHEDULE_BLOCKED,
            at=event.at,
            text=f"{event.person}'s schedule {name} {what} ({code})",
            people=self._uids([event.person or ""]),
            details={"person": event.person, "schedule": schedule, "name": name, "code": code},
            url=self._link(f"/schedules/{schedule}"),
        )

    def _uids(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(person.uid for person in map(self.people.find, sorted(set(names))) if person)

    def _link(self, path: str) -> str | None:
        console = self.config.settings.console_url
        return console and console.removesuffix("/") + path
