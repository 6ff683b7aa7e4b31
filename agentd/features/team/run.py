"""One run of `apply`: what it has written so far, what is wrong, and what is left to do."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from agentd.errors import AgentdError
from agentd.features.budgets.service import BudgetChange
from agentd.features.team.mistakes import Mistakes, dotted, suggestion
from agentd.features.team.reader import TeamParts
from agentd.features.team.schema import BudgetTable, Key, Team
from agentd.people.callers import Caller
from agentd.protocol.budgets import Period, Unit
from agentd.protocol.secrets import Scope

# For the errors whose own remedy is a command, and here would be a change to the file.
_REMEDIES = {
    "bad_mode": 'leave the table out, or give a new project kind = "crew"',
    "no_manager": 'name one, as in managers = ["alice"]',
    "no_such_account": "list it under [accounts], with those who may use it",
    "out_of_range": "choose another value",
}


@dataclass(frozen=True)
class Run:
    database: sqlite3.Connection
    parts: TeamParts
    caller: Caller
    mistakes: Mistakes
    prune: bool
    file: Team
    present: Team
    target: Team
    notices: list[str] = field(default_factory=list)
    budget_changes: list[BudgetChange] = field(default_factory=list)

    @contextmanager
    def at(self, key: Key, *, remedy: str | None = None) -> Iterator[None]:
        """A refusal undoes the block's writes, and becomes a mistake at this key."""
        try:
            with self.database:
                yield
        except AgentdError as error:
            remedy = remedy or _REMEDIES.get(error.code, error.remedy)
            self.mistakes.add(key, f"{error.cause}; {remedy}")

    def store_each(
        self, key: Key, values: Mapping[str, Any], store: Callable[[dict[str, Any]], object]
    ) -> None:
        """Store a table's values together. If that is refused, find out which are to blame."""
        try:
            with self.database:
                store(dict(values))
        except AgentdError as error:
            count = len(self.mistakes)
            for name, value in values.items():
                with self.at((*key, name)):
                    store({name: value})
            if len(self.mistakes) == count:
                self.mistakes.add(key, f"{error.cause}; {error.remedy}")

    def known(self, key: Key, names: Iterable[str], *, groups: bool = False) -> list[str]:
        """Those of the people, and maybe `@groups`, that the team has. The rest are mistakes."""
        found = []
        for name in sorted(names):
            is_group = groups and name.startswith("@")
            kind, bare = ("groups", name[1:]) if is_group else ("people", name)
            if (kind, bare) in self.mistakes:
                continue
            if bare in getattr(self.target, kind):
                found.append(name)
            elif name.startswith("@") and not groups:
                self.mistakes.add(key, f"{name[:80]} is a group, and only a person will do here")
            else:
                names = [
                    *self.target.people,
                    *(f"@{each}" for each in self.target.groups if groups),
                ]
                remedy = suggestion(name, names) or f"add [{dotted((kind, bare))}] to the file"
                what = "group" if is_group else "person"
                self.mistakes.add(key, f"the team has no {what} {bare[:80]!r}; {remedy}")
        return found

    def require_same(self, key: Key, old: object, new: object) -> None:
        if old != new:
            cause = f"it cannot change from {old or 'none'} to {new}"
            self.mistakes.add(key, f"{cause}; use another name, or remove the old one first")

    def store_budgets(self, scope: Scope, key: Key, old: BudgetTable, new: BudgetTable) -> None:
        budgets, name = self.parts.budgets, key[-1]
        for period, unit in ((p, u) for p in Period for u in Unit) if old != new else ():
            before, limit = (getattr(getattr(table, period), unit) for table in (old, new))
            if limit != before:
                with self.at((*key, "budget", period, unit)):
                    if limit is None:
                        change = budgets.remove(self.caller, scope, name, period, unit)
                    else:
                        change = budgets.set(self.caller, scope, name, period, unit, limit)
                        notices = budgets.notices(change.budget)
                        self.notices.extend(f"{dotted((*key, 'budget'))}: {n}" for n in notices)
                    self.budget_changes.append(change)
