"""Budgets of money and of tokens."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.budgets.service import Budgets
from agentd.protocol.budgets import BudgetInfo, Period, SetBudget, Unit
from agentd.protocol.secrets import Scope

router = APIRouter(prefix="/budgets", tags=["budgets"])

TheBudgets = Annotated[Budgets, provided(Budgets)]


@router.get("")
@audit.read
async def list_budgets(caller: TheCaller, budgets: TheBudgets) -> list[BudgetInfo]:
    """List the budgets that the caller can draw on, and what is used of each in this period."""
    await budgets.monitor.settle()
    return budgets.visible_to(caller)


@router.put("/{scope}/{holder}/{period}/{unit}")
@audit.change
async def set_budget(
    caller: TheCaller,
    budgets: TheBudgets,
    scope: Scope,
    holder: str,
    period: Period,
    unit: Unit,
    request: SetBudget,
) -> BudgetInfo:
    """Set a budget. It holds for running sessions too, before this answers.

    The person, the project's owner or an account's manager may, unless an administrator has set it.
    """
    change = budgets.set(caller, scope, holder, period, unit, request.limit)
    info = budgets.describe(change.budget, budgets.notices(change.budget))
    await budgets.put_in_force([change])
    return info


@router.delete("/{scope}/{holder}/{period}/{unit}")
@audit.change
async def remove_budget(
    caller: TheCaller, budgets: TheBudgets, scope: Scope, holder: str, period: Period, unit: Unit
) -> BudgetInfo:
    """Let the holder spend again without this limit. Whoever may set a budget may remove it."""
    change = budgets.remove(caller, scope, holder, period, unit)
    info = budgets.describe(change.budget)
    await budgets.put_in_force([change])
    return info
