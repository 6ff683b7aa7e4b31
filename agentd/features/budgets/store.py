"""The budgets of people, projects and accounts."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from agentd.gateway.vault import Holder
from agentd.protocol.budgets import Period, Unit
from agentd.protocol.secrets import Scope


@dataclass(frozen=True)
class Budget:
    holder: Holder
    period: Period
    unit: Unit
    limit: float
    locked: bool
    """An administrator set it, and only one may change it."""


def span_of(period: Period, moment: float) -> tuple[datetime, datetime]:
    """The start of the period that holds the moment, and that of the next."""
    day = datetime.fromtimestamp(moment, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period is Period.DAILY:
        return day, day + timedelta(days=1)
    month = day.replace(day=1)
    return month, (month + timedelta(days=31)).replace(day=1)


class BudgetStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def all(self) -> list[Budget]:
        return self._select("")

    def of(self, holder: Holder) -> list[Budget]:
        return self._select("WHERE scope = ? AND holder = ?", holder.scope, holder.number)

    def find(self, holder: Holder, period: Period, unit: Unit) -> Budget | None:
        return next((b for b in self.of(holder) if (b.period, b.unit) == (period, unit)), None)

    def save(self, budget: Budget) -> None:
        with self._database:
            row = *_key(budget), budget.limit, budget.locked
            self._database.execute("REPLACE INTO budgets VALUES (?, ?, ?, ?, ?, ?)", row)

    def remove(self, budget: Budget) -> None:
        with self._database:
            statement = "DELETE FROM budgets WHERE (scope, holder, period, unit) = (?, ?, ?, ?)"
            self._database.execute(statement, _key(budget))

    def _select(self, condition: str, *values: object) -> list[Budget]:
        rows = self._database.execute(f"SELECT * FROM budgets {condition}", values)
        return [
            Budget(Holder(Scope(scope), number), Period(period), Unit(unit), limit, bool(locked))
            for scope, number, period, unit, limit, locked in rows
        ]


def _key(budget: Budget) -> tuple[object, ...]:
    return budget.holder.scope, budget.holder.number, budget.period, budget.unit
