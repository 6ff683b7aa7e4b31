"""The host that takes a ticket: it claims the job, makes the attempt, and reports to its origin.

That work belongs to the daemon and is in its journal. The worker only watches it, so a worker
that comes back finds it again.
"""

import hashlib
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
import anyio.abc
import structlog

from agentd.errors import AgentdError, Conflict
from agentd.features.cluster import transfer
from agentd.features.cluster.intake import Intake
from agentd.features.cluster.messages import (
    MAX_PART,
    Claim,
    Describe,
    Excerpt,
    Grant,
    Peek,
    Presence,
    Probe,
    Receipt,
    Report,
    Ticket,
    Usage,
)
from agentd.features.cluster.messenger import Messenger, from_text, parse
from agentd.features.jobs.journal import Attempt
from agentd.protocol.cluster import TICKET_LIFETIME, TicketState
from agentd.protocol.jobs import AttemptResult, Fault, JobState
from agentd.sessions.hooks import Service
from agentd.sessions.session import Session

TICKET = b"ticket"
"""The context of a ticket's signature."""

_MAX_ORDER = 32 * 2**20
_PAUSE = 1.0
_DECLINED = TicketState(retry_in=0, declined=True)

log = structlog.get_logger()


@dataclass
class _Work:
    origin: str
    is_running: bool = False
    report_now: anyio.Event = field(default_factory=anyio.Event)
    changed: anyio.Event = field(default_factory=anyio.Event)
    state: TicketState = field(default_factory=lambda: TicketState(pending=True))

    def become(self, state: TicketState) -> None:
        self.state, changed, self.changed = state, self.changed, anyio.Event()
        changed.set()


class Runner(Service):
    def __init__(self, intake: Intake, messenger: Messenger, tasks: anyio.abc.TaskGroup) -> None:
        self._intake = intake
        self._hosts = intake.hosts
        self._attempts = intake.attempts
        self._artifacts = intake.attempts.steps.artifacts
        self._messenger = messenger
        self._tasks = tasks
        self._work: dict[str, _Work] = {}
        self._claiming: dict[str, str] = {}
        self._pinging: set[str] = set()

    async def recovered(self, live: list[Session]) -> None:
        for attempt in self._attempts.journal.attempts.values():
            origin = attempt.order.origin or self._hosts.own_name
            self._start(origin, attempt.order.job, partial(self._follow, attempt))

    async def take(self, text: str) -> TicketState:
        """It answers often enough for the worker's heartbeat, with the job ended or not."""
        timeout = self._hosts.settings.timeout
        origin = self._hosts.sender_of(envelope := from_text(text))
        ticket = parse(Ticket, self._hosts.key_of(origin).verify(envelope, TICKET, TICKET_LIFETIME))
        work = self._work.get(ticket.job)
        if origin in self._messenger.silent and not (work and work.is_running):
            self._tasks.start_soon(self._ping, origin)  # meanwhile its jobs hold no place
            return TicketState(retry_in=timeout / 2)
        if work is None:
            if not self._intake.has_room(ticket.person, self._claiming.values()):
                return _DECLINED
            self._claiming[ticket.job] = ticket.person
            work = self._start(origin, ticket.job, partial(self._claim, ticket))
        if work.origin != origin:
            return _DECLINED
        with anyio.move_on_after(timeout / 5):
            await work.changed.wait()
        return work.state

    async def probe(self, host: str, probe: Probe) -> Presence:
        work = self._work.get(probe.job)
        if work and work.origin == host:
            work.report_now.set()
        return Presence(has_job=work is not None and work.origin == host)

    async def peek(self, host: str, peek: Peek) -> Excerpt:
        for (job, number), attempt in self._attempts.journal.attempts.items():
            if (job, attempt.order.origin) == (peek.job, host):
                written = await self._attempts.so_far(job, number, peek.name)
                part = written or self._artifacts.read(job, number, peek.name, MAX_PART)
                return Excerpt(part=part[:MAX_PART])
        return Excerpt()

    def _start(self, origin: str, job: str, do: Callable[[_Work], Awaitable[TicketState]]) -> _Work:
        work = self._work[job] = _Work(origin)

        async def run() -> None:
            try:
                state = await do(work)
            except (AgentdError, sqlite3.OperationalError) as error:
                log.warning("a job was not claimed", job=job, origin=origin, cause=str(error))
                state = _DECLINED
            except Exception:  # one job's failure must cost no other
                log.exception("a job of the cluster failed in agentd", job=job, origin=origin)
                state = _DECLINED
            self._claiming.pop(job, None)
            if self._work.get(job) is work:  # the journal may have had two attempts at it
                del self._work[job]
            work.become(state)

        self._tasks.start_soon(run)
        return work

    async def _ping(self, host: str) -> None:
        if host not in self._pinging:
            self._pinging.add(host)
            with suppress(AgentdError):
                await self._messenger.call(host, Describe())
            self._pinging.remove(host)

    async def _claim(self, ticket: Ticket, work: _Work) -> TicketState:
        # Twice the time, since the origin may first wait for another host.
        call = partial(self._messenger.call, work.origin, timeout=2 * self._hosts.settings.timeout)
        refusal = self._intake.refusal(work.origin, ticket.person, ticket.project)
        grant: Grant = await call(Claim(job=ticket.job, refusal=refusal))
        if grant.attempt is None:
            return _DECLINED if grant.retry_in == 0 else TicketState(retry_in=grant.retry_in)
        content = part = grant.part
        while part and len(content) < min(grant.size, _MAX_ORDER):
            content += (part := (await call(Claim(job=ticket.job, offset=len(content)))).part)
        if hashlib.sha256(content).hexdigest() != grant.digest:
            raise Conflict("order_changed", "its order changed while it was sent", "claim it again")
        try:
            order = self._intake.admit(work.origin, ticket, grant.attempt, content)
        except AgentdError as error:
            result = _refused(grant.attempt, self._hosts.own_name, error)
            receipt: Receipt = await call(
                Report(job=ticket.job, attempt=grant.attempt, result=result)
            )
            return TicketState(retry_in=receipt.retry_in)
        self._attempts.begin(order)
        del self._claiming[ticket.job]
        return await self._follow(self._attempts.journal.attempts[order.job, order.attempt], work)

    async def _follow(self, attempt: Attempt, work: _Work) -> TicketState:
        work.is_running = True
        async with anyio.create_task_group() as meanwhile:
            meanwhile.start_soon(self._report_progress, attempt, work)
            await self._attempts.result(*attempt.key)
            meanwhile.cancel_scope.cancel()
        work.is_running = False
        work.become(TicketState(pending=True, delivering=True))
        receipt = await self._deliver(attempt, work)
        if attempt.order.origin:
            self._artifacts.remove(attempt.order.job)
        self._attempts.forget(*attempt.key)
        return TicketState(retry_in=receipt.retry_in)

    async def _report_progress(self, attempt: Attempt, work: _Work) -> None:
        """So that the origin's budgets count what it spends, and the origin can stop it."""
        while not attempt.cancelled:
            with anyio.move_on_after(self._hosts.settings.timeout):
                await work.report_now.wait()
            work.report_now = anyio.Event()
            stop = self._distrust(attempt)
            with suppress(AgentdError, sqlite3.OperationalError):
                stop = stop or (await self._messenger.call(work.origin, self._report(attempt))).stop
                if stop and not attempt.result:
                    self._attempts.cancel(*attempt.key, stop)

    def _distrust(self, attempt: Attempt) -> Fault | None:
        """The settings may have been reloaded."""
        order = attempt.order
        person = self._hosts.people.by_uid(order.uid)
        if order.origin and person:
            return self._intake.refusal(order.origin, person.name, None)
        return None

    async def _deliver(self, attempt: Attempt, work: _Work) -> Receipt:
        """It goes on for as long as the origin would have kept the job."""
        result, offset, failures = attempt.result, 0, 0
        assert result
        # A crash may have come after its files were delivered and removed, or have cut them short.
        result = replace(result, artifacts=self._artifacts.sizes(*attempt.key))
        while time.time() < result.ended_at + self._hosts.config.settings.jobs.keep:
            try:
                part = b""
                if attempt.order.origin:
                    part = transfer.read(self._artifacts, attempt.order.job, result, offset)
                fields = {"result": result, "offset": offset, "part": part}
                report = self._report(attempt).model_copy(update=fields)
                receipt = await self._messenger.call(work.origin, report)
                if receipt.offset is None:
                    return receipt
                if receipt.offset == offset:
                    raise OSError("its files are shorter than its result says")
                offset = receipt.offset
            except (AgentdError, OSError, sqlite3.OperationalError) as error:
                if not failures:
                    log.warning("a result waits", job=attempt.order.job, cause=str(error))
                failures += 1
                await anyio.sleep(min(failures * _PAUSE, self._hosts.settings.timeout))
        return Receipt()

    def _report(self, attempt: Attempt) -> Report:
        sessions = [step.session for step in attempt.steps.values()]
        usage = tuple(
            Usage(run=run, account=account, spent=spent)
            for run, account, spent in self._attempts.usage.calls_of(sessions)
        )
        return Report(job=attempt.order.job, attempt=attempt.order.attempt, usage=usage)


def _refused(attempt: int, host: str, error: AgentdError) -> AttemptResult:
    now, fault = time.time(), Fault(error.code, error.cause, error.remedy)
    return AttemptResult(attempt, JobState.FAILED, host, now, now, fault)
