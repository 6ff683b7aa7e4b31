"""Calls about budgets."""

from agentd.client.connection import Calls, route
from agentd.protocol.budgets import BudgetInfo, Period, SetBudget, Unit
from agentd.protocol.secrets import Scope


class BudgetCalls(Calls):
    def all(self) -> list[BudgetInfo]:
        return self._call(list[BudgetInfo], "GET", "/budgets")

    def set(
        self, scope: Scope, holder: str, period: Period, unit: Unit, limit: float
    ) -> BudgetInfo:
        path = route("budgets", scope, holder, period, unit)
        return self._call(BudgetInfo, "PUT", path, SetBudget(limit))

    def remove(self, scope: Scope, holder: str, period: Period, unit: Unit) -> BudgetInfo:
        return self._call(BudgetInfo, "DELETE", route("budgets", scope, holder, period, unit))
