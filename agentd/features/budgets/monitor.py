"""Holding sessions to their budgets, and warning of one that runs low.

The gateway refuses calls by itself, at a ceiling for each session, and so goes on doing that while
no supervisor runs. Sessions that share a budget each get all that is left of it. Their ceilings
are renewed whenever another hundredth of it is gone, which bounds the cost of sharing.
"""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import anyio
import anyio.abc

from agentd.errors import TooMany
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.budgets.balances import Balance, Balances
from agentd.features.network.gateway import GatewayService
from agentd.gateway.messages import OverBudget, Spent, Total
from agentd.gateway.usage_store import DAY, Payer
from agentd.gateway.vault import Holder
from agentd.people.limits import MAY_CHANGE_A_LIMIT
from agentd.protocol.budgets import Unit
from agentd.protocol.daemon import Event
from agentd.protocol.secrets import Scope
from agentd.sessions.events import Events
from agentd.sessions.hooks import Service
from agentd.sessions.records import Purpose, Record
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext

WARNING_PERCENT = 80
# Time for the agent to show why its call was refused.
_EXIT_GRACE = 0.5


class BudgetMonitor(Service):
    def __init__(
        self,
        balances: Balances,
        gateway: GatewayService,
        events: Events,
        audit: AuditRecorder,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self.balances = balances
        self._sessions = balances.sessions
        self._gateway = gateway
        self._events = events
        self._audit = audit
        self._tasks = tasks
        self._outdated = anyio.Event()

    async def open(self) -> None:
        self._events.observers.append(self._notice)
        self._tasks.start_soon(self._keep_ceilings_current)

    def admit(self, ctx: StartContext, spec: SandboxSpec, *, brokered: bool) -> None:
        """A session that is good for nothing but model calls is refused. Any other is told."""
        payer = self.balances.payers.admit(ctx, brokered=brokered)
        balances = self.balances.of_payer(payer) if brokered else []
        if balances:
            spec.policy_notes["budgets"] = "; ".join(map(_state_of, balances))
        if refusal := self.balances.refusal_by(balances, payer.uid):
            if ctx.purpose in (Purpose.ASK, Purpose.CHAT):
                raise refusal
            spec.notices.append(_as_notice(refusal.cause, refusal.remedy))
        else:
            spec.notices += [_state_of(b) for b in balances if b.percent >= WARNING_PERCENT]

    def spent(self, record: Record, payer: Payer, new: Spent) -> None:
        self._note(self.balances.of_session(record), new, record)

    def spent_elsewhere(self, payer: Payer, new: Spent) -> None:
        """By a job of this host's that runs on another."""
        self._note(self.balances.of_payer(payer), new, payer)

    def _note(self, balances: list[Balance], new: Spent, spender: Record | Payer) -> None:
        changed = set()
        for balance in balances:
            added = new.cost if balance.unit is Unit.USD else new.tokens
            before = replace(balance, used=max(balance.used - added, 0)).percent
            if balance.percent != before:
                changed.add(balance.whose)
                self.announce(balance, before, spender)
        if changed:
            self.renew(changed)

    def heard(self, record: Record, run: str, total: Total) -> None:
        if not (isinstance(total, OverBudget) and (live := self._sessions.live.get(record.id))):
            return
        spent = [balance for balance in self.balances.of_session(record) if balance.left <= 0]
        if reason := next((each.ends_session for each in spent if each.ends_session), None):
            if not record.ended_by:
                record.ended_by = reason
                self._tasks.start_soon(self._stop, live, reason)
        elif refusal := self.balances.refusal_by(spent, record.uid):
            if (notice := _as_notice(refusal.cause, refusal.remedy)) not in record.notices:
                record.notices.append(notice)
        else:  # its ceiling was out of date
            self._gateway.client.renew(record.id)

    def announce(
        self, balance: Balance, before: int, spender: Record | Payer | None = None
    ) -> None:
        """Publish an event if the budget has passed a mark since it was `before` percent used."""
        budget, holders = balance.budget, self.balances.holders
        mark = 100 if balance.percent == 100 else WARNING_PERCENT
        holder = budget and holders.describe(budget.holder)
        if not (budget and holder and before < mark <= balance.percent):
            return
        concerned = {*holder.managers, *([spender.uid] if spender else ())}
        if budget.locked:  # nobody else can raise it
            concerned |= {person.uid for person in holders.people.all() if person.admin}
        names = holders.names(concerned)
        type = "budget.spent" if mark == 100 else "budget.warning"
        facts: dict[str, Any] = {
            "scope": budget.holder.scope.value,
            "period": budget.period.value,
            "unit": budget.unit.value,
            "used": balance.used,
            "limit": balance.limit,
        }
        if isinstance(spender, Payer):
            about = {"session": spender.session, "project": spender.project, "holder": holder.name}
            self._audit.attempt(type, spender.person, None, about | facts)
        elif spender:  # or else the budget was lowered, and that request has a record
            self._audit.note(type, spender, holder=holder.name, **facts)
        self._events.publish(
            type,
            person=spender.person if spender else next(iter(holders.names(holder.managers)), None),
            project=holder.name if budget.holder.scope is Scope.PROJECT else None,
            name=holder.name,
            **facts,
            text=_state_of(balance),
            notify=names,
        )

    def renew(self, changed: Collection[Holder | str] | None = None) -> None:
        """Give new ceilings to the sessions that draw on these, or to all."""
        for session in self._sessions.listed():
            if session.pidfd is not None and (
                changed is None or self.balances.drawn_on_by(session.record).intersection(changed)
            ):
                self._gateway.client.renew(session.id)

    async def latest_refusal(self, record: Record) -> TooMany | None:
        """For a turn that has just failed, whose last call we may not have heard of yet."""
        await self.settle()
        return self.balances.refusal(record)

    async def settle(self) -> None:
        """Wait until the gateway has the latest ceilings, and we have its latest counts."""
        await self._gateway.client.settle()

    def _notice(self, event: Event) -> None:
        if event.type.startswith(MAY_CHANGE_A_LIMIT):
            self._outdated.set()

    async def _keep_ceilings_current(self) -> None:
        while True:
            with anyio.move_on_after(DAY - time.time() % DAY):  # a new period begins at midnight
                await self._outdated.wait()
            self._outdated = anyio.Event()
            self.renew()

    async def _stop(self, session: Session, reason: str) -> None:
        with anyio.move_on_after(_EXIT_GRACE):
            await session.ended()
        await self._sessions.stop(session, reason)


def _state_of(balance: Balance) -> str:
    if balance.percent == 100:
        return f"{balance.title} is spent"
    return f"{balance.percent}% of {balance.title} is used"


def _as_notice(cause: str, remedy: str) -> str:
    return f"{cause}, so model calls are refused; {remedy}"
