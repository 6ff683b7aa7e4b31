"""Conversations, as callers see them: starting, messages, answers, cancelling and removing."""

import itertools
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
import anyio.abc
import structlog

from agentd.agents import escape
from agentd.agents.catalog import Catalog
from agentd.conversations.store import Conversation, ConversationStore, Reply
from agentd.conversations.transcripts import Transcripts
from agentd.errors import Conflict, Forbidden, NotFound, TooMany
from agentd.features.agents.state import AgentNotes
from agentd.features.conversations import endings, messages
from agentd.features.conversations.directory import Directory
from agentd.features.conversations.endings import ASLEEP
from agentd.features.conversations.runner import Runner, RunnerParts, response
from agentd.people.callers import Caller
from agentd.protocol import options
from agentd.protocol.conversations import (
    AnswerRequest,
    SendMessage,
    StartConversation,
    TurnInfo,
)
from agentd.protocol.messages import Resume
from agentd.protocol.sessions import State
from agentd.protocol.transcript import PermissionAnswer, TurnEnded, UserMessage
from agentd.sessions import audience
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.links import CONVERSATION, JOB
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session

MAX_CONVERSATIONS = 10_000
"""For each person."""
MAX_QUEUED = 32

_CLOSE_TIMEOUT = 5.0
_NOT_COMPARED = ("project", "cwd", "search_path", "env", "terminal", "columns", "rows", "attaches")
"""On reuse. They depend on where the caller is, and variables are not stored."""

log = structlog.get_logger()


@dataclass(frozen=True)
class Conversations(SessionHooks, Service):
    parts: RunnerParts
    catalog: Catalog
    directory: Directory
    store: ConversationStore
    transcripts: Transcripts
    tasks: anyio.abc.TaskGroup
    _runners: dict[str, Runner] = field(default_factory=dict)
    _busy: set[str] = field(default_factory=set)
    """Those that are on their way to a terminal or to their removal, and take no message."""
    _starting: list[tuple[int, str]] = field(default_factory=list)

    async def start(self, caller: Caller, request: StartConversation) -> Conversation:
        person, asked = caller.require_person(), request.session
        asked = self.parts.waker.pipeline.defaults.with_agent(caller, asked)
        names = self.store.names(person.uid)
        if asked.name in names:
            return self._reused(caller, replace(request, session=asked))
        if len(names) >= MAX_CONVERSATIONS:
            cause = f"a person may have {MAX_CONVERSATIONS} conversations"
            raise TooMany("too_many_conversations", cause, "remove some that you no longer need")
        with self._named(person.uid, asked.name, names) as name:
            request, its_id = replace(request, session=replace(asked, name=name)), _new_id()
            started = await self.parts.waker.first(caller, request, its_id)
        record = started.session.record
        assert record.project_id
        conversation = Conversation(
            id=its_id,
            name=name,
            uid=person.uid,
            person=person.name,
            project=record.project,
            project_id=record.project_id,
            request=replace(record.request, env={}),
            channel=request.channel,
            read_only=record.read_only,
            auto_approve=request.auto_approve,
            actor=caller.actor,
            started_at=time.time(),
            session=record.id,
            owner_reads_since=record.owner_reads_since,
        )
        await self.parts.waker.hand_over(started, conversation)
        try:
            self.parts.changes.add(conversation)
        except BaseException:
            self.parts.waker.host.client.forget(record.id)
            raise
        self._run(its_id)
        return conversation

    def send(
        self, conversation: Conversation, message: SendMessage, sender: str, token: str | None
    ) -> TurnInfo:
        its_id, session = conversation.id, self._session(conversation)
        if message.key and (sent := self.store.turn_with_key(its_id, message.key)):
            return sent
        typing = self.catalog.get(conversation.request.agent).typing
        for_agent = messages.for_agent(message, typing, audience.of(session.record))
        attachments = messages.described(message.attachments)
        self._require_room(conversation)
        text = self._masked(session, escape.cleaned(message.text))
        shown = UserMessage(text=text, sender=sender, attachments=attachments)
        turn = self.parts.changes.queue(its_id, for_agent, shown, token)
        self._run(its_id)
        return turn

    def deliver(self, session: Session, message: SendMessage, sender: str) -> TurnInfo:
        """Queue a message for the conversation that this session, live or ended, belongs to."""
        if not (conversation := self.store.get(CONVERSATION.get(session.record) or "")):
            cause = f"{session.record.name} belongs to no conversation"
            raise NotFound("no_such_conversation", cause, "see `agentctl conversations`")
        return self.send(conversation, message, sender, None)

    def answer(self, conversation: Conversation, answer: AnswerRequest, by: str) -> None:
        request = self.parts.changes.open_request(conversation, answer.id)
        if request is None:
            if any(_is_same(reply, answer) for reply in conversation.replies):
                return
            cause = f"{answer.id[:80]!r} is not an open request: it has been answered or withdrawn"
            raise Conflict("no_request", cause, f"see `agentctl transcript {conversation.name}`")
        session = self._session(conversation)
        reply = messages.reply_to(request, answer, by)
        shown = messages.with_free_text(request, reply, partial(self._masked, session))
        with_notice = partial(audience.with_notice, audience.of(session.record))
        reply = messages.with_free_text(request, reply, with_notice)
        self.parts.changes.answer(conversation.id, session.record, request, reply, shown)
        self.parts.waker.host.client.find(session.id).post(response(session, reply))
        self._run(conversation.id)

    async def cancel(
        self, conversation: Conversation, number: int | None, by: str
    ) -> list[TurnInfo]:
        """Returns once the turns have ended, and their commands with them."""
        its_id = conversation.id
        if number is not None:
            self.turn(conversation, number)
        turns = [turn for turn in self.store.open_turns(its_id) if number in (None, turn.number)]
        is_running = any(turn.state == "running" for turn in turns)
        try:
            for turn in turns:
                if turn.state == "queued":
                    self.parts.changes.end_turn(turn, endings.of_cancel(conversation, by))
                else:
                    with self.parts.changes.change(its_id) as (stored, _):
                        stored.cancelling, stored.cancelled_by = turn.number, by
                    self._run(its_id)
        except sqlite3.OperationalError:  # the work must end on a full disk too
            if is_running:
                await self.parts.sessions.stop(self._session(conversation), "stop", by=by)
            raise
        numbers = {turn.number for turn in turns}
        while any(turn.number in numbers for turn in self.store.open_turns(its_id)):
            await self.transcripts.changed(its_id)
        return [self.store.turn(its_id, turn.number) or turn for turn in turns]

    def turn(self, conversation: Conversation, number: int) -> TurnInfo:
        if found := self.store.turn(conversation.id, number):
            return found
        cause = f"{conversation.name} has no turn {number}"
        remedy = f"see `agentctl transcript {conversation.name}`"
        if 0 < number <= self.parts.changes.latest_turn(conversation.id):
            cause = f"turn {number} ran in the CLI's own terminal, and has no diff to itself"
            remedy = f"use `agentctl diff {conversation.name} --last-turn`, or --checkpoint"
        raise NotFound("no_such_turn", cause, remedy)

    async def sleep(self, conversation: Conversation) -> None:
        self._require_idle(conversation)
        await self.parts.sessions.stop(self._session(conversation), ASLEEP)

    async def open_terminal(
        self, caller: Caller, conversation: Conversation, request: Resume
    ) -> Session:
        session = self._session(conversation)
        if audience.of(session.record) is not audience.Audience.WRITER:
            cause = f"{conversation.name} is a reader's or a channel's, and so has no terminal"
            raise Forbidden("no_terminal_for_readers", cause, "go on with `agentctl chat`")
        if session.record.purpose is Purpose.RUN and session.state is not State.EXITED:
            return session
        self._require_idle(conversation)
        with self._reserved(conversation):
            await self.parts.sessions.stop(session, ASLEEP)
            await self._runner_ended(conversation.id)
            terminal = await self.parts.waker.resumes.resume(caller, session, request)
            self._follow(terminal)
        return terminal

    async def remove(self, conversation: Conversation) -> None:
        """Its checkpoints stay, and so does what the CLI has saved in the home."""
        with self._reserved(conversation):
            while True:  # it may be waking
                try:
                    for turn in self.store.open_turns(conversation.id):
                        if turn.state == "queued":
                            self.parts.changes.end_turn(turn, TurnEnded(reason="cancelled"))
                finally:  # on a full disk too
                    await self.parts.sessions.stop(self._session(conversation), "stop")
                with anyio.move_on_after(1):
                    await self._runner_ended(conversation.id)
                    break
                # This fails if the runner cannot store the turn's end, and would never finish.
                with self.parts.changes.change(conversation.id) as (conversation, _):
                    pass
            with self.store.transaction():
                self.store.remove(conversation.id)
        await self.transcripts.remove(conversation.id)
        self.parts.changes.publish("conversation.removed", conversation)

    def is_awake(self, its_id: str) -> bool:
        return its_id in self._runners or its_id in self._busy

    async def recovered(self, live: list[Session]) -> None:
        host = self.parts.waker.host.client
        awake = self.store.awake([*(session.id for session in live), *host.held()])
        wanted = {self.parts.changes.load(its_id).session for its_id in awake}
        wanted |= {s.id for s in live if s.record.purpose is Purpose.ASK or JOB.get(s.record)}
        for session_id in {*host.held()} - wanted:  # the last daemon died halfway through a step
            host.forget(session_id)
        for its_id in awake:
            self._run(its_id)

    async def close(self, *, sessions_remain: bool) -> None:
        """The turns whose sessions were just stopped get their ends recorded."""
        with anyio.move_on_after(0 if sessions_remain else _CLOSE_TIMEOUT):
            for its_id in list(self._runners):
                await self._runner_ended(its_id)

    async def monitor(self, session: Session) -> None:
        self._follow(session)

    async def ended(self, session: Session) -> None:
        self._follow(session)

    def _follow(self, session: Session) -> None:
        """A terminal may have taken the conversation over, and moved on to another of its own."""
        record = session.record
        its_id = CONVERSATION.get(record) if record.purpose is Purpose.RUN else None
        if its_id and not session.failed_to_start and self.store.get(its_id):
            with self.parts.changes.change(its_id) as (conversation, _):
                conversation.session = session.id
                conversation.agent_id = AgentNotes.of(record).conversation

    def _run(self, its_id: str) -> None:
        if its_id not in self._runners:
            self._runners[its_id] = Runner(self.parts, its_id)
            self.tasks.start_soon(self._run_to_the_end, self._runners[its_id])
        self._runners[its_id].poke()

    async def _run_to_the_end(self, runner: Runner) -> None:
        try:
            await runner.run()
        except Exception:  # one conversation's failure must cost no other
            log.exception("a conversation failed", id=runner.id)
        finally:
            del self._runners[runner.id]
            runner.done.set()

    async def _runner_ended(self, its_id: str) -> None:
        if runner := self._runners.get(its_id):
            await runner.done.wait()

    def _session(self, conversation: Conversation) -> Session:
        session = self.parts.sessions.by_id(conversation.session)
        assert session, "a conversation's latest session is not forgotten"
        return session

    def _masked(self, session: Session, text: str) -> str:
        return self.parts.waker.secrets.masked_message(session.record, text)

    def _reused(self, caller: Caller, request: StartConversation) -> Conversation:
        asked = request.session
        try:
            found = self.directory.find(caller, asked.name or "")
        except NotFound:  # the caller's token does not reach it
            cause = f"the name {asked.name} is taken"
            raise Conflict("name_taken", cause, "choose another name") from None
        project = self.parts.waker.pipeline.starter.admission.project(
            caller, asked.project, asked.cwd
        )
        lacking = {*options.given(asked)} - {*options.given(found.request)}
        unlike = {option.name for option in lacking if option.name not in _NOT_COMPARED}
        pairs = {
            "project": (found.project_id, project.id),
            "plan": (found.request.plan, asked.plan),
            "channel": (found.channel, request.channel),
            "auto_approve": (found.auto_approve, request.auto_approve),
        }
        unlike |= {name for name, (has, wanted) in pairs.items() if has != wanted}
        if request.reuse and not unlike:
            return found
        agent = found.request.agent
        cause = f"you already have the conversation {found.name}, with {agent} in {found.project}"
        cause += f", and it differs in: {', '.join(sorted(unlike))}" if unlike else ""
        remedy = f"choose another name, or go on with `agentctl chat -n {found.name}`"
        raise Conflict("name_taken", cause, remedy)

    @contextmanager
    def _named(self, uid: int, wanted: str | None, names: set[str]) -> Iterator[str]:
        """A name that no conversation, session or other start of that person's has."""
        names |= {s.record.name for s in self.parts.sessions.listed() if s.record.uid == uid}
        names |= {name for whose, name in self._starting if whose == uid}
        numbered = (f"chat-{number}" for number in itertools.count(1))
        free = (name for name in numbered if name not in names)
        name = next(free) if wanted is None else wanted
        self._starting.append((uid, name))
        try:
            yield name
        finally:
            self._starting.remove((uid, name))

    @contextmanager
    def _reserved(self, conversation: Conversation) -> Iterator[None]:
        self._require_not_reserved(conversation)
        self._busy.add(conversation.id)
        try:
            yield
        finally:
            self._busy.discard(conversation.id)

    def _require_not_reserved(self, conversation: Conversation) -> None:
        if conversation.id in self._busy:
            cause = f"{conversation.name} is being removed, or moved to its terminal"
            raise Conflict("conversation_busy", cause, "try again in a moment")

    def _require_no_terminal(self, conversation: Conversation) -> None:
        session, name = self.parts.sessions.live.get(conversation.session), conversation.name
        if session and session.record.purpose is Purpose.RUN:
            remedy = f"quit the CLI there, or run `agentctl stop {name}`"
            raise Conflict("conversation_open", f"{name} is open in its terminal", remedy)

    def _require_idle(self, conversation: Conversation) -> None:
        self._require_no_terminal(conversation)
        if self.store.open_turns(conversation.id):
            remedy = f"wait for its end, or run `agentctl cancel {conversation.name}`"
            raise Conflict("turn_running", f"{conversation.name} is in a turn", remedy)

    def _require_room(self, conversation: Conversation) -> None:
        if person := self.parts.waker.people.by_uid(conversation.uid):
            person.require_active()
        self._require_not_reserved(conversation)
        self._require_no_terminal(conversation)
        if len(self.store.open_turns(conversation.id)) > MAX_QUEUED:
            cause = f"{conversation.name} already has {MAX_QUEUED} messages queued"
            raise TooMany("queue_full", cause, "wait for some to be answered, or cancel them")
        most = self.parts.config.settings.conversations.max_size
        if self.transcripts.size_for(conversation.uid) > most:
            cause = f"{conversation.person}'s transcripts take over {most // 2**20} MiB"
            remedy = "remove some conversations, or have conversations.max_size raised"
            raise TooMany("transcripts_full", cause, remedy)


def _new_id() -> str:
    """Of the same form as a session's, which no name may have."""
    return secrets.token_hex(6)


def _is_same(reply: Reply, answer: AnswerRequest) -> bool:
    is_alike = not isinstance(reply, PermissionAnswer) or reply.decision == answer.decision
    return reply.id == answer.id and is_alike
