"""Each change to a conversation, stored in one transaction with the events that tell of it.

Every method loads the conversation afresh and never waits, so none can undo another's change.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from agentd.conversations.messages import AgentEvent
from agentd.conversations.store import Conversation, ConversationStore, Reply
from agentd.conversations.transcripts import Transcripts
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.conversations import endings
from agentd.features.usage.recorder import UsageRecorder
from agentd.protocol import transcript as events
from agentd.protocol.conversations import SendMessage, TurnInfo
from agentd.protocol.transcript import AnyEvent, OpenRequest, PermissionRequest, ToolUse
from agentd.sessions.events import Events
from agentd.sessions.records import Record
from agentd.sessions.session import Session

MAX_ALLOWED = 256
"""Past this, the oldest of the scopes that are allowed for a conversation is asked about again."""
_REPLIES_KEPT = 32
_NOTICES_KEPT = 100
_MAX_AUDITED_INPUT = 2000
_CHANGING = ToolUse | OpenRequest | events.TurnUsage
"""The events that change what is stored of the conversation itself."""


@dataclass(frozen=True)
class Changes:
    store: ConversationStore
    transcripts: Transcripts
    audit: AuditRecorder
    daemon_events: Events
    usage: UsageRecorder

    def load(self, conversation: str) -> Conversation:
        found = self.store.get(conversation)
        assert found, "a conversation is removed only once its runner has ended"
        return found

    @contextmanager
    def change(
        self, its_id: str, received: int | None = None
    ) -> Iterator[tuple[Conversation, list[AnyEvent]]]:
        """The block may change the conversation and its turns, and adds events to the list."""
        conversation, new = self.load(its_id), list[AnyEvent]()
        with self.store.transaction():
            yield conversation, new
            self.store.save(conversation)
            self.transcripts.append(its_id, conversation.uid, new, received=received)

    def latest_turn(self, its_id: str) -> int:
        """Those in its terminal are only in the transcript, and old ones only in the store."""
        return max(self.transcripts.latest_turn(its_id), self.store.latest_turn(its_id))

    def open_request(self, conversation: Conversation, request_id: str) -> OpenRequest | None:
        found = self.transcripts.event(conversation.id, conversation.requests.get(request_id, 0))
        return found if isinstance(found, OpenRequest) else None

    def add(self, conversation: Conversation) -> None:
        with self.store.transaction():
            self.store.save(conversation)
            self.transcripts.append(conversation.id, conversation.uid, [])
        self.publish("conversation.started", conversation)

    def queue(
        self, its_id: str, message: SendMessage, shown: events.UserMessage, token: str | None
    ) -> TurnInfo:
        number = self.latest_turn(its_id) + 1
        first_event = self.transcripts.head(its_id).last + 1
        turn = TurnInfo(its_id, number, "queued", message.key, first_event, None, None)
        with self.change(its_id) as (_, new):
            self.store.add_turn(turn, message, token)
            new.append(replace(shown, turn=number))
        return turn

    def start_turn(self, turn: TurnInfo, session: Session, checkpoint: int | None) -> None:
        with self.change(turn.conversation) as (conversation, new):
            self.store.start_turn(turn, session.id, checkpoint)
            new.extend(_notices(conversation, session.record, turn.number))
            new.append(
                events.TurnStarted(turn=turn.number, session=session.id, checkpoint=checkpoint)
            )

    def take(
        self, session: Session, its_id: str, reported: Sequence[AgentEvent], received: int
    ) -> list[Reply]:
        """Store what the agent reported. Returns the answers that need nobody."""
        if not any(isinstance(event, _CHANGING) for event in reported):
            self.transcripts.append(its_id, session.record.uid, reported, received=received)
            return []
        last, replies = self.transcripts.head(its_id).last, list[Reply]()
        with self.change(its_id, received) as (conversation, new):
            for event in reported:
                new.append(event := _numbered(conversation, event, last + len(new) + 1))
                if isinstance(event, ToolUse):
                    self._follow_call(conversation, session.record, event)
                elif isinstance(event, OpenRequest):
                    conversation.requests[event.id] = event.number
                elif isinstance(event, events.TurnUsage):
                    conversation.cost += event.cost or 0
                    self.usage.stage_report(session.record, event)
                if isinstance(event, PermissionRequest) and event.automatic:
                    by = conversation.allowed.get(event.scope, conversation.actor)
                    reply = events.PermissionAnswer(id=event.id, decision="allow", by=by)
                    new.append(self._answer(conversation, session.record, event, reply))
                    replies.append(reply)
        return replies

    def answer(
        self, its_id: str, record: Record, request: OpenRequest, reply: Reply, shown: Reply
    ) -> None:
        """`shown` is the reply as the transcript has it."""
        with self.change(its_id) as (conversation, new):
            self._answer(conversation, record, request, reply)
            new.append(replace(shown, turn=request.turn))

    def end_turn(
        self,
        turn: TurnInfo,
        ending: events.TurnEnded,
        record: Record | None = None,
        received: int | None = None,
    ) -> None:
        """`record` is of the session in which it ran, if it did."""
        with self.change(turn.conversation, received) as (conversation, new):
            self.store.end_turn(turn, ending.reason)
            if ending.reason == "cancelled" and conversation.cancelling == turn.number:
                cause = endings.of_cancel(conversation, conversation.cancelled_by).cause
                ending = replace(ending, cause=cause or ending.cause)
            if record:
                withdraw_requests(conversation)
                new.extend(_notices(conversation, record, turn.number))
                conversation.cancelling = None
                conversation.has_history |= ending.reason == "completed"
            new.append(replace(ending, turn=turn.number))
        self.publish(
            "conversation.turn_ended", conversation, turn=turn.number, reason=ending.reason
        )

    def close_call(self, its_id: str, record: Record) -> None:
        """End the first of the tool calls that the agent has left open."""
        with self.change(its_id) as (conversation, new):
            number = conversation.calls.pop(next(iter(conversation.calls)))
            if isinstance(call := self.transcripts.event(its_id, number), ToolUse):
                new.append(call := replace(call, status="cancelled"))
                self._follow_call(conversation, record, call)

    def publish(self, type: str, conversation: Conversation, **data: object) -> None:
        self.daemon_events.publish(
            type,
            person=conversation.person,
            slot=conversation.uid,
            project=conversation.project,
            session=conversation.session,
            conversation=conversation.id,
            name=conversation.name,
            **data,
        )

    def _follow_call(self, conversation: Conversation, record: Record, call: ToolUse) -> None:
        if call.status in events.FINAL_STATUSES:
            conversation.calls.pop(call.id, None)
            self._audit("agent.tool_call", record, call, status=call.status)
        else:
            conversation.calls[call.id] = call.number

    def _answer(
        self, conversation: Conversation, record: Record, request: OpenRequest, reply: Reply
    ) -> Reply:
        conversation.requests.pop(request.id, None)
        conversation.replies = [*conversation.replies, reply][-_REPLIES_KEPT:]
        if isinstance(request, PermissionRequest) and isinstance(reply, events.PermissionAnswer):
            facts = {"decision": reply.decision, "by": reply.by, "automatic": request.automatic}
            if reply.decision == "allow_always":
                allowed = [*conversation.allowed.items(), (request.scope, reply.by)]
                conversation.allowed = dict(allowed[-MAX_ALLOWED:])
                facts["scope"] = request.scope
            self._audit("agent.permission", record, request, **facts)
        return replace(reply, turn=request.turn)

    def _audit(
        self,
        action: str,
        record: Record,
        call: ToolUse | PermissionRequest,
        **facts: object,
    ) -> None:
        """The transcript has the whole of what is cut short here."""
        text = json.dumps(call.input, ensure_ascii=False)
        # A person's own answer must not be lost to the quota that an agent has used up.
        is_persons = isinstance(call, PermissionRequest) and not call.automatic
        (self.audit.note if is_persons else self.audit.note_reported)(
            action,
            record,
            turn=call.turn,
            event=call.number,
            **facts,
            reported_by="session",
            kind=call.kind,
            title=call.title[:_MAX_AUDITED_INPUT],
            input=call.input if len(text) <= _MAX_AUDITED_INPUT else text[:_MAX_AUDITED_INPUT],
        )


def withdraw_requests(conversation: Conversation) -> None:
    conversation.requests = {}
    conversation.replies = [  # an answer may hold a secret, and none will be given again
        replace(reply, values={}) if isinstance(reply, events.QuestionAnswer) else reply
        for reply in conversation.replies
    ]


def _numbered(conversation: Conversation, event: AgentEvent, number: int) -> AgentEvent:
    if isinstance(event, PermissionRequest):
        is_covered = conversation.auto_approve or event.scope in conversation.allowed
        return replace(event, number=number, automatic=is_covered)
    return replace(event, number=number)


def _notices(conversation: Conversation, record: Record, turn: int) -> list[events.Notice]:
    """Each is told once, though every session of the conversation may have it."""
    untold = [text for text in dict.fromkeys(record.notices) if text not in conversation.told]
    conversation.told = [*conversation.told, *untold][-_NOTICES_KEPT:]
    return [events.Notice(turn=turn, text=text) for text in untold]
