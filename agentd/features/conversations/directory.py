"""Which conversations and transcripts a caller may see, and what state each is in."""

from dataclasses import dataclass
from functools import cache

import anyio.lowlevel

from agentd.conversations.client import HostClient
from agentd.conversations.store import Conversation, ConversationStore
from agentd.conversations.transcripts import Transcripts
from agentd.errors import Conflict, NotFound
from agentd.features.conversations.changes import Changes
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.protocol.conversations import ConversationInfo, ConversationState
from agentd.sessions.links import transcript_of
from agentd.sessions.records import Purpose
from agentd.sessions.registry import Sessions
from agentd.sessions.rights import Oversight, Right, reaches


@dataclass(frozen=True)
class Directory:
    store: ConversationStore
    transcripts: Transcripts
    changes: Changes
    sessions: Sessions
    host: HostClient
    people: People

    def find(self, caller: Caller, id_or_name: str, needed: Right = Right.DRIVE) -> Conversation:
        """The caller's own before another's, which only an administrator finds by its name."""
        called = self._called(caller, id_or_name)
        for each in called:
            if each.id == id_or_name and self.sessions.admits(caller, each, needed):
                return each
        own = [each for each in called if each.uid == caller.uid]
        candidates = own or (called if caller.admin else [])
        if len(candidates) > 1:
            people = ", ".join(sorted(each.person for each in candidates))
            cause = f"several people have a conversation called {id_or_name}: {people}"
            raise Conflict("ambiguous_conversation", cause, "use its id, or --as PERSON")
        if not candidates:
            cause = f"conversation {id_or_name!r} was not found"
            remedy = self.sessions.hint_at_id(caller, called) or "see `agentctl conversations`"
            raise NotFound("no_such_conversation", cause, remedy)
        return candidates[0]

    def _called(self, caller: Caller, id_or_name: str) -> list[Conversation]:
        return [each for each in self.store.called(id_or_name) if reaches(caller, each)]

    async def visible_to(self, caller: Caller, project: str | None) -> list[ConversationInfo]:
        """There may be many thousands, so other work goes on meanwhile."""
        found, oversight = [], cache(self.sessions.oversight)
        for its_id in self.store.ids(*self.sessions.scope(caller, project)):
            if (each := self.store.get(its_id)) and reaches(caller, each):
                found.append(self._describe(caller, each, oversight(each.project_id)))
            await anyio.lowlevel.checkpoint()
        return found

    def describe(self, caller: Caller, its_id: str) -> ConversationInfo:
        found = self.changes.load(its_id)
        return self._describe(caller, found, self.sessions.oversight(found.project_id))

    def _describe(
        self, caller: Caller, conversation: Conversation, oversight: Oversight
    ) -> ConversationInfo:
        its_id = conversation.id
        turns, head = self.store.open_turns(its_id), self.transcripts.head(its_id)
        session = self.sessions.live.get(conversation.session)
        state: ConversationState = "idle" if session else "asleep"
        if session and session.record.purpose is Purpose.RUN:
            state = "terminal"
        elif turns or conversation.requests:
            state = "waiting" if conversation.requests else "working"
        reads = oversight.right(caller, conversation) >= Right.READ
        shown = conversation.requests if reads else ()
        requests = (self.changes.open_request(conversation, each) for each in shown)
        reader = None
        if oversight.owner_reads(conversation) and oversight.owner != conversation.uid:
            reader = self.people.by_uid(oversight.owner or 0)
        return ConversationInfo(
            id=its_id,
            name=conversation.name,
            person=conversation.person,
            project=conversation.project,
            agent=conversation.request.agent,
            state=state,
            read_only=conversation.read_only,
            channel=conversation.channel,
            session=conversation.session,
            turns=self.changes.latest_turn(its_id),
            queued=sum(turn.state == "queued" for turn in turns),
            last_event=head.last,
            requests=tuple(filter(None, requests)),
            started_at=conversation.started_at,
            updated_at=head.updated_at,
            read_by=reader.name if reader else None,
            title=self.transcripts.title(its_id) if reads else "",
        )

    def transcript(self, caller: Caller, id_or_name: str) -> str:
        """The id of a conversation's or a session's. The caller's own comes before another's."""
        called = self._called(caller, id_or_name)
        if not any(each.uid == caller.uid for each in called):
            try:
                return transcript_of(self.sessions.find(caller, id_or_name, Right.READ).record)
            except NotFound:
                known = (each for each in called if caller.admin or each.id == id_or_name)
                if not any(self.sessions.right(caller, each) for each in known):
                    cause = f"no conversation or session {id_or_name!r} was found"
                    remedy = "see `agentctl conversations`, or `agentctl ps --all`"
                    raise NotFound("no_such_transcript", cause, remedy) from None
        return self.find(caller, id_or_name, Right.READ).id

    def right_to(self, caller: Caller, transcript: str) -> Right:
        session = self.sessions.by_id(transcript)
        work = session.record if session else self.store.get(transcript)
        return self.sessions.right(caller, work) if work else Right.NONE

    def may_grow(self, transcript: str) -> bool:
        is_live = transcript in self.sessions.live or self.host.holds(transcript)
        return is_live or self.store.exists(transcript)
