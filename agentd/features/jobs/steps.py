"""Running one session of an attempt exactly once, however often the daemon is restarted.

The journal has the session's id before its program runs, and the conversation host has its pipes.
A step is started anew only if its program is known not to have run.
"""

from dataclasses import dataclass, replace
from functools import partial

import anyio
import anyio.lowlevel

from agentd.errors import AgentdError, NotFound, TooMany
from agentd.features.agents.command import Opening
from agentd.features.conversations.ask import AskService
from agentd.features.jobs import faults
from agentd.features.jobs.artifacts import Artifacts
from agentd.features.jobs.journal import Attempt, AttemptJournal, Failure, Step
from agentd.features.jobs.orders import Order
from agentd.people.callers import Caller, later_caller
from agentd.people.slots import People
from agentd.protocol.jobs import Artifact
from agentd.protocol.sessions import StartSession
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.links import JOB, JobStep
from agentd.sessions.records import Purpose
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext

WORK = "work"
CHECK = "check"

_ROOM_INTERVAL = 1.0
_MAX_NOTICES = 20
_EVENTS_AT_ONCE = 1000


@dataclass(frozen=True)
class Steps(SessionHooks):
    journal: AttemptJournal
    artifacts: Artifacts
    people: People
    sessions: Sessions
    asks: AskService

    def caller(self, order: Order) -> Caller:
        """With the rights that the job's person has now."""
        if (person := self.people.by_uid(order.uid)) is None:
            raise NotFound("no_such_person", "its person has been removed", "submit it as another")
        projects = (order.project_id or 0,) if order.is_limited else None
        return later_caller(self.people, person, order.actor, order.token, projects)

    async def run(
        self,
        attempt: Attempt,
        name: str,
        request: StartSession,
        *,
        text: str | None = None,
        stdin: str = "",
    ) -> None:
        """An agent's turn on `text`, or else a command. Raises Failure unless it succeeds."""
        while name not in attempt.steps:
            if attempt.cancelled:
                raise Failure(attempt.cancelled, retryable=False)
            if self.sessions.is_closing:
                await anyio.sleep_forever()  # the next daemon goes on
            try:
                await self._start(attempt, name, request, text, stdin)
            except TooMany as error:
                if error.code != "too_many_sessions":
                    raise
                await anyio.sleep(_ROOM_INTERVAL)  # somebody's own session has taken the place
        step = attempt.steps[name]
        if session := self.sessions.live.get(step.session):
            await session.ended()
        if name not in attempt.steps:  # the last daemon died before the program ran
            return await self.run(attempt, name, request, text=text, stdin=stdin)
        if not step.has_ended:
            raise Failure(faults.LOST, retryable=True)
        if step.fault:
            raise Failure(step.fault, retryable=step.retryable)

    def live(self, attempt: Attempt) -> list[Session]:
        found = (self.sessions.live.get(step.session) for step in attempt.steps.values())
        return list(filter(None, found))

    async def ended(self, session: Session) -> None:
        record, host = session.record, self.asks.host
        if (link := JOB.get(record)) is None:
            return
        attempt = self.journal.attempts.get((link.job, link.attempt))
        step = attempt.steps.get(link.step) if attempt else None
        if attempt and step and step.session == session.id and not step.has_ended:
            if session.failed_to_start or not self.asks.records.may_have_run(record):
                del attempt.steps[link.step]
            else:
                is_turn = record.purpose is Purpose.ASK
                conclude = self._conclude_turn if is_turn else self._conclude_command
                if failure := await conclude(link, session):
                    step.fault, step.retryable = failure.fault, failure.retryable
                step.has_ended, step.exit_code = True, record.exit_code
                notices = dict.fromkeys([*attempt.notices, *record.notices])
                attempt.notices = list(notices)[:_MAX_NOTICES]
            self.journal.save(attempt)
        host.client.forget(session.id)

    async def _start(
        self, attempt: Attempt, name: str, request: StartSession, text: str | None, stdin: str
    ) -> None:
        order, pipeline, host = attempt.order, self.asks.pipeline, self.asks.host
        caller, channel = self.caller(order), order.spec.channel
        suffix = "" if name == WORK else f"-{name}"
        request = replace(request, name=f"job-{order.job}{suffix}", terminal=False)
        host.client.warm_up()
        if text is not None:
            request = pipeline.defaults.with_agent(caller, request)
            async with self.asks.starting(caller, request, channel=channel) as (ctx, spec):
                self._note(attempt, name, ctx, spec)
                await self.asks.launch(ctx, spec, Opening(text))
        else:
            starting = pipeline.starter.starting(caller, request, channel=channel, one_shot=True)
            async with starting as (ctx, spec):
                self._note(attempt, name, ctx, spec)
                await pipeline.launch(ctx, spec, Opening(), partial(host.keep, stdin=stdin))

    def _note(self, attempt: Attempt, name: str, ctx: StartContext, spec: SandboxSpec) -> None:
        assert ctx.live
        order, record = attempt.order, ctx.live.session.record
        if attempt.cancelled:
            raise Failure(attempt.cancelled, retryable=False)
        if order.project_id not in (None, record.project_id):
            cause = f"{order.project} has been removed, and the name is now another project's"
            raise NotFound("no_such_project", cause, "submit the job again")
        spec.environment |= {"AGENTD_JOB": order.job, "AGENTD_JOB_ATTEMPT": str(order.attempt)}
        JOB.set(record, JobStep(order.job, order.attempt, name))
        attempt.steps[name] = Step(record.id)
        with self.journal.database:
            self.asks.records.stage(record)
            self.journal.save(attempt)

    async def _conclude_turn(self, link: JobStep, session: Session) -> Failure | None:
        keep = partial(self.artifacts.write, link.job, link.attempt)
        events = self.asks.transcripts.read(session.id, 0, _EVENTS_AT_ONCE)
        lines: list[str] = []
        while events:
            lines += (f"{event.json}\n" for event in events)
            await anyio.lowlevel.checkpoint()
            events = self.asks.transcripts.read(session.id, events[-1].number, _EVENTS_AT_ONCE)
        keep(Artifact.TRANSCRIPT, "".join(lines).encode())
        try:
            keep(Artifact.OUTPUT, self.asks.outcome(session).reply.encode())
        except AgentdError as error:
            keep(Artifact.ERRORS, self.asks.records.output(session.id).encode())
            return faults.of_turn(session.record, error)
        return None

    async def _conclude_command(self, link: JobStep, session: Session) -> Failure | None:
        keep = partial(self.artifacts.write, link.job, link.attempt)
        output = await self.asks.host.output(session)
        mask = partial(self.asks.pipeline.secrets.masked, session)
        stdout, stderr = mask(output.stdout), mask(output.stderr)
        if link.step == WORK:
            keep(Artifact.OUTPUT, stdout.encode())
            keep(Artifact.ERRORS, stderr.encode())
        elif link.step == CHECK:
            keep(Artifact.CHECK, (stdout + stderr).encode())
        what = "command" if link.step == WORK else link.step
        return faults.of_command(session.record, link.job, what, stderr.strip() or stdout)
