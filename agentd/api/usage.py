"""What sessions have used."""

from datetime import UTC, date, datetime
from typing import Annotated

from fastapi import APIRouter, Query

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.errors import Invalid
from agentd.features.usage.reports import UsageReports
from agentd.gateway.usage_sums import Selection
from agentd.protocol.usage import USUAL_GROUPING, Grouping, Usage

router = APIRouter(tags=["usage"])


@router.get("/usage")
@audit.read
async def get_usage(
    caller: TheCaller,
    reports: Annotated[UsageReports, provided(UsageReports)],
    by: Annotated[list[Grouping] | None, Query()] = None,
    days: Annotated[int, Query(ge=1, description="Without `since`: so many, to the last.")] = 30,
    since: Annotated[date | None, Query(description="The first day, in UTC.")] = None,
    until: Annotated[date | None, Query(description="The last day. By default, today.")] = None,
    person: str | None = None,
    project: str | None = None,
    account: str | None = None,
    model: str | None = None,
) -> list[Usage]:
    """Sum the usage of the caller's sessions, projects and accounts. An administrator sees all.

    Without `by`, it is grouped by day, person and project.
    """
    last = until or datetime.now(UTC).date()
    first = since or date.fromordinal(max(last.toordinal() - days + 1, 1))
    if first > last:
        cause = f"the range begins on {first}, after its last day, {last} (UTC)"
        raise Invalid("bad_range", cause, "give the earlier day to --since")
    selection = Selection(first.isoformat(), last.isoformat(), person, project, account, model)
    return await reports.sums(caller, by or USUAL_GROUPING, selection)
