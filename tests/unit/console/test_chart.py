from datetime import date, timedelta

import pytest
from starlette.datastructures import QueryParams

from agentd.console import chart
from agentd.console.markup import with_code
from agentd.console.pages.usage import MAX_DAYS, Report
from agentd.errors import Invalid
from agentd.protocol.budgets import Unit
from agentd.protocol.usage import Grouping, Usage

FIRST = date(2026, 1, 14)


def row(offset, person, cost):
    day = (FIRST + timedelta(offset)).isoformat()
    return Usage(day, person, None, None, 1, 0, 1, 0, 1, 0, 0, 1, cost, cost or 0)


@pytest.mark.parametrize(("days", "step"), [(1, "day"), (63, "week"), (MAX_DAYS, "month")])
@pytest.mark.parametrize("cost", [1e-7, 0.3, 4e6])
def test_the_bars_hold_all_that_was_spent_and_stay_in_the_plot(days, step, cost):
    rows = [row(offset, f"p{n}", cost * n) for offset in (0, days - 1) for n in range(1, 10)]
    laid = chart.lay_out(rows, Grouping.PERSON, Unit.USD, FIRST, FIRST + timedelta(days - 1))
    segments = [each for bar in laid.bars for each in bar.segments]
    assert (laid.step, laid.bars[0].start, laid.series[0]) == (step, FIRST, "p9")
    assert sum(each.height for each in segments) * laid.top / 100 == pytest.approx(90 * cost, 1e-3)
    assert all(each.y >= 0 and each.y + each.height <= 100.01 for each in segments)
    assert len({label for _, label in laid.ticks}) == len(laid.ticks) <= 6


def test_a_day_with_an_unknown_price_differs_from_one_with_no_spend():
    laid = chart.lay_out(
        [row(0, "p", None)], Grouping.PERSON, Unit.USD, FIRST, FIRST + timedelta(1)
    )
    assert [bar.spend.text() for bar in laid.bars] == ["unknown", "$0.00"]


@pytest.mark.parametrize(
    "query", ["since=soon", "days=0", f"days={10**12}", "since=0001-01-01", "until=0001-01-01"]
)
def test_a_range_that_cannot_be_charted_is_refused(query):
    with pytest.raises(Invalid) as refusal:
        Report.of(QueryParams(query))
    assert refusal.value.code == "bad_range"


def test_backticked_parts_are_code_and_still_text():
    shown = with_code("run `<b>\u202e` or <i>`")
    assert shown == "run <code>&lt;b&gt;\\u202e</code> or &lt;i&gt;`"
