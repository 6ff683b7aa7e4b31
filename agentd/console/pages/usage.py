"""Usage: what was spent over a range of days, and on what."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial

from starlette.datastructures import QueryParams
from starlette.responses import Response

from agentd.client import Client, usage_csv
from agentd.console import chart
from agentd.console.pages.budgets import Budgets
from agentd.console.spending import Spend
from agentd.console.visits import Pages, Visit, address_with
from agentd.errors import Invalid, TooLarge
from agentd.protocol.budgets import Period, Unit
from agentd.protocol.usage import Grouping, Usage

SUBJECTS = (Grouping.PERSON, Grouping.PROJECT, Grouping.MODEL, Grouping.ACCOUNT)
USUAL_DAYS = 30
MAX_DAYS = 3660

_PERIODS = {chart.Step.DAY: Period.DAILY, chart.Step.MONTH: Period.MONTHLY}

pages = Pages()


@dataclass(frozen=True)
class Report:
    """What an address asks for."""

    first: date
    last: date
    by: Grouping
    unit: Unit
    only: dict[str, str]

    @classmethod
    def of(cls, query: QueryParams) -> "Report":
        try:
            last = date.fromisoformat(query.get("until") or today().isoformat())
            usual = last - timedelta(int(query.get("days") or USUAL_DAYS) - 1)
            first = date.fromisoformat(query.get("since") or usual.isoformat())
        except (ValueError, OverflowError):
            cause = "the range of days cannot be read"
            raise Invalid("bad_range", cause, "write each day like 2026-03-31") from None
        if first > last:
            cause = f"the range begins on {first}, after its last day, {last}"
            raise Invalid("bad_range", cause, "choose an earlier first day")
        if (last - first).days >= MAX_DAYS:
            raise Invalid("bad_range", f"the range is over {MAX_DAYS:,} days", "choose fewer")
        by = next((each for each in SUBJECTS if each == query.get("by")), Grouping.PROJECT)
        unit = Unit.TOKENS if query.get("unit") == Unit.TOKENS else Unit.USD
        only = {each.value: query[each] for each in SUBJECTS if query.get(each)}
        return cls(first, last, by, unit, only)

    def rows(self, client: Client) -> list[Usage]:
        by = Grouping.DAY, self.by
        return client.usage.sums(by, None, since=self.first, until=self.last, **self.only)


def today() -> date:
    return datetime.now(UTC).date()


def this_month(client: Client, by: Grouping, project: str | None = None) -> list[Usage]:
    return client.usage.sums([by], since=today().replace(day=1), project=project)


@pages.get("/usage")
def usage(visit: Visit) -> Response:
    try:
        report, error = Report.of(visit.query), None
        rows = report.rows(visit.client)
    except (Invalid, TooLarge) as refusal:
        report, error, rows = Report.of(QueryParams()), refusal, []
    budgets = Budgets.of(visit)
    limit = _limit_on_a_bar(report, budgets)
    return visit.page(
        "usage/usage.html",
        error=error,
        report=report,
        rows=rows,
        total=Spend.of(rows),
        ranked=chart.ranked(rows, report.by, report.unit),
        chart=chart.lay_out(rows, report.by, report.unit, report.first, report.last, limit or 0),
        limit=limit,
        budgets=budgets,
        subjects=SUBJECTS,
        query=visit.query,
        today=today(),
        here=partial(address_with, visit.path, visit.query),
        download=address_with("/usage/csv", visit.query),
    )


@pages.post("/usage/csv")
def download(visit: Visit) -> Response:
    """Not a GET, whose answer the shell would show as a page."""
    report = Report.of(visit.query)
    table = usage_csv.table([Grouping.DAY, report.by], report.rows(visit.client))
    name = f"usage-by-{report.by}-{report.first}-to-{report.last}.csv"
    return Response(
        table, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, "text/csv"
    )


def _limit_on_a_bar(report: Report, budgets: Budgets) -> float | None:
    """That of the one holder whose spend is shown, if its period is as long as a bar."""
    period = _PERIODS.get(chart.Step.for_range(report.first, report.last))
    for each in budgets.all:
        if (report.only, period, report.unit) == (
            {each.scope: each.holder},
            each.period,
            each.unit,
        ):
            return each.limit
    return None
