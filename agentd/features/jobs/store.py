"""The jobs that were submitted on this host. No query's cost grows with the length of the queue."""

import json
import math
import os
import sqlite3
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agentd.people.callers import Caller
from agentd.protocol import wire
from agentd.protocol.jobs import AttemptResult, Fault, JobSpec, JobState, SubmitJobs
from agentd.store.database import Database

_SELECT = """
    SELECT number, jobs.id, batch, jobs.uid, people.name AS person, actor, token, project_id,
        project, repo, state, due, attempts, failures, host, submitted_at, started_at, ended_at,
        job_batches.name AS label, summary, fault, results, is_limited, needed_token, waiting
    FROM jobs CROSS JOIN job_batches ON job_batches.id = batch CROSS JOIN people USING (uid)
"""
_IS_RELEASED = "state = 'queued' AND due IS NOT NULL"
_TOTALS_OF_BATCH = """(
    SELECT uid, project_id, state, 1 AS jobs, size
    FROM jobs INDEXED BY jobs_by_batch WHERE batch = :batch
)"""
_TOTALS_ELSEWHERE = """(SELECT uid, state, 1 AS jobs, size FROM jobs
    WHERE project = :name AND project_id IS NULL AND batch = coalesce(:batch, batch))"""
_ROW_SIZE = 512
_NEED_SIZE = 128

HOST_LOST = "host_lost"
"""The code of a fault that is the host's, and so uses up none of the job's retries."""


class Target(NamedTuple):
    """Where a job works."""

    project_id: int | None = None
    project: str | None = None
    repo: str | None = None


@dataclass(frozen=True)
class Job:
    number: int
    """In the order of submission."""
    id: str
    batch: str
    uid: int
    person: str
    actor: str
    token: str | None
    needed_token: str | None
    is_limited: bool
    waiting: float
    """What it counts for against the limit on waiting for other jobs."""
    target: Target
    state: JobState
    due: float | None
    """When it may start. None until it is released to the engine."""
    attempts: int
    failures: int
    host: str | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    label: str | None
    summary: str
    fault: Fault | None
    results: tuple[AttemptResult, ...]

    # The rest makes it a `rights.Work`, which a project's owner may see and stop, and not read.
    owner_reads_since = None
    channel = False

    @property
    def name(self) -> str:
        return f"job {self.id}"

    @property
    def project(self) -> str:
        return self.target.project or ""

    @property
    def project_id(self) -> int | None:
        return self.target.project_id


class Total(NamedTuple):
    jobs: int
    size: int


class Selection(NamedTuple):
    """The jobs that a list or a count is of. None stands for any."""

    uid: int | None = None
    projects: Collection[int] | None = None
    batch: str | None = None
    elsewhere: str | None = None
    """The name of a project that only other hosts have."""


class JobStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    def add(
        self,
        caller: Caller,
        request: SubmitJobs,
        summary: str,
        targets: Sequence[Target],
        needs: Sequence[Job],
    ) -> str:
        """Returns the batch's id."""
        batch, spec = _new_id(), json.dumps(wire.encode(request.job))
        size = _ROW_SIZE + math.ceil((len(spec) + _NEED_SIZE * len(needs)) / len(targets))
        waiting = 1 + len(needs) / len(targets) if needs else 0
        whose = caller.uid, caller.actor, caller.projects is not None
        rest = caller.token_id, caller.needed_token, waiting, size
        names = request.key, request.job.session.name, summary
        with self.database as database:
            database.execute(
                "INSERT INTO job_batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (batch, *whose, *names, request.parallel, request.after_any, time.time(), spec),
            )
            database.executemany(
                "INSERT INTO jobs (id, batch, uid, project_id, project, repo,"
                " token, needed_token, waiting, size) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(_new_id(), batch, caller.uid, *target, *rest) for target in targets],
            )
            database.executemany(
                "INSERT INTO job_needs VALUES (?, ?)", [(batch, job.id) for job in needs]
            )
        return batch

    def get(self, job_id: str) -> Job | None:
        return next(iter(self._select("jobs.id = ?", job_id)), None)

    def of_batch(self, batch: str) -> list[Job]:
        return self._select("batch = ? ORDER BY number", batch)

    def with_key(self, uid: int, key: str | None) -> str | None:
        query = "SELECT id FROM job_batches WHERE uid = ? AND key = ?"
        return next((batch for (batch,) in self.database.execute(query, (uid, key))), None)

    def spec(self, job: Job) -> JobSpec:
        query = "SELECT spec FROM job_batches WHERE id = ?"
        (spec,) = self.database.execute(query, (job.batch,)).fetchone()
        return wire.decode(JobSpec, json.loads(spec))

    def page(
        self, selection: Selection, states: Collection[JobState], before: int | None, most: int
    ) -> list[Job]:
        """The latest first. Each state's and project's jobs are read in order from an index."""
        uid, projects, batch, elsewhere = selection
        table = "jobs" if batch is None else "jobs INDEXED BY jobs_by_batch"
        found: list[int] = []
        for state in states:
            for project in [None] if projects is None else projects:
                given = {"uid": uid, "project_id": project, "state": state, "batch": batch}
                equal: dict[str, object] = {
                    name: value for name, value in given.items() if value is not None
                }
                if elsewhere:
                    equal |= {"project_id": None, "project": elsewhere}
                condition = " AND ".join(f"{name} IS ?" for name in equal)
                query = f"SELECT number FROM {table} WHERE {condition} AND number < ?"
                values = *equal.values(), before or 2**62, most
                rows = self.database.execute(f"{query} ORDER BY number DESC LIMIT ?", values)
                found += (number for (number,) in rows)
        latest = json.dumps(sorted(found)[-most:])
        condition = "number IN (SELECT value FROM json_each(?)) ORDER BY number DESC"
        return self._select(condition, latest)

    def totals(self, selection: Selection) -> dict[JobState, Total]:
        uid, projects, batch, elsewhere = selection
        values = {"uid": uid, "projects": json.dumps(list(projects or ())), "batch": batch}
        table = "job_totals" if batch is None else _TOTALS_OF_BATCH
        if elsewhere:
            table, values["name"] = _TOTALS_ELSEWHERE, elsewhere
        query = f"SELECT state, sum(jobs), sum(size) FROM {table} WHERE true"
        if uid is not None:
            query += " AND uid = :uid"
        if projects is not None:
            query += " AND project_id IN (SELECT value FROM json_each(:projects))"
        rows = self.database.execute(f"{query} GROUP BY state", values)
        found = {state: Total(*total) for state, *total in rows}
        return {state: found.get(state, Total(0, 0)) for state in JobState}

    def waiting(self, uid: int) -> float:
        query = "SELECT total(waiting) FROM jobs INDEXED BY jobs_waiting WHERE uid = ?"
        rows = self.database.execute(f"{query} AND state = 'queued' AND waiting > 0", (uid,))
        return float(rows.fetchone()[0])

    def projects_of(self, ids: Sequence[str], most: int) -> list[tuple[str, int | None]]:
        """The names and ids of those that the first of these jobs, or batches' jobs, work in."""
        query = """
            WITH named AS (SELECT value FROM json_each(?))
            SELECT DISTINCT project, project_id FROM (
                SELECT project, project_id FROM jobs WHERE id IN named OR batch IN named LIMIT ?
            ) WHERE project IS NOT NULL"""
        rows = self.database.execute(query, (json.dumps(ids), most))
        return [(name, its_id) for name, its_id in rows]

    def running(self) -> list[Job]:
        return self._select("state = 'running'")

    def next_due(self) -> dict[int, float]:
        """For each person who has released jobs, when the first may start."""
        query = f"""SELECT uid, (SELECT min(due) FROM jobs WHERE uid = t.uid AND {_IS_RELEASED})
                    FROM job_totals AS t WHERE state = 'queued' AND jobs > 0 GROUP BY uid"""
        return {uid: due for uid, due in self.database.execute(query) if due is not None}

    def first_released(self, uid: int) -> Job:
        return self._select(f"jobs.uid = ? AND {_IS_RELEASED} ORDER BY due, number LIMIT 1", uid)[0]

    def first_held(self, batch: str) -> Job | None:
        condition = "batch = ? AND state = 'queued' AND due IS NULL LIMIT 1"
        return next(iter(self._select(condition, batch)), None)

    def is_open(self, batch: str) -> bool:
        query = "SELECT 1 FROM jobs WHERE batch = ? AND state IN ('queued', 'running') LIMIT 1"
        return bool(self.database.execute(query, (batch,)).fetchone())

    def states(self, batch: str) -> set[JobState]:
        query = "SELECT DISTINCT state FROM jobs WHERE batch = ?"
        return {JobState(state) for (state,) in self.database.execute(query, (batch,))}

    def release(self, batch: str) -> list[str]:
        """As many of its jobs as its `parallel` leaves room for. Returns their ids, in order."""
        statement = f"""
            UPDATE jobs SET due = :now WHERE number IN (
                SELECT number FROM jobs WHERE batch = :batch AND state = 'queued' AND due IS NULL
                ORDER BY number LIMIT coalesce((
                    SELECT max(0, parallel
                        - (SELECT count() FROM jobs WHERE batch = :batch AND state = 'running')
                        - (SELECT count() FROM jobs WHERE batch = :batch AND {_IS_RELEASED}))
                    FROM job_batches WHERE id = :batch AND parallel
                ), -1)
            ) RETURNING number, id"""
        rows = self.database.execute(statement, {"batch": batch, "now": time.time()})
        return [job for _, job in sorted(map(tuple, rows))]

    def needs(self, batch: str) -> list[str]:
        query = "SELECT job FROM job_needs WHERE batch = ? ORDER BY rowid"
        return [job for (job,) in self.database.execute(query, (batch,))]

    def obstacle(self, batch: str) -> tuple[str, JobState | None] | None:
        """A job that keeps the batch waiting: one that does so for good, if there is one.

        Its state is None if it has been removed.
        """
        query = """
            SELECT job, state FROM job_needs
            JOIN job_batches ON job_batches.id = job_needs.batch LEFT JOIN jobs ON jobs.id = job
            WHERE job_needs.batch = ? AND state IS NOT 'succeeded'
                AND NOT (after_any AND ended_at IS NOT NULL)
            ORDER BY state IS 'queued' OR state IS 'running' LIMIT 1"""
        row = self.database.execute(query, (batch,)).fetchone()
        return (row["job"], row["state"] and JobState(row["state"])) if row else None

    def needing(self, job: Job) -> list[str]:
        """The batches that have been told to wait for it."""
        query = "SELECT batch FROM job_needs WHERE job = ?"
        return [batch for (batch,) in self.database.execute(query, (job.id,))]

    def start(self, job: Job, attempt: int, host: str) -> None:
        state = JobState.RUNNING
        self._update(job, state=state, attempts=attempt, host=host, started_at=time.time())

    def move(self, job: Job, host: str) -> None:
        self._update(job, host=host)

    def add_result(self, job: Job, result: AttemptResult) -> None:
        self.database.execute(
            "UPDATE jobs SET results = json_insert(results, '$[#]', json(?)), size = size + ?,"
            " failures = failures + ? WHERE number = ?",
            (
                json.dumps(wire.encode(result)),
                _ROW_SIZE + sum(result.artifacts.values()),
                result.state is JobState.FAILED and not is_lost(result),
                job.number,
            ),
        )

    def replace_results(self, job: Job, results: Sequence[AttemptResult]) -> None:
        self._update(job, results=json.dumps(wire.encode(results)))

    def postpone(self, job: Job, due: float, fault: Fault | None) -> None:
        self._update(job, state=JobState.QUEUED, due=due, fault=json.dumps(wire.encode(fault)))

    def end(self, job: Job, state: JobState, fault: Fault | None) -> None:
        self._update(job, state=state, ended_at=time.time(), fault=json.dumps(wire.encode(fault)))

    def requeue(self, job: Job, caller: Caller) -> None:
        """It gets no more than this call has, and no more than it had."""
        self._update(job, token=job.token or caller.token_id, needed_token=caller.needed_token)
        self._update(job, state=JobState.QUEUED, due=None, failures=0, ended_at=None, fault="null")

    def ended_before(self, moment: float, after: int, most: int) -> list[Job]:
        condition = "ended_at < ? AND number > ? ORDER BY number LIMIT ?"
        return self._select(condition, moment, after, most)

    def remove(self, job: Job) -> None:
        self.database.execute("DELETE FROM jobs WHERE number = ?", (job.number,))
        self.database.execute(
            "DELETE FROM job_batches WHERE id = ?1"
            " AND NOT EXISTS (SELECT 1 FROM jobs WHERE batch = ?1)",
            (job.batch,),
        )

    def _update(self, job: Job, **values: object) -> None:
        changes = ", ".join(f"{name} = ?" for name in values)
        statement = f"UPDATE jobs SET {changes} WHERE number = ?"
        self.database.execute(statement, (*values.values(), job.number))

    def _select(self, condition: str, *values: object) -> list[Job]:
        return [_job(row) for row in self.database.execute(f"{_SELECT} WHERE {condition}", values)]


def is_lost(result: AttemptResult) -> bool:
    return result.fault is not None and result.fault.code == HOST_LOST


def _job(row: sqlite3.Row) -> Job:
    fields = dict(row)
    target = Target(*map(fields.pop, Target._fields))
    fields["is_limited"] = bool(row["is_limited"])
    fields["state"] = JobState(row["state"])
    fields["fault"] = wire.decode(Fault, json.loads(row["fault"]))
    fields["results"] = wire.decode(tuple[AttemptResult, ...], json.loads(row["results"]))
    return Job(target=target, **fields)


def _new_id() -> str:
    return os.urandom(6).hex()
