"""How far each attempt on this host has got, so that a new daemon goes on from there."""

import json
from dataclasses import dataclass, field

from agentd.errors import AgentdError
from agentd.features.jobs.orders import Order
from agentd.protocol import wire
from agentd.protocol.jobs import AttemptResult, Fault
from agentd.store.database import Database


class Failure(Exception):
    """It ends an attempt."""

    def __init__(self, fault: Fault, *, retryable: bool) -> None:
        super().__init__(fault.cause)
        self.fault = fault
        self.retryable = retryable

    @classmethod
    def of(cls, error: AgentdError) -> "Failure":
        """A refusal would only repeat. What the host lacks now, it may have later."""
        return cls(Fault(error.code, error.cause, error.remedy), retryable=error.status >= 500)


@dataclass
class Step:
    """A session of an attempt's."""

    session: str
    has_ended: bool = False
    exit_code: int | None = None
    fault: Fault | None = None
    retryable: bool = False


@dataclass(frozen=True)
class Outcome:
    fault: Fault | None = None
    retryable: bool = False


@dataclass
class OwnCheckout:
    """An attempt's worktree or clone. It is noted before any of it is made."""

    name: str
    """Of the worktree, or of the project that the clone is."""
    base: str | None = None
    """The commit that it starts from, once it is whole."""
    commit: str | None = None
    """One that has all the work, once the patch is stored."""
    files_changed: int | None = None
    why_kept: str | None = None
    """It has something that no patch has."""


@dataclass
class Attempt:
    """Stored as JSON, so a field that is added later needs a default."""

    order: Order
    started_at: float
    steps: dict[str, Step] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    cancelled: Fault | None = None
    checkout: OwnCheckout | None = None
    outcome: Outcome | None = None
    """With that, only the clearing up is left."""
    result: AttemptResult | None = None

    @property
    def key(self) -> tuple[str, int]:
        return self.order.job, self.order.attempt

    def notice(self, *texts: str) -> None:
        self.notices = list(dict.fromkeys([*self.notices, *texts]))


class AttemptJournal:
    def __init__(self, database: Database) -> None:
        self.database = database
        rows = database.execute("SELECT attempt FROM job_attempts")
        stored = (wire.decode(Attempt, json.loads(text)) for (text,) in rows)
        self.attempts = {attempt.key: attempt for attempt in stored}

    def save(self, attempt: Attempt) -> None:
        with self.database:
            values = *attempt.key, json.dumps(wire.encode(attempt))
            self.database.execute("INSERT OR REPLACE INTO job_attempts VALUES (?, ?, ?)", values)
            self.database.on_commit(lambda: self.attempts.update({attempt.key: attempt}))

    def forget(self, attempt: Attempt) -> None:
        with self.database:
            statement = "DELETE FROM job_attempts WHERE job = ? AND number = ?"
            self.database.execute(statement, attempt.key)
            self.database.on_commit(lambda: self.attempts.__delitem__(attempt.key))
