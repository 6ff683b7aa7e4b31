"""Sums of usage, in which a price that is unknown never turns into zero."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import astuple, dataclass
from typing import TypeVar

from agentd.protocol.budgets import Unit, dollars
from agentd.protocol.usage import Usage

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Spend:
    known_cost: float = 0
    unknowns: int = 0
    """How many of the things that were added up have a cost that is not known in full."""
    tokens: int = 0
    calls: int = 0

    @classmethod
    def of(cls, rows: Iterable[Usage]) -> "Spend":
        figures = ((row.known_cost, row.cost is None, row.tokens, row.calls) for row in rows)
        return cls(*map(sum, zip(astuple(cls()), *figures, strict=True)))

    def amount(self, unit: Unit) -> float:
        return self.known_cost if unit is Unit.USD else self.tokens

    def is_partial(self, unit: Unit) -> bool:
        return unit is Unit.USD and self.unknowns > 0

    def text(self, unit: Unit = Unit.USD) -> str:
        if not self.is_partial(unit):
            return unit.with_amount(self.amount(unit))
        return f"{dollars(self.known_cost)} + unknown" if self.known_cost else "unknown"


def spend_by(rows: Iterable[Usage], key: Callable[[Usage], Key]) -> dict[Key, Spend]:
    """What has no rows has spent nothing."""
    alike = defaultdict[Key, list[Usage]](list)
    for row in rows:
        alike[key(row)].append(row)
    return defaultdict(Spend, {each: Spend.of(its) for each, its in alike.items()})
