"""What sessions have used."""

from typing import Annotated

from fastapi import APIRouter, Query

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.limits.budgets import Budgets
from agentd.gateway.usage_store import DAYS_KEPT
from agentd.protocol.usage import Grouping, Usage

router = APIRouter(tags=["usage"])

_USUAL = (Grouping.DAY, Grouping.PERSON, Grouping.PROJECT)


@router.get("/usage")
@audit.read
async def get_usage(
    caller: TheCaller,
    budgets: Annotated[Budgets, provided(Budgets)],
    by: Annotated[list[Grouping] | None, Query()] = None,
    days: Annotated[int, Query(ge=1, le=DAYS_KEPT)] = 30,
) -> list[Usage]:
    """Sum the caller's usage, or everyone's for an administrator.

    Without `by`, it is grouped by day, person and project.
    """
    return await budgets.usage(caller, by or _USUAL, days)
