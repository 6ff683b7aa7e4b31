"""Budgets of tokens and of time: counting what is used, and stopping what has used too much."""

import math
import sqlite3
import time
from collections.abc import Collection
from contextlib import suppress

import anyio
import anyio.abc

from agentd.errors import TooMany
from agentd.features.limits.limits import Allowance
from agentd.features.network.gateway import GatewayService
from agentd.gateway.messages import OverBudget, Spent, Tally
from agentd.gateway.usage_store import DAY, Payer, UsageStore
from agentd.people.callers import Caller
from agentd.protocol.usage import Grouping, Usage
from agentd.sessions.records import Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import Participant, Start
from agentd.settings import Config

# Time for the agent to show why its call was refused.
_LAST_WORDS = 0.5
# In a record's notes: the sessions whose tokens count against its budget, and the reverse.
_DEPENDANTS, _PAYERS = "dependants", "payers"
_TOMORROW = "wait for midnight (UTC), or ask an administrator to raise limits.{}"


class Budgets(Participant):
    def __init__(
        self,
        config: Config,
        gateway: GatewayService,
        ledger: UsageStore,
        sessions: Sessions,
        records: Records,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._config = config
        self._gateway = gateway
        self._ledger = ledger
        self._sessions = sessions
        self._records = records
        self._tasks = tasks
        self._another_started = anyio.Event()
        gateway.listeners.append(self._heard)
        gateway.ceiling = self._ceiling

    async def usage(self, caller: Caller, by: Collection[Grouping], days: int) -> list[Usage]:
        await self._gateway.link.settle()
        live = [(_payer(s.record), s.record.started_at) for s in self._running()]
        return self._ledger.sums(by, days, None if caller.admin else caller.uid, live)

    def require_tokens(self, session: Session) -> None:
        if self._left_of_budgets(session.record) <= 0:
            cause = "this session and its guest calls have used up their token budget"
            raise TooMany("over_budget", cause, "see what was used with `agentctl usage`")

    def charge_to(self, payer: Session, dependant: Session) -> None:
        """From now on the one draws on the other's budget too, and on any that that draws on."""
        payers = self._budget_holders(payer.record)
        dependant.record.notes[_PAYERS] = [record.id for record in payers]
        for record in payers:
            record.notes.setdefault(_DEPENDANTS, []).append(dependant.id)
            self._records.save(record)

    async def prepare(self, start: Start) -> None:
        person = start.person
        if self._seconds_left(person.uid) <= 0:
            cause = f"the sessions of {person.name} have used today's time"
            raise TooMany("daily_time", cause, _TOMORROW.format("daily_time"))
        if start.brokered and self._tokens_left_today(person.uid) <= 0:
            start.notices.append("today's tokens are used up: a model call will end this session")
        if start.session:
            self._another_started.set()
            self._another_started = anyio.Event()

    async def monitor(self, session: Session) -> None:
        """Sleep until the person's time must be up: each of their sessions is using it."""
        uid = session.record.uid
        while (left := self._seconds_left(uid)) > 0:
            if left == math.inf:
                return
            with anyio.move_on_after(max(left / max(len(self._running(uid)), 1), 0.05)):
                await self._another_started.wait()
        await self._sessions.stop(session, "daily_time")

    async def ended(self, session: Session) -> None:
        record = session.record
        ending = self._records.exit_of(session.id)
        # After a reboot nobody knows when it ended.
        if not session.failed_to_start and record.ended_by != "reboot":
            end = ending.at if ending else time.time()
            self._ledger.enter_time(_payer(record), record.started_at, end)

    def _heard(self, record: Record, run: str, tally: Tally) -> None:
        if isinstance(tally, Spent):
            self._ledger.enter_tokens(_payer(record), run, tally)
            is_shared = record.notes.get(_PAYERS) or record.notes.get(_DEPENDANTS)
            if is_shared or self._config.settings.limits.daily_tokens:
                for session in self._running(record.uid):
                    self._gateway.link.renew(session.id)
        elif isinstance(tally, OverBudget):
            left = self._tokens_left(record)
            reason = min(left, key=left.__getitem__)
            if left[reason] > 0:  # a new day has begun
                self._gateway.link.renew(record.id)
            elif not record.ended_by and (live := self._sessions.live.get(record.id)):
                record.ended_by = reason
                self._tasks.start_soon(self._stop, live, reason)

    async def _stop(self, session: Session, reason: str) -> None:
        with anyio.move_on_after(_LAST_WORDS):
            await session.ended()
        await self._sessions.stop(session, reason)

    def _ceiling(self, run: str, session: str) -> int | None:
        record = self._sessions.live[session].record
        with suppress(sqlite3.Error):
            left = min(self._tokens_left(record).values())
            if left == math.inf:
                return None
            return self._ledger.tokens_counted_by(run, session) + int(left)
        return 0

    def _tokens_left(self, record: Record) -> dict[str, float]:
        """By the name of each budget."""
        return {
            "max_tokens": self._left_of_budgets(record),
            "daily_tokens": self._tokens_left_today(record.uid),
        }

    def _left_of_budgets(self, record: Record) -> float:
        left = math.inf
        for holder in self._budget_holders(record):
            spent = self._ledger.session_tokens(holder.id, *holder.notes.get(_DEPENDANTS, ()))
            left = min(left, (Allowance.of(holder).max_tokens or 0) - spent)
        return left

    def _budget_holders(self, record: Record) -> list[Record]:
        """A payer that has ended is left out: its dependants are ending with it."""
        live = self._sessions.live
        payers = [live[payer].record for payer in record.notes.get(_PAYERS, ()) if payer in live]
        return [holder for holder in (record, *payers) if Allowance.of(holder).max_tokens]

    def _tokens_left_today(self, uid: int) -> float:
        most = self._config.settings.limits.daily_tokens
        return most - self._ledger.tokens_today(uid) if most else math.inf

    def _seconds_left(self, uid: int) -> float:
        most, now = self._config.settings.limits.daily_time, time.time()
        if not most:
            return math.inf
        running = sum(min(now - s.record.started_at, now % DAY) for s in self._running(uid))
        return most - self._ledger.seconds_today(uid) - running

    def _running(self, uid: int | None = None) -> list[Session]:
        listed = self._sessions.listed()
        return [s for s in listed if s.pidfd is not None and uid in (None, s.record.uid)]


def _payer(record: Record) -> Payer:
    return Payer(record.id, record.uid, record.person, record.project)
