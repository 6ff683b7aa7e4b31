"""Running one session of an attempt exactly once, however often the daemon is restarted.

The journal has the session's id before its program runs, and the conversation host has its pipes.
A step is started anew only if its program is known not to have run, or is our own git.
"""

import time
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from agentd.errors import AgentdError, NotFound, TooMany
from agentd.features.agents.command import Opening
from agentd.features.conversations.ask import AskService
from agentd.features.jobs import faults, output
from agentd.features.jobs.artifacts import Artifacts
from agentd.features.jobs.journal import Attempt, AttemptJournal, Failure, Step
from agentd.features.jobs.orders import Order
from agentd.features.workspace import held_changes
from agentd.people.callers import Caller, later_caller
from agentd.people.slots import People
from agentd.protocol.jobs import Artifact
from agentd.protocol.sessions import StartSession
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.links import JOB, JobStep
from agentd.sessions.records import Purpose, Record
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext

CLONE = "clone"
WORK = "work"
CHECK = "check"
PUSH = "push"

_ROOM_INTERVAL = 1.0
_MAX_NOTICES = 20


@dataclass(frozen=True)
class Steps(SessionHooks):
    journal: AttemptJournal
    artifacts: Artifacts
    people: People
    sessions: Sessions
    asks: AskService
    _since: float = field(default_factory=time.time)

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

    async def so_far(self, attempt: Attempt, name: Artifact) -> bytes | None:
        """What a step that is running has written of that artifact, if one has."""
        running = {each: step.session for each, step in attempt.steps.items() if not step.has_ended}
        for step, its_id in running.items():
            if (session := self.sessions.live.get(its_id)) is None:
                continue
            is_turn = session.record.purpose is Purpose.ASK
            if is_turn and name is Artifact.TRANSCRIPT:
                return await output.transcript(self.asks.transcripts, session)
            # An agent's reply has yet to be picked out of its CLI's output.
            if name in _as_artifacts(step, "", "") and not is_turn:
                secrets = self.asks.pipeline.secrets.to_mask(session)
                if written := await self.asks.host.client.peek(session.id):
                    texts = output.readable(written, secrets, has_ended=False)
                    return _as_artifacts(step, *texts)[name].encode()
        return None

    async def ended(self, session: Session) -> None:
        record, host = session.record, self.asks.host
        if (link := JOB.get(record)) is None:
            return
        attempt = self.journal.attempts.get((link.job, link.attempt))
        step = attempt.steps.get(link.step) if attempt else None
        if attempt and step and step.session == session.id and not step.has_ended:
            has_run = not session.failed_to_start and self.asks.records.may_have_run(record)
            if not has_run or self._may_have_been_cut_off(link, record):
                del attempt.steps[link.step]
            else:
                is_turn = record.purpose is Purpose.ASK
                conclude = self._conclude_turn if is_turn else self._conclude_command
                if failure := await conclude(link, session):
                    step.fault, step.retryable = failure.fault, failure.retryable
                step.has_ended, step.exit_code = True, record.exit_code
                attempt.notice(*_notices(attempt, record)[:_MAX_NOTICES])
            self.journal.save(attempt)
        host.client.forget(session.id)

    def _may_have_been_cut_off(self, link: JobStep, record: Record) -> bool:
        """A restart can cost git its connection, and a clone or a push is safe to repeat."""
        has_failed = bool(record.exit_code) and not record.ended_by
        return link.step in (CLONE, PUSH) and has_failed and record.started_at < self._since

    async def _start(
        self, attempt: Attempt, name: str, request: StartSession, text: str | None, stdin: str
    ) -> None:
        order, pipeline, host = attempt.order, self.asks.pipeline, self.asks.host
        caller, channel = self.caller(order), order.spec.channel and name != CLONE
        request = replace(request, name=session_name(order.job, name), terminal=False)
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
        require_same_project(order, ctx)
        spec.environment |= {"AGENTD_JOB": order.job, "AGENTD_JOB_ATTEMPT": str(order.attempt)}
        JOB.set(record, JobStep(order.job, order.attempt, name))
        attempt.steps[name] = Step(record.id)
        with self.journal.database:
            self.asks.records.stage(record)
            self.journal.save(attempt)

    async def _conclude_turn(self, link: JobStep, session: Session) -> Failure | None:
        keep = partial(self.artifacts.write, link.job, link.attempt)
        keep(Artifact.TRANSCRIPT, await output.transcript(self.asks.transcripts, session))
        try:
            keep(Artifact.OUTPUT, self.asks.outcome(session).reply.encode())
        except AgentdError as error:
            keep(Artifact.ERRORS, self.asks.records.output(session.id).encode())
            return faults.of_turn(session.record, error)
        return None

    async def _conclude_command(self, link: JobStep, session: Session) -> Failure | None:
        written, secrets = await self.asks.host.output(session), self.asks.pipeline.secrets
        stdout, stderr = output.readable(written, secrets.to_mask(session), has_ended=True)
        for name, text in _as_artifacts(link.step, stdout, stderr).items():
            self.artifacts.write(link.job, link.attempt, name, text.encode())
        if link.step in (CLONE, PUSH):
            return faults.of_git(session.record, link.job, link.step, stderr)
        what = "command" if link.step == WORK else link.step
        return faults.of_command(session.record, link.job, what, stderr.strip() or stdout)


def session_name(job: str, step: str) -> str:
    return f"job-{job}" if step == WORK else f"job-{job}-{step}"


def require_same_project(order: Order, ctx: StartContext) -> None:
    assert ctx.project
    if order.project_id not in (None, ctx.project.id):
        cause = f"{order.project} has been removed, and the name is now another project's"
        raise NotFound("no_such_project", cause, "submit the job again")


def _as_artifacts(step: str, stdout: str, stderr: str) -> dict[Artifact, str]:
    if step == WORK:
        return {Artifact.OUTPUT: stdout, Artifact.ERRORS: stderr}
    return {Artifact.CHECK: stdout + stderr} if step == CHECK else {}


def _notices(attempt: Attempt, record: Record) -> list[str]:
    """What is held in its own checkout goes into the patch, and is never there for `trust`."""
    holds_elsewhere = any(name.startswith("../") for name in record.held)
    if attempt.checkout is None or holds_elsewhere:
        return record.notices
    return [notice for notice in record.notices if not held_changes.is_notice(notice)]
