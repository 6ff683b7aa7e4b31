"""Budgets of tokens and of time: counting what is used, and stopping what has used too much."""

import math
import time
from collections.abc import Collection

import anyio
import anyio.abc

from agentd.errors import TooMany
from agentd.features.limits.tokens import TokenBudgets
from agentd.features.network.gateway import GatewayService
from agentd.gateway.messages import OverBudget, Spent, Total
from agentd.gateway.usage_store import DAY, Payer
from agentd.people.callers import Caller
from agentd.protocol.usage import Grouping, Usage
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config

# Time for the agent to show why its call was refused.
_EXIT_GRACE = 0.5
_TOMORROW = "wait for midnight (UTC), or ask an administrator to raise limits.{}"


class Budgets(SessionHooks):
    def __init__(
        self,
        config: Config,
        gateway: GatewayService,
        tokens: TokenBudgets,
        sessions: Sessions,
        records: Records,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._config = config
        self._gateway = gateway
        self._tokens = tokens
        self._usage = tokens.usage
        self._sessions = sessions
        self._records = records
        self._tasks = tasks
        self._another_started = anyio.Event()
        gateway.listeners.append(self._heard)

    async def usage(self, caller: Caller, by: Collection[Grouping], days: int) -> list[Usage]:
        await self._gateway.client.settle()
        live = [(_payer(s.record), s.record.started_at) for s in self._running()]
        return self._usage.sums(by, days, None if caller.admin else caller.uid, live)

    def admit(self, ctx: StartContext, spec: SandboxSpec, *, brokered: bool) -> None:
        person = ctx.person
        if self._seconds_left(person.uid) <= 0:
            cause = f"the sessions of {person.name} have used today's time"
            raise TooMany("daily_time", cause, _TOMORROW.format("daily_time"))
        if brokered and self._tokens.left_today(person.uid) <= 0:
            spec.notices.append("today's tokens are used up: a model call will end this session")
        if ctx.live:
            self._another_started.set()
            self._another_started = anyio.Event()

    async def monitor(self, session: Session) -> None:
        """Stop the session when the person's daily time is up. All their sessions draw on it."""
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
        if not (session.failed_to_start or session.parent) and record.ended_by != "reboot":
            end = ending.at if ending else time.time()
            self._usage.enter_time(_payer(record), record.started_at, end)

    def _heard(self, record: Record, run: str, total: Total) -> None:
        if isinstance(total, Spent):
            self._usage.enter_tokens(_payer(record), run, total)
            if self._tokens.is_shared(record):
                for session in self._sessions.listed():
                    if session.record.uid == record.uid and session.pidfd is not None:
                        self._gateway.client.renew(session.id)
        elif isinstance(total, OverBudget):
            left = self._tokens.left(record)
            reason = min(left, key=left.__getitem__)
            if left[reason] > 0:  # a new day has begun
                self._gateway.client.renew(record.id)
            elif not record.ended_by and (live := self._sessions.live.get(record.id)):
                record.ended_by = reason
                self._tasks.start_soon(self._stop, live, reason)

    async def _stop(self, session: Session, reason: str) -> None:
        with anyio.move_on_after(_EXIT_GRACE):
            await session.ended()
        await self._sessions.stop(session, reason)

    def _seconds_left(self, uid: int) -> float:
        most, now = self._config.settings.limits.daily_time, time.time()
        if not most:
            return math.inf
        running = sum(min(now - s.record.started_at, now % DAY) for s in self._running(uid))
        return most - self._usage.seconds_today(uid) - running

    def _running(self, uid: int | None = None) -> list[Session]:
        """Those that use time. A worktree's set-up runs in the time of its parent."""
        listed = (session for session in self._sessions.listed() if not session.parent)
        return [s for s in listed if s.pidfd is not None and uid in (None, s.record.uid)]


def _payer(record: Record) -> Payer:
    return Payer(record.id, record.uid, record.person, record.project)
