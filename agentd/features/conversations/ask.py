"""One headless turn of an agent."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import partial

from agentd.agents import escape
from agentd.agents.catalog import Catalog
from agentd.errors import AgentdError, Invalid, NotFound
from agentd.features.agents.command import Opening
from agentd.features.agents.replies import reply_of
from agentd.features.agents.state import AgentNotes
from agentd.features.audit.entry import AuditEntry
from agentd.features.logins import lending
from agentd.features.start import Pipeline
from agentd.gateway.usage_store import UsageStore
from agentd.people.callers import Caller
from agentd.protocol.messages import Answer, Ask
from agentd.protocol.sessions import StartSession
from agentd.sessions import audience
from agentd.sessions.capture import capture
from agentd.sessions.records import Purpose, Records
from agentd.sessions.registry import MAX_ENDED_LISTED
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.sessions.starter import Started
from agentd.sessions.terminals import Terminals


@dataclass(frozen=True)
class AskService:
    catalog: Catalog
    pipeline: Pipeline
    records: Records
    terminals: Terminals
    usage: UsageStore

    async def ask(self, caller: Caller, request: Ask, entry: AuditEntry) -> Answer:
        """Cancelling this ends the turn."""
        text = escape.cleaned(request.text)
        asked = self.pipeline.defaults.with_agent(caller, request.session)
        async with self.starting(caller, asked, channel=request.channel) as (ctx, spec):
            assert ctx.live
            entry.require_for(ctx.live.session.record)
            conversation = self._last(ctx) if request.continue_last else request.conversation
            started = await self.pipeline.launch(ctx, spec, Opening(text, conversation))
        entry.took_effect = True
        try:
            answer = await self.answer(ctx, started)
        except AgentdError as error:
            error.session = started.session.id
            raise
        return replace(answer, usage=self.usage.of_session(started.session.id))

    def starting(
        self, caller: Caller, request: StartSession, *, channel: bool = False
    ) -> AbstractAsyncContextManager[tuple[StartContext, SandboxSpec]]:
        if not self.catalog.get(request.agent).headless:
            able = ", ".join(profile.name for profile in self.catalog.all() if profile.headless)
            cause = f"the profile {request.agent} cannot answer a question"
            raise Invalid("not_an_agent", cause, f"choose one with -a: {able}")
        request = replace(request, terminal=False)
        return self.pipeline.starter.starting(caller, request, Purpose.ASK, channel=channel)

    async def answer(self, ctx: StartContext, started: Started) -> Answer:
        assert ctx.profile.headless
        result, session = await capture(started), started.session
        lending.require_key(ctx, session)
        reply = reply_of(ctx.profile.headless, result, partial(self.terminals.masked, session))
        return Answer(reply, AgentNotes.of(session.record).conversation, session.info())

    def _last(self, ctx: StartContext) -> str:
        assert ctx.project
        wanted = Purpose.ASK, ctx.project.id, ctx.profile.name, ctx.read_only
        for record in self.records.ended(ctx.person.uid, MAX_ENDED_LISTED):
            found = record.purpose, record.project_id, record.request.agent, record.read_only
            is_alike = found == wanted and audience.of(record) is ctx.audience
            if is_alike and (last := AgentNotes.of(record).conversation):
                return last
        cause = f"you have no earlier conversation with {ctx.profile.name} here, in this mode"
        raise NotFound("no_conversation", cause, "leave out --continue to begin one")
