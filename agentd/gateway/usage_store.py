"""What sessions have used: calls as the gateway counted them, and time. Days are UTC's."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from agentd.gateway.messages import Spent
from agentd.gateway.usage_sums import Selection, has_calls, sums
from agentd.gateway.vault import Holder
from agentd.protocol.secrets import Scope
from agentd.protocol.usage import Grouping, Usage

DAY = 86400

_COUNTS = (
    *("calls", "estimated", "priced"),
    *("input", "cached", "output", "cache_write", "reasoning", "cost"),
)
_SPEND = "total(input + cached + output), total(cost), total(calls - priced)"


@dataclass(frozen=True)
class Payer:
    """A session, and all to whom its usage is put down."""

    session: str
    uid: int
    person: str
    project_id: int | None
    project: str
    account_id: int | None = None
    account: str | None = None
    unmetered: bool = False
    """It runs an agent without a brokered key."""

    @property
    def holders(self) -> list[Holder]:
        numbers = {
            Scope.PERSON: self.uid,
            Scope.PROJECT: self.project_id,
            Scope.ACCOUNT: self.account_id,
        }
        return [Holder(scope, number) for scope, number in numbers.items() if number is not None]


@dataclass(frozen=True)
class Spend:
    tokens: float = 0
    cost: float = 0
    """In US dollars, of the calls whose price is known."""
    unpriced: float = 0
    """The other calls."""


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

    def enter_calls(self, payer: Payer, run: str, spent: Spent) -> Spent:
        """Store a running total of the gateway `run`. Returns how much of it is new."""
        key = {"day": spent.day, "run": run, "provider": spent.provider, "model": spent.model}
        key |= {"session": payer.session, "held_by": spent.held_by or ""}
        query = f"SELECT {', '.join(_COUNTS)} FROM usage WHERE {_all_equal(key)}"
        before = self._database.execute(query, key).fetchone() or dict.fromkeys(_COUNTS, 0)
        counts = {name: max(getattr(spent, name), before[name]) for name in _COUNTS}
        new = spent.model_copy(update={name: counts[name] - before[name] for name in _COUNTS})
        added = new.day, new.tokens, new.cost, new.calls - new.priced
        with self._database:
            self._enter(vars(payer) | key, counts, "{0} = excluded.{0}")
            self._database.executemany(
                """INSERT INTO daily_spend VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
                   tokens = tokens + excluded.tokens, cost = cost + excluded.cost,
                   unpriced = unpriced + excluded.unpriced""",
                [(holder.scope, holder.number, *added) for holder in payer.holders],
            )
        return new

    def enter_time(self, payer: Payer, start: float, end: float) -> None:
        with self._database:
            for day, seconds in by_day(start, end):
                self._enter(vars(payer) | {"day": day}, {"seconds": seconds}, "{0} = excluded.{0}")

    def stage_report(self, payer: Payer, day: str, tokens: int | None, cost: float | None) -> None:
        """Add what an agent says of a turn, in the transaction that the caller commits next."""
        reported = {"reported_tokens": tokens, "reported_cost": cost}
        add = "{0} = coalesce({0} + excluded.{0}, {0}, excluded.{0})"
        self._enter(vars(payer) | {"day": day}, reported, add)

    def forget_before(self, day: str) -> None:
        if day != self._oldest_day:
            with self._database:
                for table in ("usage", "daily_spend"):
                    self._database.execute(f"DELETE FROM {table} WHERE day < ?", (day,))
            self._oldest_day = day

    def spend_of(self, holder: Holder, first_day: str) -> Spend:
        query = """SELECT total(tokens), total(cost), total(unpriced) FROM daily_spend
                   WHERE scope = ? AND holder = ? AND day >= ?"""
        values = holder.scope, holder.number, first_day
        return Spend(*self._database.execute(query, values).fetchone())

    def spend_of_sessions(self, sessions: Iterable[str]) -> Spend:
        query = f"SELECT {_SPEND} FROM usage WHERE session IN (SELECT value FROM json_each(?))"
        return Spend(*self._database.execute(query, (json.dumps([*sessions]),)).fetchone())

    def calls_of(self, sessions: Iterable[str]) -> Iterator[tuple[str, str | None, Spent]]:
        """The running totals as `enter_calls` takes them, each with its run and its account."""
        query = (
            "SELECT * FROM usage WHERE run != '' AND session IN (SELECT value FROM json_each(?))"
        )
        for row in self._database.execute(query, (json.dumps([*sessions]),)):
            names = "session", "provider", "day", "model", "held_by", *_COUNTS
            given = {name: row[name] for name in names if row[name]}
            yield row["run"], row["account"], Spent.model_validate(given, strict=False)

    def counted_by(self, run: str, session: str) -> Spend:
        query = f"SELECT {_SPEND} FROM usage WHERE session = ? AND run = ?"
        return Spend(*self._database.execute(query, (session, run)).fetchone())

    def of_sessions(self, sessions: Iterable[str]) -> dict[str, Usage]:
        """For those of them that have made a brokered call, or whose agent has reported one."""
        selection = Selection(sessions=tuple(sessions))
        rows = sums(
            self._database, [Grouping.PERSON, Grouping.PROJECT, Grouping.SESSION], selection
        )
        return {row.session: row for row in rows if row.session and has_calls(row)}

    def of_session(self, session: str) -> Usage | None:
        return self.of_sessions([session]).get(session)

    def seconds_on(self, day: str, uid: int) -> float:
        """Of the sessions that have ended."""
        query = "SELECT total(seconds) FROM usage WHERE day = ? AND uid = ?"
        return float(self._database.execute(query, (day, uid)).fetchone()[0])

    def _enter(self, row: Mapping[str, object], values: Mapping[str, object], update: str) -> None:
        """If the row is there already, each of `values` is applied to it by `update`."""
        names = [*row, *values]
        self._database.execute(
            f"INSERT INTO usage ({', '.join(names)}) VALUES (:{', :'.join(names)})"
            f" ON CONFLICT DO UPDATE SET {', '.join(map(update.format, values))}",
            {**row, **values},
        )


def _all_equal(names: Iterable[str]) -> str:
    return " AND ".join(f"{name} = :{name}" for name in names)
