"""What sessions have used: tokens as the gateway counted them, and time. Days are UTC's."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from agentd.gateway.messages import Spent
from agentd.protocol.usage import Grouping, Usage

DAY = 86400
DAYS_KEPT = 400

_TOKENS = "CAST(total(input + cached + output) AS INTEGER)"
_SUMS = f"""count(DISTINCT session), round(sum(seconds), 1), sum(calls), sum(estimated),
            sum(input), sum(cached), sum(output), {_TOKENS}"""


@dataclass(frozen=True)
class Payer:
    session: str
    uid: int
    person: str
    project: str


def day_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


def by_day(start: float, end: float) -> Iterator[tuple[str, float]]:
    """The seconds of a span that fall on each day."""
    while start < end:
        midnight = (start // DAY + 1) * DAY
        yield day_of(start), min(end, midnight) - start
        start = midnight


class UsageStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._oldest_day = ""

    def enter_tokens(self, payer: Payer, run: str, spent: Spent) -> None:
        counts = spent.calls, spent.estimated, spent.input, spent.cached, spent.output
        with self._database:
            self._enter(payer, (spent.day, run, spent.provider), 0, counts)

    def enter_time(self, payer: Payer, start: float, end: float) -> None:
        with self._database:
            for day, seconds in by_day(start, end):
                self._enter(payer, (day, "", ""), seconds, (0,) * 5)
            if (oldest_day := day_of(time.time() - DAYS_KEPT * DAY)) != self._oldest_day:
                self._database.execute("DELETE FROM usage WHERE day < ?", (oldest_day,))
                self._oldest_day = oldest_day

    def session_tokens(self, *sessions: str) -> int:
        among = "session IN (SELECT value FROM json_each(?))"
        return int(self._sum(_TOKENS, among, json.dumps(sessions)))

    def of_session(self, session: str) -> Usage | None:
        """None unless the gateway has counted a call."""
        query = f"""
            SELECT NULL, person, project, session, {_SUMS} FROM usage
            WHERE session = ? GROUP BY session HAVING sum(calls) > 0
        """
        row = self._database.execute(query, (session,)).fetchone()
        return Usage(*row) if row else None

    def tokens_counted_by(self, run: str, session: str) -> int:
        return int(self._sum(_TOKENS, "session = ? AND run = ?", session, run))

    def tokens_today(self, uid: int) -> int:
        return int(self._sum(_TOKENS, "day = ? AND uid = ?", day_of(time.time()), uid))

    def seconds_today(self, uid: int) -> float:
        """Of the sessions that have ended."""
        return self._sum("total(seconds)", "day = ? AND uid = ?", day_of(time.time()), uid)

    def sums(
        self,
        by: Collection[Grouping],
        days: int,
        uid: int | None,
        live: Iterable[tuple[Payer, float]],
    ) -> list[Usage]:
        """For one person or all. `live` has the sessions that are running, and their starts."""
        now = time.time()
        running = [
            {**vars(payer), "day": day, "seconds": seconds}
            for payer, start in live
            for day, seconds in by_day(start, now)
        ]
        keys = ", ".join(key.value if key in by else "NULL" for key in Grouping)
        fields = ("session", "day", "uid", "person", "project", "seconds")
        extracted = ", ".join(f"json_extract(value, '$.{name}')" for name in fields)
        query = f"""
            SELECT {keys}, {_SUMS}
            FROM (
                SELECT {", ".join(fields)}, calls, estimated, input, cached, output FROM usage
                UNION ALL SELECT {extracted}, 0, 0, 0, 0, 0 FROM json_each(?)
            )
            WHERE day >= ? AND uid = coalesce(?, uid) GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
        """
        values = json.dumps(running), day_of(now - (days - 1) * DAY), uid
        return [Usage(*row) for row in self._database.execute(query, values)]

    def _enter(
        self, payer: Payer, key: tuple[str, str, str], seconds: float, counts: tuple[int, ...]
    ) -> None:
        row = payer.session, *key, payer.uid, payer.person, payer.project, seconds, *counts
        self._database.execute(f"REPLACE INTO usage VALUES ({', '.join('?' * len(row))})", row)

    def _sum(self, what: str, condition: str, *values: object) -> float:
        query = f"SELECT {what} FROM usage WHERE {condition}"
        return float(self._database.execute(query, values).fetchone()[0])
