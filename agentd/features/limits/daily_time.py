"""The time for which one person's sessions may run in a day."""

import math
import time

import anyio

from agentd.errors import TooMany
from agentd.gateway.usage_store import DAY, UsageStore, day_of
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import StartContext
from agentd.settings import Config


class DailyTime(SessionHooks):
    def __init__(self, config: Config, usage: UsageStore, sessions: Sessions) -> None:
        self._config = config
        self._usage = usage
        self._sessions = sessions
        self._another_started = anyio.Event()

    def admit(self, ctx: StartContext) -> None:
        if self._seconds_left(ctx.person.uid) <= 0:
            cause = f"the sessions of {ctx.person.name} have used today's time"
            remedy = "wait for midnight (UTC), or ask an administrator to raise limits.daily_time"
            raise TooMany("daily_time", cause, remedy)
        if ctx.live:
            self._another_started.set()
            self._another_started = anyio.Event()

    async def monitor(self, session: Session) -> None:
        """Stop the session when the person's time is up. All their sessions draw on it."""
        uid = session.record.uid
        while (left := self._seconds_left(uid)) > 0:
            if left == math.inf:
                return
            with anyio.move_on_after(max(left / max(len(self._running(uid)), 1), 0.05)):
                await self._another_started.wait()
        await self._sessions.stop(session, "daily_time")

    def _seconds_left(self, uid: int) -> float:
        most, now = self._config.settings.limits.daily_time, time.time()
        if not most:
            return math.inf
        running = sum(min(now - s.record.started_at, now % DAY) for s in self._running(uid))
        return most - self._usage.seconds_on(day_of(now), uid) - running

    def _running(self, uid: int) -> list[Session]:
        """Those that use time. A worktree's set-up runs in the time of its parent."""
        listed = (session for session in self._sessions.listed() if not session.parent)
        return [s for s in listed if s.pidfd is not None and s.record.uid == uid]
