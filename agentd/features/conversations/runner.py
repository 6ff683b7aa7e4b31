"""Taking one conversation through its turns, for as long as it has a session or a turn to run.

The database holds all that a runner knows. So a new supervisor's runner carries on in the same way
as one whose last write met a full disk: from the top, and the host ignores what it has had before.
"""

import math
import sqlite3
import time
from dataclasses import dataclass, replace

import anyio
import anyio.lowlevel
import structlog

from agentd.conversations import messages
from agentd.conversations.client import HostedSession
from agentd.conversations.messages import AgentEvent, Closed, Finished, Ready
from agentd.conversations.store import Reply
from agentd.errors import AgentdError
from agentd.features.agents.state import AgentNotes
from agentd.features.budgets.monitor import BudgetMonitor
from agentd.features.checkpoints.checkpoints import Checkpoints
from agentd.features.conversations import endings
from agentd.features.conversations.changes import Changes, withdraw_requests
from agentd.features.conversations.endings import ASLEEP, CANCELLED
from agentd.features.conversations.waking import Waker
from agentd.protocol.conversations import TurnInfo
from agentd.protocol.sessions import State
from agentd.protocol.transcript import PermissionAnswer, TurnEnded
from agentd.sessions import audience, host_access
from agentd.sessions.lifecycle import Trigger
from agentd.sessions.records import Purpose, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.settings import Config

CANCEL_TIMEOUT = 5.0
"""An agent that takes longer to end a cancelled turn has its session stopped."""
_EXIT_TIMEOUT = 2.0
_RETRY_INTERVAL = 1.0
_SIZE_STEP = 2**20
"""A person's transcripts are added up each time that one has grown by this much."""

log = structlog.get_logger()


@dataclass(frozen=True)
class RunnerParts:
    config: Config
    sessions: Sessions
    records: Records
    changes: Changes
    waker: Waker
    checkpoints: Checkpoints
    budgets: BudgetMonitor


class Runner:
    def __init__(self, parts: RunnerParts, conversation: str) -> None:
        self.id = conversation
        self.done = anyio.Event()
        self._parts = parts
        self._changes, self._store = parts.changes, parts.changes.store
        self._host = parts.waker.host.client
        self._poked = anyio.Event()
        self._session: Session | None = None
        """Kept, since on a full disk its record does not say why it ended."""
        self._turn: TurnInfo | None = None
        """The one that the agent has been given."""
        self._active_at = time.monotonic()
        self._checked_size = 0

    def poke(self) -> None:
        """There is a new turn, an answer or a cancellation."""
        self._poked.set()

    async def run(self) -> None:
        while True:
            try:
                if not await self._step():
                    return
            except sqlite3.OperationalError as error:
                log.warning("a conversation cannot be stored", id=self.id, cause=str(error))
                await anyio.sleep(_RETRY_INTERVAL)

    async def _step(self) -> bool:
        """Returns whether there may be more to do."""
        conversation, turns = self._changes.load(self.id), self._store.open_turns(self.id)
        if not (self._session and self._session.id == conversation.session):
            self._session = self._parts.sessions.by_id(conversation.session)
        session = self._session
        assert session, "a conversation's latest session is not forgotten"
        is_live = session.state is not State.EXITED
        is_running = turns and turns[0].state == "running"
        is_ours = session.record.purpose is Purpose.CHAT
        if is_ours and (is_live or is_running or self._host.holds(session.id)):
            await self._attend(session, self._host.find(session.id))
        elif turns:
            await self._wake(session, turns[0])
        else:
            return False
        return True

    async def _wake(self, old: Session, turn: TurnInfo) -> None:
        await old.ended()  # it may be in its terminal
        waker = self._parts.waker
        try:
            started = await waker.again(self._changes.load(self.id), old)
            try:
                with self._changes.change(self.id, received=0) as (conversation, _):
                    conversation.session, conversation.replies = started.session.id, []
                    conversation.agent_id = AgentNotes.of(started.session.record).conversation
                    conversation.has_history &= conversation.agent_id is not None
            except sqlite3.Error:
                assert started.ends
                started.ends.close()
                raise
            await waker.hand_over(started, conversation)
        except (AgentdError, OSError) as error:
            if turn in self._store.open_turns(self.id):  # or else it was cancelled meanwhile
                self._changes.end_turn(turn, endings.of_error(error))
        else:  # even if it has died already, or the turn would wake it again and again
            await self._start_turn(started.session, turn)

    async def _attend(self, session: Session, hosted: HostedSession) -> None:
        """Until the session has ended, and all that its agent said is stored."""
        self._turn = next(
            (t for t in self._store.open_turns(self.id) if t.state == "running"), None
        )
        failure = closed = None
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._feed, session, hosted)
                tasks.start_soon(self._give_up_on_pipes, session)
                closed = await self._relay(session, hosted)
                tasks.cancel_scope.cancel()
        except* sqlite3.OperationalError as errors:
            failure = errors.exceptions[0]
        if failure:
            raise failure
        with anyio.move_on_after(0 if closed and closed.fault else _EXIT_TIMEOUT):
            await session.ended()
        stopped_by = session.record.ended_by
        await self._parts.sessions.stop(session, "agent_failed", grace=0)
        await self._after_the_end(session, closed, stopped_by)
        self._changes.audit.note_dropped(session.record)
        self._host.forget(session.id)

    async def _give_up_on_pipes(self, session: Session) -> None:
        """A killed process that waits on a hung mount keeps them open."""
        await session.ended()
        while True:
            before = self._active_at
            await anyio.sleep(CANCEL_TIMEOUT)
            if self._active_at == before:
                return self._host.forget(session.id)

    async def _after_the_end(
        self, session: Session, closed: Closed | None, stopped_by: str | None
    ) -> None:
        record = session.record
        if (turn := self._turn) is None:
            await self._close_calls(session)
            with self._changes.change(self.id) as (conversation, _):
                withdraw_requests(conversation)
        else:
            is_cancelled = self._changes.load(self.id).cancelling == turn.number
            ending = endings.of_session(record, closed, stopped_by)
            await self._end_turn(
                session, turn, TurnEnded(reason="cancelled") if is_cancelled else ending
            )
        # What stopped the session was meant for the queue too.
        if stopped_by not in (None, ASLEEP, CANCELLED):
            for queued in self._store.open_turns(self.id):
                message = self._changes.transcripts.event(self.id, queued.first_event)
                if message and message.time <= (record.ended_at or 0):
                    self._changes.end_turn(queued, endings.of_session(record, None, stopped_by))

    # From the agent.

    async def _relay(self, session: Session, hosted: HostedSession) -> Closed | None:
        """Returns the host's last report, or None if it has died or there is no room for more."""
        while batch := await hosted.receive():
            self._active_at = time.monotonic()
            head = self._changes.transcripts.head(self.id)
            if self._is_full(session, head.size):
                await self._parts.sessions.stop(session, "transcripts_full", grace=0)
                return None
            events: list[AgentEvent] = []
            for count, item in enumerate(batch.items, batch.before + 1):
                if count <= head.received:
                    continue
                if not isinstance(item, Ready | Finished | Closed):
                    is_current = self._turn and item.turn == self._turn.number
                    events.append(item if is_current else replace(item, turn=0))
                    continue
                self._take(session, hosted, events, count - 1)
                events = []
                if isinstance(item, Closed):
                    return item
                await self._handle(session, item, count)
            self._take(session, hosted, events, batch.before + len(batch.items))
            hosted.acknowledge(batch)
        return None

    def _is_full(self, session: Session, size: int) -> bool:
        if abs(size - self._checked_size) < _SIZE_STEP:
            return False
        most = self._parts.config.settings.conversations.max_size
        self._checked_size = size
        return self._changes.transcripts.size_for(session.record.uid) > most

    def _take(
        self, session: Session, hosted: HostedSession, events: list[AgentEvent], received: int
    ) -> None:
        if events:
            for reply in self._changes.take(session, self.id, events, received):
                hosted.post(response(session, reply))
            if any(event.type in ("permission_request", "question") for event in events):
                self.poke()

    async def _handle(self, session: Session, item: Ready | Finished, received: int) -> None:
        if isinstance(item, Ready):
            record = session.record
            replace(AgentNotes.of(record), conversation=item.conversation).keep_in(record)
            self._parts.records.save(record)
            with self._changes.change(self.id, received) as (conversation, _):
                conversation.agent_id = item.conversation
        elif (turn := self._turn) and turn.number == item.turn:
            if item.left_running:
                await self._parts.sessions.stop(session, CANCELLED)
            elif item.reason == "failed" and not self._changes.load(self.id).has_history:
                # Most likely it has no key or login, and only a new session would get one.
                await self._parts.sessions.stop(session, ASLEEP)
            ending = endings.of_turn(session.record, item)
            if item.reason == "failed":
                refusal = await self._parts.budgets.latest_refusal(session.record)
                ending = endings.of_error(refusal) if refusal else ending
            await self._end_turn(session, turn, ending, received)
            self.poke()

    async def _end_turn(
        self, session: Session, turn: TurnInfo, ending: TurnEnded, received: int | None = None
    ) -> None:
        await self._parts.checkpoints.end_turn(session, turn.checkpoint)
        await self._close_calls(session)
        self._changes.end_turn(turn, ending, session.record, received)
        self._turn, self._active_at = None, time.monotonic()
        session.transition(Trigger.FINISHED_WORK)

    async def _close_calls(self, session: Session) -> None:
        """One at a time, as there may be hundreds, and all of them large."""
        while self._changes.load(self.id).calls:
            self._changes.close_call(self.id, session.record)
            await anyio.lowlevel.checkpoint()

    # To the agent.

    async def _feed(self, session: Session, hosted: HostedSession) -> None:
        """Give the agent turn after turn. Stop it when it is idle, or ignores a cancellation."""
        self._prompt(session, hosted)
        for reply in self._changes.load(self.id).replies:
            hosted.post(response(session, reply))
        cancel_by = math.inf
        while session.pidfd is not None and not session.stopping.is_set():
            self._poked = anyio.Event()
            conversation, now = self._changes.load(self.id), time.monotonic()
            if not self._turn and (queued := self._store.open_turns(self.id)):
                await self._start_turn(session, queued[0])
                self._prompt(session, hosted)
                cancel_by = math.inf
                continue
            working = Trigger.BEGAN_WORK if self._turn else Trigger.FINISHED_WORK
            session.transition(Trigger.ASKED if conversation.requests else working)
            if self._turn and conversation.cancelling == self._turn.number:
                hosted.post(messages.CancelTurn(session=session.id, turn=self._turn.number))
                deadline = cancel_by = min(cancel_by, now + CANCEL_TIMEOUT)
            elif self._turn:
                deadline = math.inf
            else:
                idle = self._parts.config.settings.conversations.idle
                deadline = max(self._active_at, session.entered_at) + idle
            if now >= deadline:
                return await self._parts.sessions.stop(session, CANCELLED if self._turn else ASLEEP)
            with anyio.move_on_after(deadline - now):
                await self._poked.wait()

    async def _start_turn(self, session: Session, turn: TurnInfo) -> None:
        session.transition(Trigger.BEGAN_WORK)
        # If the agent dies meanwhile, the turn must end with that, and not wake it again and again.
        with anyio.CancelScope(shield=True):
            checkpoint = await self._parts.checkpoints.begin_turn(session)
        if turn not in self._store.open_turns(self.id):  # it was cancelled meanwhile
            await self._parts.checkpoints.end_turn(session, checkpoint)
        elif self._store.is_by_token(turn) and (refusal := host_access.refusal(session.record)):
            # It has got that since the message was queued, by a grant or by waking.
            self._changes.end_turn(turn, endings.of_error(refusal))
            await self._parts.checkpoints.end_turn(session, checkpoint)
        else:
            self._changes.start_turn(turn, session, checkpoint)
            self._turn = replace(turn, state="running", session=session.id, checkpoint=checkpoint)

    def _prompt(self, session: Session, hosted: HostedSession) -> None:
        if (turn := self._turn) is None:
            return
        message, record = self._store.message_of(turn), session.record
        text = audience.with_notice(audience.of(record), message.text)
        hosted.post(
            messages.Prompt(
                session=session.id, turn=turn.number, text=text, attachments=message.attachments
            )
        )


def response(session: Session, reply: Reply) -> messages.Respond:
    if isinstance(reply, PermissionAnswer):
        return messages.Respond(session=session.id, id=reply.id, accept=reply.decision != "deny")
    accept = reply.values is not None
    return messages.Respond(session=session.id, id=reply.id, accept=accept, values=reply.values)
