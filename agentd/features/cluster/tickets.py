"""The tickets of the jobs that were submitted here, and what the worker has yet to do with them.

The table of jobs is the truth, and the queue a copy. So each ticket is queued again now and then,
which changes nothing unless the server has lost it.
"""

import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

from agentd.protocol import wire
from agentd.protocol.cluster import ChangesMade
from agentd.protocol.jobs import Fault
from agentd.store.database import Database

_PER_PERSON = 8
"""In one round, so that a long batch keeps nobody's single job out of the queue."""
_REPEATS_PER_SECOND = 5


@dataclass(frozen=True)
class Tickets:
    database: Database

    def add(self, jobs: Iterable[str]) -> None:
        self.database.executemany(
            "INSERT INTO cluster_tickets (id, job, uid) SELECT ?, id, uid FROM jobs WHERE id = ?",
            [(f"{job}-{os.urandom(8).hex()}", job) for job in jobs],
        )

    def converge(self) -> None:
        """Jobs may have been released or have ended while this host was in no cluster."""
        released = "SELECT id FROM jobs WHERE state IN ('queued', 'running') AND due IS NOT NULL"
        ticketed = "SELECT job FROM cluster_tickets WHERE job IS NOT NULL"
        with self.database as database:
            for (job,) in database.execute(f"{ticketed} AND job NOT IN ({released})").fetchall():
                self.withdraw(job)
            lacking = database.execute(f"{released} AND id NOT IN ({ticketed}) ORDER BY number")
            self.add([job for (job,) in lacking])

    def remove(self, job: str) -> None:
        """The host that holds it sees it out of the queue."""
        self.database.execute("DELETE FROM cluster_tickets WHERE job = ?", (job,))

    def withdraw(self, job: str) -> None:
        statement = "UPDATE cluster_tickets SET job = NULL, due = 0 WHERE job = ?"
        self.database.execute(statement, (job,))

    def cancel(self, job: str, fault: Fault) -> None:
        statement = "UPDATE cluster_tickets SET cancelled = ? WHERE job = ?"
        self.database.execute(statement, (json.dumps(wire.encode(fault)), job))

    def why_cancelled(self, job: str) -> Fault | None:
        query = "SELECT cancelled FROM cluster_tickets WHERE job = ? AND cancelled IS NOT NULL"
        row = self.database.execute(query, (job,)).fetchone()
        return wire.decode(Fault, json.loads(row[0])) if row else None

    def due(self) -> list[tuple[str, str | None]]:
        """Each with its job, or with None if it is to be withdrawn."""
        query = """SELECT id, job FROM people CROSS JOIN cluster_tickets AS t ON t.rowid IN (
                       SELECT rowid FROM cluster_tickets WHERE uid = people.uid AND due <= ?
                       ORDER BY due, rowid LIMIT ?
                   ) ORDER BY t.rowid"""
        return list(map(tuple, self.database.execute(query, (time.time(), _PER_PERSON))))

    def note(self, made: ChangesMade, least_interval: float) -> None:
        """The more are queued, the less often each is repeated."""
        if not (made.queued or made.withdrawn):
            return
        query = "SELECT total(jobs) FROM job_totals WHERE state = 'queued'"
        (queued,) = self.database.execute(query).fetchone()
        due = time.time() + max(least_interval, queued / _REPEATS_PER_SECOND)
        with self.database as database:
            database.executemany(
                "UPDATE cluster_tickets SET due = ? WHERE id = ? AND job IS NOT NULL",
                [(due, ticket) for ticket in made.queued],
            )
            database.executemany(
                "DELETE FROM cluster_tickets WHERE id = ? AND job IS NULL",
                [(ticket,) for ticket in made.withdrawn],
            )
