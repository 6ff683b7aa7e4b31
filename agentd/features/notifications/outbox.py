"""The notifications that are still to be sent, and how the last ones fared, in the database."""

import json
import sqlite3
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from agentd.features.notifications.kinds import Notification
from agentd.protocol import wire
from agentd.protocol.notifications import DeliveryFailure

MAX_PENDING = 100
"""In one queue."""
NOBODY = 0
"""The uid of the settings' queues for what concerns no person."""

_IN_QUEUE = "person = ? AND channel = ?"
_PENDING = f"{_IN_QUEUE} AND due IS NOT NULL"


class Channel(StrEnum):
    PERSONAL = "personal"  # the person's own webhook
    COMMAND = "command"  # these two are the settings'
    WEBHOOK = "webhook"


class Queue(NamedTuple):
    """The settings' channels too have one for each person, so that nobody can crowd another out."""

    uid: int
    channel: Channel


@dataclass(frozen=True)
class Pending:
    queue: Queue
    notification: Notification
    due: float
    attempts: int


class Outbox:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def queues(self) -> list[Queue]:
        query = "SELECT DISTINCT person, channel FROM notifications WHERE due IS NOT NULL"
        return [Queue(uid, Channel(channel)) for uid, channel in self._database.execute(query)]

    def waiting_sessions(self) -> set[str]:
        query = "SELECT waiting FROM notifications WHERE waiting IS NOT NULL"
        return {session for (session,) in self._database.execute(query)}

    def count(self, queue: Queue) -> int:
        query = f"SELECT count(*) FROM notifications WHERE {_PENDING}"
        return int(self._database.execute(query, queue).fetchone()[0])

    def first(self, queue: Queue) -> Pending | None:
        query = f"SELECT notification, due, attempts FROM notifications WHERE {_PENDING}"
        row = self._database.execute(f"{query} ORDER BY due, rowid LIMIT 1", queue).fetchone()
        return row and Pending(queue, wire.decode(Notification, json.loads(row[0])), *row[1:])

    def add(self, queue: Queue, notification: Notification, due: float) -> int:
        """A wait that is there already is ignored. Returns how many old ones had to make room."""
        stored = notification.id, json.dumps(wire.encode(notification)), notification.waiting, due
        with self._database:
            self._database.execute(
                "INSERT OR IGNORE INTO notifications VALUES (?, ?, ?, ?, ?, ?, 0)",
                (*queue, *stored),
            )
            return self._database.execute(
                "DELETE FROM notifications WHERE rowid IN (SELECT rowid FROM notifications"
                f" WHERE {_PENDING} ORDER BY rowid DESC LIMIT -1 OFFSET {MAX_PENDING})",
                queue,
            ).rowcount

    def reschedule(self, pending: Pending) -> None:
        self._write(
            f"UPDATE notifications SET due = ?, attempts = ? WHERE {_IN_QUEUE} AND id = ?",
            *(pending.due, pending.attempts, *pending.queue, pending.notification.id),
        )

    def hold(self, queue: Queue, until: float) -> None:
        self._write(f"UPDATE notifications SET due = max(due, ?) WHERE {_PENDING}", until, *queue)

    def start_over(self, queue: Queue, now: float) -> None:
        """For a new address, which owes nothing to the failures of the old one."""
        statement = f"UPDATE notifications SET due = ?, attempts = 0 WHERE {_PENDING} AND attempts"
        self._write(statement, now, *queue)
        self._write("DELETE FROM webhook_results WHERE person = ?", queue.uid)

    def finish(self, pending: Pending) -> None:
        is_wait = pending.notification.waiting
        change = "UPDATE notifications SET due = NULL" if is_wait else "DELETE FROM notifications"
        self._write(
            f"{change} WHERE {_IN_QUEUE} AND id = ?", *pending.queue, pending.notification.id
        )

    def withdraw(self, session: str) -> None:
        """Its wait is over."""
        self._write("DELETE FROM notifications WHERE waiting = ?", session)

    def clear(self, queue: Queue) -> None:
        self._write(f"DELETE FROM notifications WHERE {_IN_QUEUE}", *queue)

    def results(self, uid: int) -> tuple[float | None, DeliveryFailure | None]:
        """When the person's webhook last took a notification, and why it last did not."""
        query = "SELECT sent_at, failure FROM webhook_results WHERE person = ?"
        sent_at, failure = self._database.execute(query, (uid,)).fetchone() or (None, None)
        return sent_at, failure and wire.decode(DeliveryFailure, json.loads(failure))

    def note_result(self, uid: int, at: float, failure: DeliveryFailure | None) -> None:
        column, value = ("failure", json.dumps(vars(failure))) if failure else ("sent_at", at)
        self._write(
            f"INSERT INTO webhook_results (person, {column}) VALUES (?1, ?2)"
            f" ON CONFLICT DO UPDATE SET {column} = ?2",
            *(uid, value),
        )

    def _write(self, statement: str, *values: object) -> None:
        with self._database:
            self._database.execute(statement, values)
