"""The hosts that projects have saved, and those that sessions have tried."""

import sqlite3
from collections.abc import Iterable

from agentd.gateway.messages import Decision, Tried
from agentd.protocol.network import Denial

MAX_LISTED = 1000


class HostStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def saved(self, project: int) -> list[str]:
        query = "SELECT rule FROM project_hosts WHERE project = ? ORDER BY rule"
        return [rule for (rule,) in self._database.execute(query, (project,))]

    def save(self, project: int, rules: Iterable[str]) -> None:
        with self._database:
            query = "INSERT OR IGNORE INTO project_hosts VALUES (?, ?)"
            self._database.executemany(query, [(project, rule) for rule in rules])

    def forget(self, project: int, rules: Iterable[str]) -> None:
        with self._database:
            query = "DELETE FROM project_hosts WHERE project = ? AND rule = ?"
            self._database.executemany(query, [(project, rule) for rule in rules])

    def has_tried(self, tried: Tried) -> bool:
        query = "SELECT 1 FROM tries WHERE session = ? AND destination = ? AND verdict = ?"
        key = tried.session, tried.destination, tried.verdict
        return self._database.execute(query, key).fetchone() is not None

    def enter(self, run: str, tried: Tried) -> None:
        key = tried.session, tried.destination, tried.verdict, run
        with self._database:
            query = "REPLACE INTO tries VALUES (?, ?, ?, ?, ?, ?, ?)"
            self._database.execute(query, (*key, tried.wanted, tried.count, tried.last))

    def denials(
        self,
        *,
        session: str | None = None,
        uid: int | None = None,
        projects: tuple[int, ...] | None = None,
    ) -> list[Denial]:
        """The latest of one session, of one person or of all, the oldest first."""
        whose, key = ("session = ?", session) if session else ("uid = coalesce(?, uid)", uid)
        if projects is not None:
            marks = ", ".join("?" * len(projects))
            whose += f" AND json_extract(record, '$.project_id') IN ({marks})"
        query = f"""
            SELECT session, name, json_extract(record, '$.person'),
                   json_extract(record, '$.project'), destination, verdict, wanted,
                   sum(count), max(last) AS latest
            FROM tries JOIN sessions ON id = session WHERE {whose} AND verdict IN (?, ?)
            GROUP BY session, destination, verdict ORDER BY latest DESC LIMIT ?
        """
        refusals = [verdict for verdict in Decision if verdict.is_refusal]
        values = key, *(projects or ()), *refusals, MAX_LISTED
        rows = self._database.execute(query, values).fetchall()
        return [Denial(*row) for row in reversed(rows)]
