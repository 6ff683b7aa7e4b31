"""One headless turn of an agent. The conversation host holds its pipes, so it outlives us."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import partial

import anyio

from agentd.agents import escape
from agentd.agents.catalog import Catalog
from agentd.conversations.messages import Closed
from agentd.conversations.transcripts import Transcripts
from agentd.errors import AgentdError, Conflict, Invalid, NotFound, with_status
from agentd.features.agents.command import Opening
from agentd.features.agents.replies import reply_of
from agentd.features.agents.state import AgentNotes
from agentd.features.audit.entry import AuditEntry
from agentd.features.conversations.host import HostService
from agentd.features.logins import lending
from agentd.features.start import Pipeline
from agentd.features.workspace import crews
from agentd.gateway.usage_store import UsageStore
from agentd.people.callers import Caller
from agentd.protocol import transcript
from agentd.protocol.messages import Answer, Ask
from agentd.protocol.sessions import StartSession
from agentd.sessions import audience
from agentd.sessions.capture import Captured
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Note, Purpose, Records
from agentd.sessions.registry import MAX_ENDED_LISTED, Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config

_MAX_PIECE = 256 * 1024
_FULL = "your transcripts exceed conversations.max_size, so the reply is only in `agentctl logs`"


@dataclass(frozen=True)
class _Failure:
    status: int
    code: str
    cause: str
    remedy: str


_KEY = Note("ask_key", str)
_FAILURE = Note("ask_failure", _Failure)
_ANSWERED = Note("ask_answered", bool)
"""The reply is the session's saved output."""


@dataclass(frozen=True)
class AskService(SessionHooks):
    config: Config
    catalog: Catalog
    pipeline: Pipeline
    sessions: Sessions
    records: Records
    usage: UsageStore
    host: HostService
    transcripts: Transcripts
    shutting_down: anyio.Event

    async def ask(self, caller: Caller, request: Ask, entry: AuditEntry) -> Answer:
        text = escape.cleaned(request.text)
        asked = self.pipeline.defaults.with_agent(caller, request.session)
        async with self.starting(caller, asked, channel=request.channel) as (ctx, spec):
            assert ctx.live
            redacted = self.pipeline.secrets.redacted(caller, ctx.live.session, [request.text])
            entry.details["text"] = redacted[0]
            entry.require_for(ctx.live.session.record)
            if request.key:
                _KEY.set(ctx.live.session.record, request.key)
            conversation = self._last(ctx) if request.continue_last else request.conversation
            session = await self.launch(ctx, spec, Opening(text, conversation))
        entry.took_effect = True
        return await self.answer(session)

    def starting(
        self, caller: Caller, request: StartSession, *, channel: bool = False
    ) -> AbstractAsyncContextManager[tuple[StartContext, SandboxSpec]]:
        self.require_agent(request.agent)
        request = replace(request, terminal=False)
        return self.pipeline.starter.starting(caller, request, Purpose.ASK, channel=channel)

    def require_agent(self, agent: str) -> None:
        if not self.catalog.get(agent).headless:
            able = ", ".join(profile.name for profile in self.catalog.all() if profile.headless)
            cause = f"the profile {agent} cannot answer a question"
            raise Invalid("not_an_agent", cause, f"choose one with -a: {able}")

    async def launch(self, ctx: StartContext, spec: SandboxSpec, opening: Opening) -> Session:
        """Call it inside `starting`."""
        assert opening.message
        self.host.client.warm_up()
        started = await self.pipeline.launch(ctx, spec, opening, self.host.keep)
        session, record = started.session, started.session.record
        text = self.pipeline.secrets.masked_message(record, opening.message)
        message = transcript.UserMessage(text=text, sender=record.actor)
        self._tell(session, message, transcript.TurnStarted(session=session.id))
        return session

    def find(self, caller: Caller, key: str) -> Session:
        found = self.records.noted(caller.require_person().uid, _KEY, key)
        session = self.sessions.by_id(found or "")
        if session and self.sessions.right(caller, session.record):
            return session
        cause = "no turn was started with that key"
        raise NotFound("no_such_turn", cause, "ask again; `agentctl ps --all` lists the turns")

    async def answer(self, session: Session) -> Answer:
        """Wait for the turn's end. Cancelling this ends it, unless the daemon is stopping."""
        record = session.record
        try:
            await session.ended()
        finally:
            if session.pidfd is not None and not self.shutting_down.is_set():
                record.ended_by = record.ended_by or "caller_left"
                session.kill()
        return self.outcome(session)

    def outcome(self, session: Session) -> Answer:
        """Of a turn that has ended. Raises why it has no reply."""
        record = session.record
        if _ANSWERED.get(record):
            reply, usage = self.records.output(session.id), self.usage.of_session(session.id)
            return Answer(reply, AgentNotes.of(record).conversation, session.info(), usage)
        error: AgentdError = Conflict("turn_failed", "its reply was lost", "see the daemon's log")
        if failure := _FAILURE.get(record):
            error = with_status(**vars(failure))
        error.session = session.id
        raise error

    async def ended(self, session: Session) -> None:
        record = session.record
        if record.purpose is not Purpose.ASK:
            return
        try:
            if not (session.failed_to_start or _ANSWERED.get(record) or _FAILURE.get(record)):
                self._conclude(session, await self.host.output(session))
        finally:
            self.host.client.forget(session.id)

    def _conclude(self, session: Session, output: Closed) -> None:
        record, mask = session.record, partial(self.pipeline.secrets.masked, session)
        if output.stdout_dropped:
            record.notices.append(f"its last {output.stdout_dropped} bytes of output were dropped")
        result = Captured(output.stdout.encode(), output.stderr.encode(), False, session)
        profile = self.catalog.get(record.request.agent)
        assert profile.headless
        try:
            lending.require_key(profile, record)
            has_failed = record.exit_code and not record.ended_by
            if has_failed and (refusal := self.pipeline.budgets.balances.refusal(record)):
                raise refusal
            text = reply_of(profile.headless, result, mask)
        except AgentdError as error:
            _FAILURE.set(record, _Failure(error.status, error.code, error.cause, error.remedy))
            text = mask(audience.without_notice(output.stdout))
            reason: transcript.EndReason = "interrupted" if record.ended_by else "failed"
            ending = transcript.TurnEnded(reason=reason, cause=error.cause, remedy=error.remedy)
            errors = mask(audience.without_notice(output.stderr))
            if dropped := output.stderr_dropped:
                record.notices.append(f"its first {dropped} bytes of errors were dropped")
            self.records.save_output(session.id, text + errors)
        else:
            ending = transcript.TurnEnded(reason="completed")
            self.records.save_output(session.id, text)
            _ANSWERED.set(record, True)
        self._tell_end(session, text, ending)
        self.records.save(record)

    def _tell_end(self, session: Session, text: str, ending: transcript.TurnEnded) -> None:
        last = self.transcripts.event(session.id, self.transcripts.head(session.id).last)
        if isinstance(last, transcript.TurnEnded):  # the last daemon died just after this step
            return None
        most = self.config.settings.conversations.max_size
        if self.transcripts.size_for(session.record.uid) > most:
            return self._tell(session, transcript.Notice(text=_FULL), ending)
        pieces = (text[start : start + _MAX_PIECE] for start in range(0, len(text), _MAX_PIECE))
        self._tell(session, *(transcript.AgentText(text=piece) for piece in pieces), ending)

    def _tell(self, session: Session, *events: transcript.AnyEvent) -> None:
        in_turn = [replace(event, turn=1) for event in events]
        self.transcripts.append(session.id, session.record.uid, in_turn)

    def _last(self, ctx: StartContext) -> str:
        assert ctx.project
        wanted = Purpose.ASK, ctx.project.id, ctx.profile.name, ctx.read_only
        for record in self.records.ended(ctx.person.uid, MAX_ENDED_LISTED):
            found = record.purpose, record.project_id, record.request.agent, record.read_only
            is_alike = found == wanted and audience.of(record) is ctx.audience
            is_alike &= crews.has_token_home(record) == crews.gets_token_home(ctx, None)
            if is_alike and (last := AgentNotes.of(record).conversation):
                return last
        cause = f"you have no earlier conversation with {ctx.profile.name} here, in this mode"
        raise NotFound("no_conversation", cause, "leave out --continue to begin one")
