"""Schedules, their latest runs, their triggers, and the deliveries that those have taken."""

import json
import sqlite3
from dataclasses import dataclass, field, replace
from typing import Any

from agentd.features.schedules.timetable import Timetable
from agentd.people.callers import Caller
from agentd.protocol import wire
from agentd.protocol.jobs import SubmitJobs
from agentd.protocol.schedules import Overlap, RunInfo, RunOrigin, ScheduleState
from agentd.store.database import Database

MAX_RUNS = 100

_SELECT = """
    SELECT id, uid, people.name AS person, schedules.name, authority, projects, repos, cron,
        timezone, overlap, catch_up, state, note, summary, schedules.created_at, due, last_batch
    FROM schedules JOIN people USING (uid)
"""


@dataclass(frozen=True)
class Authority:
    """Who has allowed runs, and how they had called. The runs get no more than that call had."""

    actor: str
    token: str | None = None
    projects: tuple[int, ...] | None = None
    """The ids that the token was limited to, if it was."""
    ends_with_token: bool = False

    @classmethod
    def of(cls, caller: Caller) -> "Authority":
        return cls(caller.actor, caller.token_id, caller.projects, bool(caller.needed_token))

    def within(self, other: "Authority") -> "Authority":
        """With no more than the other has. It still ends with its own token alone."""
        if other.token is None:
            return self
        projects = other.projects if self.projects is None else self.projects
        return replace(self, token=self.token or other.token, projects=projects)

    @property
    def needed_token(self) -> str | None:
        return self.token if self.ends_with_token else None


@dataclass(frozen=True)
class Schedule:
    id: str
    uid: int
    person: str
    name: str
    authority: Authority
    projects: tuple[int, ...]
    """Some may have been removed. An id is never used again."""
    repos: tuple[str, ...]
    timetable: Timetable
    overlap: Overlap
    catch_up: bool
    state: ScheduleState
    note: str | None
    summary: str
    created_at: float
    due: float | None = None
    last_batch: str | None = None


@dataclass(frozen=True)
class Trigger:
    secret: str = field(repr=False)
    writable: bool
    authority: Authority
    undated: int = 0
    """How many of its deliveries are remembered for good."""


class ScheduleStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    def add(self, schedule: Schedule, jobs: SubmitJobs) -> None:
        """It has no time until it is `plan`ned."""
        row = vars(schedule) | vars(schedule.timetable) | {"jobs": jobs}
        row |= {name: _json(row[name]) for name in ("authority", "projects", "repos", "jobs")}
        del row["person"], row["timetable"]
        with self.database:
            insert = f"INSERT INTO schedules ({', '.join(row)}) VALUES (:{', :'.join(row)})"
            self.database.execute(insert, row)

    def get(self, its_id: str) -> Schedule | None:
        return next(iter(self._select("id = ?", its_id)), None)

    def named(self, uid: int | None, name: str) -> Schedule | None:
        return next(iter(self._select("uid = ? AND schedules.name = ?", uid, name)), None)

    def of(self, uid: int | None) -> list[Schedule]:
        """One person's, or everybody's."""
        order = "ORDER BY person, schedules.name"
        return (
            self._select(f"TRUE {order}") if uid is None else self._select(f"uid = ? {order}", uid)
        )

    def jobs(self, schedule: Schedule) -> SubmitJobs:
        query = "SELECT jobs FROM schedules WHERE id = ?"
        (jobs,) = self.database.execute(query, (schedule.id,)).fetchone()
        return wire.decode(SubmitJobs, json.loads(jobs))

    def due_by(self, moment: float) -> list[Schedule]:
        return self._select("due <= ? ORDER BY due", moment)

    def planned_after(self, moment: float) -> list[Schedule]:
        return self._select("planned_at > ?", moment)

    def next_due(self, after: float) -> float | None:
        query = "SELECT min(due) FROM schedules WHERE due > ?"
        due: float | None = self.database.execute(query, (after,)).fetchone()[0]
        return due

    def plan(self, schedule: Schedule, after: float) -> None:
        """Its next time is the first after that moment, unless it has been paused meanwhile."""
        statement = "UPDATE schedules SET due = ?, planned_at = ? WHERE id = ? AND state = 'active'"
        self._write(statement, schedule.timetable.next_after(after), after, schedule.id)

    def activate(self, schedule: Schedule, authority: Authority, now: float) -> None:
        statement = "UPDATE schedules SET state = 'active', note = NULL, authority = ? WHERE id = ?"
        with self.database:
            self._write(statement, _json(authority), schedule.id)
            self.plan(schedule, now)

    def pause(self, schedule: Schedule, note: str) -> None:
        changes = "state = 'paused', note = ?, due = NULL, planned_at = NULL"
        self._write(f"UPDATE schedules SET {changes} WHERE id = ?", note, schedule.id)

    def remove(self, schedule: Schedule) -> None:
        self._write("DELETE FROM schedules WHERE id = ?", schedule.id)

    def add_run(self, schedule: Schedule, run: RunInfo) -> None:
        """Nothing happens if the schedule has been removed meanwhile."""
        insert = "INSERT INTO schedule_runs SELECT NULL, id, ? FROM schedules WHERE id = ?"
        trim = """DELETE FROM schedule_runs WHERE number IN (
            SELECT number FROM schedule_runs WHERE schedule = ?
            ORDER BY number DESC LIMIT -1 OFFSET ?)"""
        with self.database:
            self._write(insert, _json(run), schedule.id)
            self._write(trim, schedule.id, MAX_RUNS)
            if run.batch and run.origin is not RunOrigin.TRIGGER:
                statement = "UPDATE schedules SET last_batch = ? WHERE id = ?"
                self._write(statement, run.batch, schedule.id)

    def runs(self, schedule: Schedule, most: int = MAX_RUNS) -> list[RunInfo]:
        """The latest first."""
        query = "SELECT run FROM schedule_runs WHERE schedule = ? ORDER BY number DESC LIMIT ?"
        rows = self.database.execute(query, (schedule.id, most))
        return [wire.decode(RunInfo, json.loads(run)) for (run,) in rows]

    def trigger(self, schedule: Schedule) -> Trigger | None:
        query = "SELECT secret, writable, authority, undated FROM triggers WHERE schedule = ?"
        for secret, writable, authority, undated in self.database.execute(query, (schedule.id,)):
            return Trigger(secret, bool(writable), _authority(authority), undated)
        return None

    def set_trigger(self, schedule: Schedule, trigger: Trigger) -> None:
        values = schedule.id, trigger.secret, trigger.writable, _json(trigger.authority)
        with self.database:
            self.remove_trigger(schedule)
            self._write("INSERT INTO triggers VALUES (?, ?, ?, ?, 0)", *values)

    def remove_trigger(self, schedule: Schedule) -> None:
        self._write("DELETE FROM triggers WHERE schedule = ?", schedule.id)

    def has_delivery(self, schedule: Schedule, digest: bytes) -> bool:
        query = "SELECT 1 FROM trigger_deliveries WHERE schedule = ? AND digest = ?"
        return bool(self.database.execute(query, (schedule.id, digest)).fetchone())

    def add_delivery(
        self, schedule: Schedule, digest: bytes, expires_at: float | None, now: float
    ) -> None:
        insert = "INSERT INTO trigger_deliveries SELECT schedule, ?, ? FROM triggers"
        with self.database:
            self._write("DELETE FROM trigger_deliveries WHERE expires_at < ?", now)
            self._write(f"{insert} WHERE schedule = ?", digest, expires_at, schedule.id)
            if expires_at is None:
                count = "UPDATE triggers SET undated = undated + 1 WHERE schedule = ?"
                self._write(count, schedule.id)

    def _write(self, statement: str, *values: object) -> None:
        with self.database:
            self.database.execute(statement, values)

    def _select(self, condition: str, *values: object) -> list[Schedule]:
        rows = self.database.execute(f"{_SELECT} WHERE {condition}", values)
        return [_schedule(row) for row in rows]


def _json(value: object) -> str:
    return json.dumps(wire.encode(value))


def _authority(text: str) -> Authority:
    return wire.decode(Authority, json.loads(text))


def _schedule(row: sqlite3.Row) -> Schedule:
    fields: dict[str, Any] = dict(row)
    fields |= {name: tuple(json.loads(row[name])) for name in ("projects", "repos")}
    fields["authority"] = _authority(row["authority"])
    fields["timetable"] = Timetable(fields.pop("cron"), fields.pop("timezone"))
    fields["overlap"], fields["state"] = Overlap(row["overlap"]), ScheduleState(row["state"])
    fields["catch_up"] = bool(row["catch_up"])
    return Schedule(**fields)
