"""What is left of each budget that a session draws on."""

import math
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from agentd.errors import TooMany
from agentd.features.budgets.holders import BudgetHolders
from agentd.features.budgets.store import Budget, BudgetStore, span_of
from agentd.features.limits.limits import Allowance
from agentd.features.usage.payers import Payers
from agentd.gateway.charges import DOLLAR_DIGITS
from agentd.gateway.messages import Admit, Ceiling
from agentd.gateway.usage_store import Payer, Spend, UsageStore
from agentd.gateway.vault import Holder
from agentd.people.limits import PersonLimits
from agentd.protocol.budgets import Period, Unit
from agentd.protocol.secrets import Scope
from agentd.sessions.records import Note, Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session

# The sessions whose tokens count against this one's budget, and the reverse.
_DEPENDANTS, _PAYERS = Note("dependants", list[str]), Note("payers", list[str])

_UNKNOWN = Ceiling(
    amount=0, cause="agentd cannot read what was spent", remedy="see `agentctl doctor`"
)


@dataclass(frozen=True)
class Balance:
    whose: Holder | str
    """For a session's own budget, its id."""
    title: str
    unit: Unit
    limit: float
    used: float
    budget: Budget | None = None
    """None for a session's own."""
    ends_session: str | None = None
    """The reason for which a session is stopped when it is refused, if it is."""

    @property
    def left(self) -> float:
        return round(self.limit - self.used, DOLLAR_DIGITS)

    @property
    def percent(self) -> int:
        """How much is used, rounded down, and at most 100."""
        return (
            100 if self.left <= 0 else min(math.floor(round(100 * self.used / self.limit, 6)), 99)
        )


def amount_of(spend: Spend, unit: Unit) -> float:
    return round(spend.cost, DOLLAR_DIGITS) if unit is Unit.USD else spend.tokens


@dataclass(frozen=True)
class Balances:
    limits: PersonLimits
    budgets: BudgetStore
    holders: BudgetHolders
    usage: UsageStore
    payers: Payers
    sessions: Sessions
    records: Records

    def of_session(self, record: Record) -> list[Balance]:
        return [*self._of_callers(record), *self.of_payer(self.payers.of(record))]

    def of_payer(self, payer: Payer) -> list[Balance]:
        balances = [self.of(each) for holder in payer.holders for each in self.budgets.of(holder)]
        if most := self.limits.of(payer.uid, "daily_tokens").value:
            budget = Budget(Holder(Scope.PERSON, payer.uid), Period.DAILY, Unit.TOKENS, most, True)
            balances.append(self.of(budget, ends_session="daily_tokens"))
        return balances

    def of(self, budget: Budget, ends_session: str | None = None) -> Balance:
        holder, unit = self.holders.describe(budget.holder), budget.unit
        whose = holder.name if holder else "a removed one"
        whose = (
            whose if budget.holder.scope is Scope.PERSON else f"the {budget.holder.scope} {whose}"
        )
        title = f"the {budget.period} budget of {whose} ({unit.with_amount(budget.limit)})"
        used = amount_of(self.spend_in(budget), unit)
        return Balance(budget.holder, title, unit, budget.limit, used, budget, ends_session)

    def spend_in(self, budget: Budget) -> Spend:
        start, _ = span_of(budget.period, time.time())
        return self.usage.spend_of(budget.holder, start.date().isoformat())

    def drawn_on_by(self, record: Record) -> set[Holder | str]:
        """Every `Balance.whose` that the session could have."""
        return {record.id, *(_PAYERS.get(record) or ()), *self.payers.of(record).holders}

    def with_ceilings(self, run: str, policy: Admit) -> Admit:
        """Add the counts, as the gateway `run` counts, at which it must refuse the session."""
        if not policy.keys:
            return policy
        record = self.sessions.live[policy.session].record
        try:
            balances, counted = self.of_session(record), self.usage.counted_by(run, record.id)
            tokens = self._ceiling(record, balances, counted, Unit.TOKENS)
            cost = self._ceiling(record, balances, counted, Unit.USD)
        except sqlite3.Error:
            tokens, cost = _UNKNOWN, None
        return policy.model_copy(update={"token_ceiling": tokens, "cost_ceiling": cost})

    def refusal(self, record: Record) -> TooMany | None:
        """Why the session's model calls are refused, if they are."""
        if self.payers.of(record).unmetered:
            return None
        return self.refusal_by(self.of_session(record), record.uid)

    def refusal_by(self, balances: list[Balance], uid: int) -> TooMany | None:
        """Of several that are spent, it names the one that lasts longest."""
        if not (spent := [balance for balance in balances if balance.left <= 0]):
            return None
        last = max(spent, key=lambda b: b.budget is None or b.budget.period is Period.MONTHLY)
        return TooMany("over_budget", *self._explain(last, uid))

    def charge_to(self, payer: Session, dependant: Session) -> None:
        """From now on the dependant also draws on the payer's own budget, and its callers'."""
        payers = self._budget_holders(payer.record)
        _PAYERS.set(dependant.record, [record.id for record in payers])
        for record in payers:
            _DEPENDANTS.set(record, [*(_DEPENDANTS.get(record) or ()), dependant.id])
            self.records.save(record)

    def _ceiling(
        self, record: Record, balances: list[Balance], counted: Spend, unit: Unit
    ) -> Ceiling | None:
        if not (in_unit := [balance for balance in balances if balance.unit is unit]):
            return None
        least = min(in_unit, key=lambda balance: balance.left)
        cause, remedy = self._explain(least, record.uid)
        amount = amount_of(counted, unit) + least.left if least.left > 0 else 0
        return Ceiling(amount=amount, cause=cause, remedy=remedy)

    def _explain(self, balance: Balance, uid: int) -> tuple[str, str]:
        """The cause of a refusal, and what this person can do about it."""
        cause = f"{balance.title} is spent"
        if (budget := balance.budget) is None:
            return cause, "start another session, with a larger --max-tokens"
        wait = f"wait until {_resets(budget):%Y-%m-%d} at 00:00 UTC"
        holder, person = self.holders.describe(budget.holder), self.holders.people.by_uid(uid)
        is_admin = person is not None and person.admin
        if holder is None:
            return cause, wait
        if balance.ends_session:
            return cause, f"{wait}, or {self.limits.of(uid, 'daily_tokens').remedy}"
        scope = budget.holder.scope
        command = f"agentctl budget set --{scope} {holder.name} --{budget.period} --{budget.unit} N"
        if is_admin or (uid in holder.managers and not budget.locked):
            return cause, f"raise it with `{command}`, or {wait}"
        whom = "" if budget.locked else " or ".join(self.holders.names(holder.managers))
        return cause, f"ask {whom or 'an administrator'} to run `{command}`, or {wait}"

    def _of_callers(self, record: Record) -> Iterator[Balance]:
        for holder in self._budget_holders(record):
            most = Allowance.of(holder).max_tokens or 0
            title = f"the token budget of {holder.name} ({Unit.TOKENS.with_amount(most)})"
            spend = self.usage.spend_of_sessions([holder.id, *(_DEPENDANTS.get(holder) or ())])
            yield Balance(holder.id, title, Unit.TOKENS, most, spend.tokens, None, "max_tokens")

    def _budget_holders(self, record: Record) -> list[Record]:
        """A payer that has ended still counts: a conversation may sleep while it is answered."""
        found = map(self.sessions.by_id, _PAYERS.get(record) or ())
        payers = [payer.record for payer in found if payer]
        return [holder for holder in (record, *payers) if Allowance.of(holder).max_tokens]


def _resets(budget: Budget) -> datetime:
    return span_of(budget.period, time.time())[1]
