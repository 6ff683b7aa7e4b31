"""Storing each session's model calls and time, and what its agent reports."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentd.features.usage.payers import Payers
from agentd.gateway.messages import Spent, Total
from agentd.gateway.usage_store import Payer, UsageStore, day_of
from agentd.protocol.transcript import TurnUsage
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Record, Records
from agentd.sessions.session import Session
from agentd.settings import Config


@dataclass(frozen=True)
class UsageRecorder(SessionHooks):
    config: Config
    store: UsageStore
    payers: Payers
    records: Records
    listeners: Sequence[Callable[[Record, Payer, Spent], None]]
    """Each is told of the calls that are new, once they are stored."""

    def heard(self, record: Record, run: str, total: Total) -> None:
        if isinstance(total, Spent):
            payer = self.payers.of(record)
            new = self.store.enter_calls(payer, run, total)
            for listener in self.listeners if new.calls else ():
                listener(record, payer, new)

    def stage_report(self, record: Record, turn: TurnUsage) -> None:
        """Only where the broker counts nothing, so that no call is shown twice."""
        if (payer := self.payers.of(record)).unmetered:
            counts = turn.input_tokens, turn.cached_tokens, turn.output_tokens
            tokens = sum(filter(None, counts)) or None
            self.store.stage_report(payer, day_of(time.time()), tokens, turn.cost)

    async def ended(self, session: Session) -> None:
        record, now = session.record, time.time()
        ending = self.records.exit_of(session.id)
        # After a reboot nobody knows when it ended.
        if not (session.failed_to_start or session.parent) and record.ended_by != "reboot":
            end = ending.at if ending else now
            self.store.enter_time(self.payers.of(record), record.started_at, end)
        self.store.forget_before(day_of(max(now - self.config.settings.usage.keep, 0)))
