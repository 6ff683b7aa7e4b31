"""Stopping a session that has done nothing for as long as it may."""

import time
from dataclasses import dataclass

import anyio

from agentd.confine import cgroups
from agentd.errors import AgentdError
from agentd.features.limits.limits import Allowance
from agentd.features.network.gateway import GatewayService
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.terminals import Terminals

# Polling a few times in each period costs less than following every byte, and is one poll late.
POLLS = 4
# The share of a core that counts as activity. An agent at its prompt still runs timers.
BUSY = 0.05


@dataclass(frozen=True, eq=False)
class IdleMonitor(SessionHooks):
    gateway: GatewayService
    sessions: Sessions
    terminals: Terminals

    async def monitor(self, session: Session) -> None:
        allowed = Allowance.of(session.record).idle
        if not allowed:
            return
        interval, quiet_polls = allowed / POLLS, 0
        screen, cpu = await self._screen(session), _cpu_seconds(session)
        while quiet_polls < POLLS:
            await anyio.sleep(interval)
            last_screen, screen = screen, await self._screen(session)
            last_cpu, cpu = cpu, _cpu_seconds(session)
            silence = await self.gateway.client.settle(session.id)
            has_talked = silence is not None and silence < interval
            is_used = has_talked or session.entered_at > time.monotonic() - interval
            is_busy = is_used or screen != last_screen or cpu - last_cpu > BUSY * interval
            quiet_polls = 0 if is_busy else quiet_polls + 1
        await self.sessions.stop(session, "idle")

    async def _screen(self, session: Session) -> object:
        try:
            return await self.terminals.all_screens(session)
        except AgentdError:
            return object()  # Equal to nothing: what we cannot see is not known to be idle.


def _cpu_seconds(session: Session) -> float:
    return cgroups.usage(session.cgroups).cpu_seconds or 0
