"""Making attempts at jobs on this host, for whichever engine asks."""

import socket
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
import anyio.abc
import structlog

from agentd.errors import AgentdError
from agentd.features.jobs import commands, faults
from agentd.features.jobs.checkouts import Checkouts
from agentd.features.jobs.journal import Attempt, AttemptJournal, Failure, Outcome, OwnCheckout
from agentd.features.jobs.orders import Order
from agentd.features.jobs.rollback import Rollback
from agentd.features.jobs.steps import CHECK, PUSH, WORK, Steps
from agentd.gateway.usage_store import UsageStore
from agentd.people.limits import PersonLimits
from agentd.protocol.jobs import Artifact, AttemptResult, Fault, JobState, branch_of
from agentd.protocol.sessions import StartSession
from agentd.sessions.hooks import Service
from agentd.sessions.links import JOB
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.settings import Config

log = structlog.get_logger()


@dataclass(frozen=True)
class Attempts(Service):
    config: Config
    journal: AttemptJournal
    steps: Steps
    checkouts: Checkouts
    rollback: Rollback
    sessions: Sessions
    limits: PersonLimits
    usage: UsageStore
    tasks: anyio.abc.TaskGroup
    host: str = field(default_factory=socket.gethostname)
    _finished: dict[tuple[str, int], anyio.Event] = field(default_factory=dict)

    def count(self, uid: int | None = None) -> int:
        """Of those that are under way."""
        attempts = self.journal.attempts.values()
        return sum(uid in (None, each.order.uid) and not each.result for each in attempts)

    def has_room(self, uid: int, promised: Sequence[int] = ()) -> bool:
        """An attempt keeps its place between its sessions. Some places are left to people.

        `promised` has the person of each attempt that is about to begin.
        """
        settings = self.config.settings
        if self.sessions.is_closing or self.count() + len(promised) >= settings.jobs.parallel:
            return False
        others = [
            s.record.uid for s in self.sessions.listed() if not (JOB.get(s.record) or s.parent)
        ]
        others += promised
        own_limit = self.limits.of(uid, "sessions_per_person").value
        return all(
            not most or taken < max(most - settings.jobs.reserve, 1)
            for taken, most in (
                (self.count() + len(others), settings.limits.sessions),
                (self.count(uid) + others.count(uid), own_limit),
            )
        )

    def begin(self, order: Order) -> None:
        """Nothing happens if that attempt has begun already."""
        if (order.job, order.attempt) not in self.journal.attempts:
            attempt = Attempt(order, time.time())
            self.journal.save(attempt)
            self.journal.database.on_commit(lambda: self.tasks.start_soon(self._run, attempt))

    async def result(self, job: str, number: int) -> AttemptResult:
        attempt = self.journal.attempts[job, number]
        while attempt.result is None:
            await self._finished.setdefault(attempt.key, anyio.Event()).wait()
        return attempt.result

    def session(self, job: str, number: int) -> Session | None:
        attempt = self.journal.attempts.get((job, number))
        return next(iter(self.steps.live(attempt)), None) if attempt else None

    async def so_far(self, job: str, number: int, name: Artifact) -> bytes | None:
        """Of an artifact that is still being written on this host."""
        attempt = self.journal.attempts.get((job, number))
        return await self.steps.so_far(attempt, name) if attempt else None

    def cancel(self, job: str, number: int, fault: Fault) -> None:
        attempt = self.journal.attempts[job, number]
        attempt.cancelled = fault
        self._stop(attempt)
        self.journal.save(attempt)

    def forget(self, job: str, number: int) -> None:
        """Once its result is safe with the engine."""
        self.journal.forget(self.journal.attempts[job, number])

    async def recovered(self, live: list[Session]) -> None:
        for attempt in self.journal.attempts.values():
            if attempt.cancelled:
                self._stop(attempt)
            if not attempt.result:
                self.tasks.start_soon(self._run, attempt)

    def _stop(self, attempt: Attempt) -> None:
        for session in self.steps.live(attempt):
            self.tasks.start_soon(self.sessions.stop, session, "stop")

    async def _run(self, attempt: Attempt) -> None:
        """A new daemon runs this again from the top, and the steps that are done return at once."""
        attempt.outcome = attempt.outcome or await self._outcome(attempt, self._work)
        if attempt.checkout:
            fault = (await self._outcome(attempt, self.checkouts.leave)).fault
            if fault and fault != attempt.outcome.fault:  # or it could not be made either
                name = attempt.checkout.name
                attempt.notice(f"{name} could not be removed: {fault.cause}; {fault.remedy}")
        attempt.result = self._result(attempt, attempt.outcome)
        with suppress(sqlite3.OperationalError):  # the steps would lead a new daemon to the same
            self.journal.save(attempt)
        if finished := self._finished.pop(attempt.key, None):
            finished.set()

    async def _outcome(
        self, attempt: Attempt, part: Callable[[Attempt], Awaitable[None]]
    ) -> Outcome:
        try:
            await part(attempt)
        except Failure as raised:
            failure = raised
        except AgentdError as error:
            if self.sessions.is_closing:  # which has ended our git; the next daemon goes on
                await anyio.sleep_forever()
            failure = Failure.of(error)
        except Exception as error:  # one job's failure must cost no other
            log.exception("a job failed in agentd", job=attempt.order.job)
            fault = Fault("internal_error", f"agentd failed: {error}", "see the daemon's log")
            failure = Failure(fault, retryable=True)
        else:
            return Outcome()
        return Outcome(failure.fault, failure.retryable)

    async def _work(self, attempt: Attempt) -> None:
        spec = attempt.order.spec
        if WORK not in attempt.steps and attempt.checkout is None:
            await self.rollback.before(attempt)
        request = await self.checkouts.enter(attempt)
        await self.steps.run(attempt, WORK, request, text=spec.text, stdin=spec.input or "")
        await self.checkouts.take_patch(attempt)
        if spec.check:
            await self.steps.run(attempt, CHECK, commands.check(request, spec.check))
        if spec.push:
            await self._push(attempt, request, branch_of(spec.push, attempt.order.job))

    async def _push(self, attempt: Attempt, work: StartSession, branch: str) -> None:
        checkout = attempt.checkout
        assert checkout and checkout.commit
        if checkout.commit == checkout.base:
            return attempt.notice("it changed nothing, so nothing was pushed")
        request = commands.push(work, attempt.order.repo, checkout.commit, branch)
        await self.steps.run(attempt, PUSH, request)

    def _result(self, attempt: Attempt, outcome: Outcome) -> AttemptResult:
        fault = (attempt.cancelled or outcome.fault) if outcome.fault else None
        checkout, push = attempt.checkout or OwnCheckout(""), attempt.steps.get(PUSH)
        state = JobState.SUCCEEDED
        if fault:
            state = JobState.CANCELLED if fault.code == faults.STOPPED else JobState.FAILED
        sessions = tuple(step.session for step in attempt.steps.values())
        spend, work = self.usage.spend_of_sessions(sessions), attempt.steps.get(WORK)
        return AttemptResult(
            attempt=attempt.order.attempt,
            state=state,
            host=self.host,
            started_at=attempt.started_at,
            ended_at=time.time(),
            fault=fault,
            retryable=state is JobState.FAILED and outcome.retryable,
            exit_code=work.exit_code if work else None,
            sessions=sessions,
            artifacts=self.steps.artifacts.sizes(*attempt.key),
            tokens=int(spend.tokens) or None,
            cost=round(spend.cost, 9) if spend.tokens and not spend.unpriced else None,
            notices=tuple(attempt.notices),
            base=checkout.base,
            files_changed=checkout.files_changed,
            pushed=checkout.commit if push and push.exit_code == 0 else None,
        )
