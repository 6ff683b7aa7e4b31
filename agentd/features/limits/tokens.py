"""How many tokens a session may still use: of its budget, its callers' budgets and the day's."""

import math
import sqlite3
from contextlib import suppress
from dataclasses import dataclass

from agentd.errors import TooMany
from agentd.features.limits.limits import Allowance
from agentd.gateway.usage_store import UsageStore
from agentd.sessions.records import Note, Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.settings import Config

# The sessions whose tokens count against this one's budget, and the reverse.
_DEPENDANTS, _PAYERS = Note("dependants", list[str]), Note("payers", list[str])


@dataclass(frozen=True)
class TokenBudgets:
    config: Config
    usage: UsageStore
    sessions: Sessions
    records: Records

    def ceiling(self, run: str, session: str) -> int | None:
        """The token count, as the gateway `run` counts, at which it must refuse the session."""
        record = self.sessions.live[session].record
        with suppress(sqlite3.Error):
            left = min(self.left(record).values())
            if left == math.inf:
                return None
            return self.usage.tokens_counted_by(run, session) + int(left)
        return 0

    def require_tokens(self, session: Session) -> None:
        if self._left_of_budgets(session.record) <= 0:
            cause = "this session and its guest calls have used up their token budget"
            raise TooMany("over_budget", cause, "see what was used with `agentctl usage`")

    def charge_to(self, payer: Session, dependant: Session) -> None:
        """From now on the dependant also draws on every budget that the payer draws on."""
        payers = self._budget_holders(payer.record)
        _PAYERS.set(dependant.record, [record.id for record in payers])
        for record in payers:
            _DEPENDANTS.set(record, [*(_DEPENDANTS.get(record) or ()), dependant.id])
            self.records.save(record)

    def is_shared(self, record: Record) -> bool:
        """Whether what this session uses can lower another's ceiling."""
        daily = self.config.settings.limits.daily_tokens
        return bool(daily or _PAYERS.get(record) or _DEPENDANTS.get(record))

    def left(self, record: Record) -> dict[str, float]:
        """The tokens that are left, by the name of each budget."""
        own, today = self._left_of_budgets(record), self.left_today(record.uid)
        return {"max_tokens": own, "daily_tokens": today}

    def left_today(self, uid: int) -> float:
        most = self.config.settings.limits.daily_tokens
        return most - self.usage.tokens_today(uid) if most else math.inf

    def _left_of_budgets(self, record: Record) -> float:
        left = math.inf
        for holder in self._budget_holders(record):
            spent = self.usage.session_tokens(holder.id, *(_DEPENDANTS.get(holder) or ()))
            left = min(left, (Allowance.of(holder).max_tokens or 0) - spent)
        return left

    def _budget_holders(self, record: Record) -> list[Record]:
        """A payer that has ended still counts: a conversation may sleep while it is answered."""
        found = map(self.sessions.by_id, _PAYERS.get(record) or ())
        payers = [payer.record for payer in found if payer]
        return [holder for holder in (record, *payers) if Allowance.of(holder).max_tokens]
