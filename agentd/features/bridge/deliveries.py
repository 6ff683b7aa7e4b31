"""Giving another Crew's answer to a caller that did not wait for it, as a message."""

import sqlite3
import time
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from functools import partial

import anyio
import anyio.abc
import structlog

from agentd.errors import AgentdError, Invalid
from agentd.features.agents.messages import MessageService
from agentd.features.agents.monitor import AgentMonitor
from agentd.features.conversations.ask import AskService
from agentd.features.conversations.service import Conversations
from agentd.people.slots import People
from agentd.projects.registry import Projects
from agentd.protocol.conversations import SendMessage
from agentd.protocol.daemon import Event
from agentd.protocol.messages import Send
from agentd.sessions import audience
from agentd.sessions.audience import Audience
from agentd.sessions.events import Events
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.links import CONVERSATION, transcript_of
from agentd.sessions.records import Purpose
from agentd.sessions.registry import Sessions
from agentd.sessions.revocation import ACCESS_REVOKED, REMOVED, SUSPENDED
from agentd.sessions.session import Session

MAX_MESSAGE = 50_000
_RETRY_INTERVAL = 2.0
_REVOKED = (ACCESS_REVOKED, REMOVED, SUSPENDED)
_DAEMON_STOPS = ("shutdown", "restore")

log = structlog.get_logger()


@dataclass(frozen=True)
class _Call:
    turn: str
    caller: str
    crew: str
    deadline: float


@dataclass(frozen=True)
class Deliveries(SessionHooks, Service):
    """A call is stored until its message is delivered, and its turn outlives the daemon too."""

    database: sqlite3.Connection
    events: Events
    people: People
    projects: Projects
    sessions: Sessions
    asks: AskService
    agents: AgentMonitor
    messages: MessageService
    conversations: Conversations
    tasks: anyio.abc.TaskGroup
    _open: dict[_Call, anyio.CancelScope] = field(default_factory=dict)

    def count_for(self, caller: Session) -> int:
        return sum(call.caller == transcript_of(caller.record) for call in self._open)

    def require_reachable(self, caller: Session) -> None:
        """Never a program that would take the text for commands, as a shell does."""
        watch = self.agents.of(caller)
        if caller.record.purpose is not Purpose.CHAT and not (watch and watch.profile.states):
            cause = "only a conversation, or an agent in a terminal, can be sent an answer later"
            raise Invalid("takes_no_messages", cause, "call again, and leave out `wait`")

    def expect(self, caller: Session, turn: Session, deadline: float) -> None:
        call = _Call(turn.id, transcript_of(caller.record), turn.record.project, deadline)
        with self.database:
            self.database.execute("INSERT INTO guest_calls VALUES (?, ?, ?, ?)", astuple(call))
        self._follow(call)

    async def open(self) -> None:
        self.events.observers.append(self._drop_orphans)

    async def recovered(self, live: list[Session]) -> None:
        """A call that was waiting has ended with the last daemon, and so does its turn now."""
        for row in self.database.execute("SELECT * FROM guest_calls").fetchall():
            if (call := _Call(*row)) not in self._open:
                self._follow(call)
        expected = {call.turn for call in self._open}
        for turn in live:
            if audience.of(turn.record) is Audience.GUEST and turn.id not in expected:
                self.tasks.start_soon(self.sessions.stop, turn, "caller_left", 0)

    async def ended(self, session: Session) -> None:
        """A conversation outlasts its sessions, but one that was stopped is not woken."""
        record = session.record
        was_stopped = record.purpose is Purpose.CHAT and record.ended_by == "stop"
        if was_stopped or record.ended_by in _REVOKED or not CONVERSATION.get(record):
            for call, scope in self._open.items():
                if call.caller == transcript_of(record):
                    scope.cancel()

    def _drop_orphans(self, event: Event) -> None:
        """A conversation that is asleep has no session whose end would tell of its loss."""
        if event.type.startswith(("project.", "group.", "person.", "conversation.removed")):
            for call, scope in self._open.items():
                if not self._recipient(call):
                    scope.cancel()

    def _follow(self, call: _Call) -> None:
        self._open[call] = anyio.CancelScope()
        self.tasks.start_soon(self._run, call)

    async def _run(self, call: _Call) -> None:
        try:
            turn, was_live = self.sessions.by_id(call.turn), call.turn in self.sessions.live
            with self._open[call]:
                if self._recipient(call):
                    text = await self._outcome(call, turn)
                    if was_live and turn and turn.record.ended_by in _DAEMON_STOPS:
                        return  # the next daemon tells the caller
                    await self._deliver(call, text)
            self._forget(call)
            if turn and turn.id in self.sessions.live:
                await self.sessions.stop(turn, "caller_left", grace=0)
        except Exception:  # one call's failure must cost no other
            log.exception("an answer was not delivered", turn=call.turn)
        finally:
            del self._open[call]

    async def _outcome(self, call: _Call, turn: Session | None) -> str:
        if turn is None:
            return as_message(call.crew, call.turn, "its turn is no longer on record", failed=True)
        with anyio.move_on_after(call.deadline - time.time()):
            await turn.ended()
        if turn.id in self.sessions.live:
            await self.sessions.stop(turn, "timeout", grace=0)
        try:
            return as_message(call.crew, call.turn, (await self.asks.answer(turn)).reply)
        except AgentdError as error:
            return as_message(call.crew, call.turn, f"{error.cause}; {error.remedy}", failed=True)

    async def _deliver(self, call: _Call, text: str) -> None:
        """A dialog or a full queue may be in the way, so try for as long as there is a caller."""
        sender = f"crew {call.crew}"  # with a space, which no person's name has
        while caller := self._recipient(call):
            with suppress(AgentdError, sqlite3.OperationalError):
                if caller.record.purpose is Purpose.RUN and caller.id in self.sessions.live:
                    self.require_reachable(caller)
                    on_typed = partial(self._forget, call)
                    await self.messages.send(sender, caller, Send(text), on_typed)
                else:
                    key = f"ask_crew {call.turn}"  # so that it comes once, after a crash too
                    self.conversations.deliver(caller, SendMessage(text, key), sender)
                return
            await anyio.sleep(_RETRY_INTERVAL)

    def _recipient(self, call: _Call) -> Session | None:
        if conversation := self.conversations.store.get(call.caller):
            project = self.projects.by_id(conversation.project_id)
            person = self.people.by_uid(conversation.uid)
            has_role = project and person and not person.suspended and project.role_of(person.uid)
            return self.sessions.by_id(conversation.session) if has_role else None
        return self.sessions.live.get(call.caller)

    def _forget(self, call: _Call) -> None:
        self._open[call].cancel()
        with suppress(sqlite3.OperationalError), self.database:
            self.database.execute("DELETE FROM guest_calls WHERE turn = ?", (call.turn,))


def as_message(crew: str, call: str, words: str, *, failed: bool = False) -> str:
    words = words[:MAX_MESSAGE] + "\n[cut short]" * (len(words) > MAX_MESSAGE)
    what = "has failed. The cause" if failed else "has been answered. The answer"
    return audience.quotation(
        f"Your ask_crew call {call} to the Crew {crew} {what}", "that Crew", words
    )
