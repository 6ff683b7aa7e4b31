"""The time for which one person's sessions may run in a day."""

import math
import time
from collections import defaultdict

import anyio

from agentd.errors import TooMany
from agentd.gateway.usage_store import DAY, UsageStore, day_of
from agentd.people.limits import MAY_CHANGE_A_LIMIT, PersonLimits
from agentd.protocol.daemon import Event
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import StartContext


class DailyTime(SessionHooks):
    def __init__(self, limits: PersonLimits, usage: UsageStore, sessions: Sessions) -> None:
        self._limits = limits
        self._usage = usage
        self._sessions = sessions
        self._changed: dict[int, anyio.Event] = defaultdict(anyio.Event)

    def admit(self, ctx: StartContext) -> None:
        if (left := self._seconds_left(ctx.person.uid)) <= 0:
            cause = f"the sessions of {ctx.person.name} have used today's time"
            remedy = self._limits.of(ctx.person.uid, "daily_time").remedy
            raise TooMany("daily_time", cause, f"wait for midnight (UTC), or {remedy}")
        if ctx.live and left < math.inf:
            self._reckon_again(ctx.person.uid)

    def notice(self, event: Event) -> None:
        if event.type.startswith(MAY_CHANGE_A_LIMIT):
            self._reckon_again(*self._changed)

    async def monitor(self, session: Session) -> None:
        """Stop the session when the person's time is up. All their sessions draw on it."""
        uid = session.record.uid
        while (left := self._seconds_left(uid)) > 0:
            with anyio.move_on_after(max(left / max(len(self._running(uid)), 1), 0.05)):
                await self._changed[uid].wait()
        await self._sessions.stop(session, "daily_time")

    def _reckon_again(self, *uids: int) -> None:
        for uid in self._changed.keys() & uids:
            self._changed.pop(uid).set()

    def _seconds_left(self, uid: int) -> float:
        most, now = self._limits.of(uid, "daily_time").value, time.time()
        if not most:
            return math.inf
        running = sum(min(now - s.record.started_at, now % DAY) for s in self._running(uid))
        return most - self._usage.seconds_on(day_of(now), uid) - running

    def _running(self, uid: int) -> list[Session]:
        """Those that use time. A worktree's set-up runs in the time of its parent."""
        listed = (session for session in self._sessions.listed() if not session.parent)
        return [s for s in listed if s.pidfd is not None and s.record.uid == uid]
