"""The layout of a chart of spend over time, with a stacked bar for each day, week or month.

Places are percentages of the plot, so that it fits any width while its text keeps its size.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum

from agentd.console.spending import Spend, spend_by
from agentd.protocol.budgets import Unit, dollars
from agentd.protocol.units import short
from agentd.protocol.usage import Grouping, Usage

MAX_SERIES = 6
"""As many as there are colours. The rest are drawn together, in grey."""
MAX_BARS = 62
_MAX_LABELS = 4


class Step(StrEnum):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"

    @classmethod
    def for_range(cls, first: date, last: date) -> "Step":
        days = (last - first).days + 1
        return cls.DAY if days <= MAX_BARS else cls.WEEK if days <= 7 * MAX_BARS else cls.MONTH

    def start_of(self, day: date) -> date:
        if self is Step.MONTH:
            return day.replace(day=1)
        return day - timedelta(day.weekday() if self is Step.WEEK else 0)

    def label(self, day: date) -> str:
        return f"{day:%b %Y}" if self is Step.MONTH else f"{day:%b} {day.day}"


@dataclass(frozen=True)
class Segment:
    series: int
    spend: Spend
    y: float
    height: float


@dataclass(frozen=True)
class Bar:
    start: date
    spend: Spend
    x: float
    """Of its middle."""
    y: float
    segments: list[Segment]
    is_labelled: bool


@dataclass(frozen=True)
class Chart:
    unit: Unit
    step: Step
    series: list[str | None]
    """The largest first. A segment whose series is past the last stands for all others."""
    bars: list[Bar]
    bar_width: float
    top: float
    ticks: list[tuple[float, str]]

    def y_of(self, amount: float) -> float:
        return _y_of(amount, self.top)


def lay_out(
    rows: Sequence[Usage], by: Grouping, unit: Unit, first: date, last: date, at_least: float = 0
) -> Chart:
    """`rows` are grouped by day and `by`. The scale reaches `at_least`, such as a budget."""
    step = Step.for_range(first, last)
    days = (first + timedelta(offset) for offset in range((last - first).days + 1))
    start_of = {day.isoformat(): max(step.start_of(day), first) for day in days}
    starts = sorted({*start_of.values()})

    series = [name for name, _ in ranked(rows, by, unit)[:MAX_SERIES]]
    places = {name: place for place, name in enumerate(series)}
    totals = spend_by(rows, lambda row: start_of[row.day or ""])
    parts = spend_by(
        rows, lambda row: (start_of[row.day or ""], places.get(getattr(row, by), MAX_SERIES))
    )
    marks = _round_marks(max(at_least, *(totals[start].amount(unit) for start in starts)), unit)
    top, every = marks[-1], math.ceil(len(starts) / _MAX_LABELS)
    bars = [
        Bar(
            start,
            totals[start],
            x=round(100 * (place + 0.5) / len(starts), 3),
            y=_y_of(totals[start].amount(unit), top),
            segments=[*_stack(parts, start, unit, top)],
            is_labelled=place % every == every // 2,
        )
        for place, start in enumerate(starts)
    ]
    ticks = [(_y_of(mark, top), _tick(mark, unit)) for mark in marks]
    return Chart(unit, step, series, bars, round(min(72 / len(starts), 10), 3), top, ticks)


def ranked(rows: Sequence[Usage], by: Grouping, unit: Unit) -> list[tuple[str | None, Spend]]:
    """The largest first."""
    totals = spend_by(rows, lambda row: getattr(row, by))
    return sorted(totals.items(), key=lambda each: (-each[1].amount(unit), -each[1].tokens))


def _stack(
    parts: Mapping[tuple[date, int], Spend], start: date, unit: Unit, top: float
) -> Iterator[Segment]:
    height = 0.0
    for series in range(MAX_SERIES + 1):
        if amount := (spend := parts[start, series]).amount(unit):
            height += amount
            yield Segment(series, spend, _y_of(height, top), round(100 * amount / top, 3))


def _y_of(amount: float, top: float) -> float:
    return round(100 - 100 * amount / top, 3)


def _round_marks(highest: float, unit: Unit) -> list[float]:
    """From zero, in at most five steps of 1, 2 or 5 times a power of ten."""
    least = max((highest or 1) / 5, 1 if unit is Unit.TOKENS else 0)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return [step * count for count in range(math.ceil((highest or 1) / step) + 1)]


def _tick(amount: float, unit: Unit) -> str:
    if unit is Unit.USD and amount < 1000:
        return dollars(amount).removesuffix(".00")
    return "$" * (unit is Unit.USD) + short(amount, 1000, " kMBT").replace(".0", "")
