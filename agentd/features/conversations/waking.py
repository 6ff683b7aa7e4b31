"""Starting a conversation's sessions: the first, and one after each sleep."""

from dataclasses import dataclass, replace

from agentd.agents.catalog import Catalog
from agentd.agents.profile import Acp
from agentd.conversations.messages import OpenAcp
from agentd.conversations.store import Conversation
from agentd.errors import Invalid, NotFound
from agentd.features.agents.command import Opening
from agentd.features.agents.state import AgentNotes
from agentd.features.conversations.host import HostService
from agentd.features.conversations.resume import ResumeService
from agentd.features.secrets.service import Secrets
from agentd.features.start import Pipeline
from agentd.people.callers import Caller, later_caller
from agentd.people.slots import People
from agentd.protocol.conversations import StartConversation
from agentd.protocol.messages import Resume
from agentd.sessions.links import CONVERSATION
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session
from agentd.sessions.starter import Started

_HISTORY_LOST = "the agent has not saved this conversation, so it goes on without its history"


@dataclass(frozen=True)
class Waker:
    catalog: Catalog
    people: People
    pipeline: Pipeline
    resumes: ResumeService
    secrets: Secrets
    host: HostService

    async def first(self, caller: Caller, request: StartConversation, its_id: str) -> Started:
        self._acp(request.session.agent)
        asked = replace(request.session, terminal=False)
        starting = self.pipeline.starter.starting(
            caller, asked, Purpose.CHAT, channel=request.channel
        )
        async with starting as (ctx, spec):
            assert ctx.live
            self.host.client.warm_up()
            CONVERSATION.set(ctx.live.session.record, its_id)
            return await self.pipeline.launch(ctx, spec, Opening())

    async def again(self, conversation: Conversation, old: Session) -> Started:
        """With the rights that its person has now."""
        self._acp(conversation.request.agent)
        self.host.client.warm_up()
        caller, request = self._caller(conversation, old), Resume(conversation.request.argv)
        try:
            agent_id = conversation.agent_id
            return await self.resumes.start_again(caller, old, request, Purpose.CHAT, agent_id)
        except NotFound as error:
            if error.code != "no_conversation":
                raise
        started = await self.resumes.start_again(caller, old, request, Purpose.CHAT, None)
        if conversation.has_history:
            started.session.record.notices.append(_HISTORY_LOST)
        return started

    async def hand_over(self, started: Started, conversation: Conversation) -> None:
        session, record = started.session, started.session.record
        acp = self._acp(record.request.agent)
        command = OpenAcp(
            session=session.id,
            cwd=record.cwd,
            secrets=self.secrets.to_mask(session),
            mode=acp.mode,
            failure=acp.failure,
            load=AgentNotes.of(record).conversation,
            cost=conversation.cost,
            must_load=conversation.has_history,
        )
        await self.host.hand_over(started, command)

    def _acp(self, agent: str) -> Acp:
        if acp := self.catalog.get(agent).acp:
            return acp
        able = ", ".join(profile.name for profile in self.catalog.all() if profile.acp)
        cause = f"the profile {agent} does not speak the Agent Client Protocol"
        raise Invalid("not_an_agent", cause, f"use `ask` or `run`, or choose one with -a: {able}")

    def _caller(self, conversation: Conversation, old: Session) -> Caller:
        if (person := self.people.by_uid(conversation.uid)) is None:
            cause = f"{conversation.person} has been removed"
            raise NotFound("no_such_person", cause, "start a new conversation")
        token = old.record.token, old.record.token_projects
        return later_caller(self.people, person, conversation.actor, *token)
