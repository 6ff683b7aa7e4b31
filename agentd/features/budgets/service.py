"""`budget set`, `list` and `remove`: who may see and change which budget."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from agentd.errors import Forbidden, Invalid, NotFound
from agentd.features.budgets.holders import BudgetHolder, BudgetHolders
from agentd.features.budgets.monitor import BudgetMonitor
from agentd.features.budgets.store import Budget, BudgetStore, span_of
from agentd.gateway.vault import Holder
from agentd.people.callers import Caller
from agentd.protocol.budgets import BudgetInfo, Period, Unit
from agentd.protocol.secrets import Scope
from agentd.sessions.events import Events

MAX_LIMIT = 10**15


@dataclass(frozen=True)
class BudgetChange:
    budget: Budget
    """As it is now, or as it was when it was removed."""
    percent_before: int
    is_removed: bool = False


@dataclass(frozen=True)
class Budgets:
    """`set` and `remove` only write the database. Call `put_in_force` once that is committed."""

    store: BudgetStore
    holders: BudgetHolders
    monitor: BudgetMonitor
    events: Events

    def visible_to(self, caller: Caller) -> list[BudgetInfo]:
        """Those that the caller's sessions can draw on."""
        described = (
            (each, self.holders.describe(each.holder))
            for each in self.store.all()
            if caller.reaches(each.holder.number if each.holder.scope is Scope.PROJECT else None)
        )
        found = (
            self.describe(budget)
            for budget, holder in described
            if holder and (caller.admin or holder.draws_on_it(caller.uid))
        )
        return sorted(found, key=lambda info: (list(Scope).index(info.scope), info.holder))

    def describe(self, budget: Budget, notices: Iterable[str] = ()) -> BudgetInfo:
        balances = self.monitor.balances
        return BudgetInfo(
            scope=budget.holder.scope,
            holder=self._holder(budget.holder).name,
            period=budget.period,
            unit=budget.unit,
            limit=budget.limit,
            used=balances.of(budget).used,
            resets_at=span_of(budget.period, time.time())[1].timestamp(),
            locked=budget.locked,
            unpriced_calls=int(balances.spend_in(budget).unpriced),
            notices=tuple(notices),
        )

    def set(
        self, caller: Caller, scope: Scope, name: str, period: Period, unit: Unit, limit: float
    ) -> BudgetChange:
        if not 0 <= limit <= MAX_LIMIT or (unit is Unit.TOKENS and limit % 1):
            kind = "a whole number" if unit is Unit.TOKENS else "an amount"
            remedy = f"give {kind} from 0 to {MAX_LIMIT:,}"
            raise Invalid("out_of_range", f"a budget cannot be {limit:g} {unit}", remedy)
        holder = self.holders.find(caller, scope, name)
        before = self.store.find(holder, period, unit)
        self._require_right(caller, holder, before)
        self.store.save(budget := Budget(holder, period, unit, limit, locked=caller.admin))
        return BudgetChange(budget, self.monitor.balances.of(before).percent if before else 0)

    def remove(
        self, caller: Caller, scope: Scope, name: str, period: Period, unit: Unit
    ) -> BudgetChange:
        holder = self.holders.find(caller, scope, name)
        budget = self.store.find(holder, period, unit)
        self._require_right(caller, holder, budget)
        if budget is None:
            cause = f"the {scope} {name} has no {period} budget in {unit}"
            raise NotFound("no_such_budget", cause, "see `agentctl budget list`")
        self.store.remove(budget)
        return BudgetChange(budget, 0, is_removed=True)

    async def put_in_force(self, changes: Iterable[BudgetChange]) -> None:
        for change in changes:
            budget, holder = change.budget, self._holder(change.budget.holder)
            self.events.publish(
                "budget.removed" if change.is_removed else "budget.set",
                person=next(iter(self.holders.names(holder.managers)), None),
                project=holder.name if budget.holder.scope is Scope.PROJECT else None,
                scope=budget.holder.scope.value,
                name=holder.name,
                period=budget.period.value,
                unit=budget.unit.value,
                limit=budget.limit,
            )
            if not change.is_removed:
                self.monitor.announce(self.monitor.balances.of(budget), change.percent_before)
        self.monitor.renew()
        await self.monitor.settle()

    def notices(self, budget: Budget) -> list[str]:
        """What whoever has set it would not expect."""
        scope, number = budget.holder.scope, budget.holder.number
        account = self.holders.accounts.accounts.by_id(number) if scope is Scope.ACCOUNT else None
        if account and account.agent:
            return [f"it counts only {account.name}'s keys, as its login does not pass the broker"]
        return []

    def _require_right(self, caller: Caller, holder: Holder, budget: Budget | None) -> None:
        if caller.admin:
            return
        found = self._holder(holder)
        if caller.uid not in found.managers:
            cause = f"the budgets of the {holder.scope} {found.name} are not yours to change"
            whom = " or ".join([*self.holders.names(found.managers), "an administrator"])
            raise Forbidden("not_owner", cause, f"ask {whom}")
        if budget and budget.locked:
            caller.require_admin("change a budget that an administrator has set")

    def _holder(self, holder: Holder) -> BudgetHolder:
        found = self.holders.describe(holder)
        assert found
        return found
