"""What hooks report: a terminal session's transcript, and the audit of tool calls."""

import math
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio

from agentd.agents import hooks
from agentd.agents.profile import Activity, Reports
from agentd.conversations.transcripts import Transcripts
from agentd.features.agents.monitor import LATE_HOOK_TIMEOUT, AgentMonitor, AgentWatch
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.conversations.hook_events import HookEvents, TurnState
from agentd.features.secrets.service import Secrets
from agentd.kernel import waiting
from agentd.kernel.beneath import FOLDER, closing
from agentd.protocol import wire
from agentd.protocol.transcript import AnyEvent, Notice, ToolUse, TurnEnded
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.links import JOB, transcript_of
from agentd.sessions.records import Note, Purpose, Records
from agentd.sessions.session import Session
from agentd.sessions.socket_folders import SocketFolders
from agentd.settings import Config

MAX_SIZE = 32 * 2**20
"""Of the events that one session may add to a transcript."""
_SHARE = 1 / 50
"""Of the event loop's time, for one session's reports."""
_LAST_REPORTS_TIMEOUT = 1.0
_FULL = "the transcript is full, and the rest of this session is not recorded in it"


@dataclass
class _Progress:
    turn: TurnState = field(default_factory=TurnState)
    taken: list[str] = field(default_factory=list)
    """The latest reports that were stored. A crash may have left their files."""
    size: int = 0
    is_full: bool = False


_PROGRESS = Note("hook_progress", _Progress)


@dataclass(frozen=True)
class TerminalTurns(SessionHooks):
    """An `ask` writes its own transcript, to which only a job's tool calls are added from here."""

    config: Config
    agents: AgentMonitor
    socket_folders: SocketFolders
    records: Records
    transcripts: Transcripts
    secrets: Secrets
    audit: AuditRecorder

    async def monitor(self, session: Session) -> None:
        if not (names := self._names(session)):
            return None
        if watch := self.agents.of(session):
            return await self._follow(watch, names)
        with closing(os.open(self.socket_folders.of(session), FOLDER)) as folder:
            wakeup = hooks.open_wakeup(folder)
        if wakeup is not None:
            with closing(wakeup):
                while True:
                    await self._take_all(session, names, anyio.sleep)
                    await waiting.read(wakeup)

    async def ended(self, session: Session) -> None:
        if not (names := self._names(session)) or session.failed_to_start:
            return
        with anyio.move_on_after(_LAST_REPORTS_TIMEOUT):
            await self._take_all(session, names, lambda _: anyio.sleep(0))
        self._change(session, names, lambda events: events.end_turn("the session ended"))
        self.audit.note_dropped(session.record)

    def _names(self, session: Session) -> Reports | None:
        if session.record.purpose not in (Purpose.RUN, Purpose.ASK):
            return None
        profile = self.agents.profile_of(session)
        return profile.reports if profile else None

    async def _follow(self, watch: AgentWatch, names: Reports) -> None:
        """Esc, a denial and some errors end a turn with no hook. The screen then tells of it."""
        session, ends_at = watch.session, math.inf
        while True:
            looked = watch.next_look()
            was_reported = await self._take_all(session, names, anyio.sleep)
            if was_reported or watch.activity is not Activity.IDLE:
                ends_at = math.inf
            if watch.activity is Activity.IDLE and _progress(session).turn.number:
                ends_at = min(ends_at, anyio.current_time() + LATE_HOOK_TIMEOUT)
            if anyio.current_time() >= ends_at:
                ends_at = math.inf
                with suppress(sqlite3.OperationalError):
                    self._change(session, names, HookEvents.end_turn)
            with anyio.CancelScope(deadline=ends_at):
                await looked.wait()

    async def _take_all(
        self, session: Session, names: Reports, pause: Callable[[float], Awaitable[None]]
    ) -> bool:
        """Returns whether there were any reports. On a full disk they stay where they are."""
        found, more = False, True
        while more:
            began, more = time.thread_time(), False
            with suppress(OSError, sqlite3.OperationalError):
                more = self._take(session, names)
            found |= more
            await pause((time.thread_time() - began) / _SHARE)
        return found

    def _take(self, session: Session, names: Reports) -> bool:
        with closing(os.open(self.socket_folders.of(session), FOLDER)) as folder:
            queued, taken = hooks.read_queue(folder), _progress(session).taken
            new = [report for name, report in queued.items() if name not in taken]
            if new:
                self._change(session, names, lambda events: events.take(new), list(queued))
            for name in queued:
                os.unlink(name, dir_fd=folder)
        return bool(queued)

    def _change(
        self,
        session: Session,
        names: Reports,
        step: Callable[[HookEvents], None],
        taken: list[str] | None = None,
    ) -> None:
        """The events are committed together with the progress, so that none is stored twice."""
        record, transcript = session.record, transcript_of(session.record)
        before, progress, watch = _progress(session), _progress(session), self.agents.of(session)
        events = HookEvents(
            record,
            names,
            progress.turn,
            self.transcripts,
            self.secrets,
            self.secrets.to_mask(session),
            watch.sent if watch else (),
        )
        step(events)
        progress.taken = progress.taken if taken is None else taken
        kept = self._fitting(session, progress, events.new)
        if progress != before or kept:
            _PROGRESS.set(record, progress)
            try:
                if kept:
                    self.records.stage(record)
                    self.transcripts.append(transcript, record.uid, kept)
                else:
                    self.records.save(record)
            except sqlite3.OperationalError:
                _PROGRESS.set(record, before)
                raise
        for call in events.begun:
            self._audit(session, call)

    def _fitting(
        self, session: Session, progress: _Progress, new: list[AnyEvent]
    ) -> list[AnyEvent]:
        record = session.record
        is_ask = record.purpose is Purpose.ASK
        if is_ask:
            calls = (event for event in new if isinstance(event, ToolUse))
            new = [replace(call, turn=1) for call in calls] if JOB.get(record) else []
        if progress.is_full or not new:
            return []
        progress.size += sum(len(repr(wire.encode(event))) for event in new)
        most = self.config.settings.conversations.max_size
        if progress.size <= MAX_SIZE and self.transcripts.size_for(record.uid) <= most:
            return new
        progress.is_full, turn = True, 0 if is_ask else progress.turn.number
        ending = [TurnEnded(turn=turn, reason="limit", cause=_FULL)] if turn else []
        return [*new, *ending, Notice(text=_FULL)]

    def _audit(self, session: Session, call: ToolUse) -> None:
        turn = call.turn if session.record.purpose is Purpose.RUN else 1
        facts = {"turn": turn, "kind": call.kind, "title": call.title, "input": call.input}
        self.audit.note_reported("agent.tool_call", session.record, **facts)


def _progress(session: Session) -> _Progress:
    return _PROGRESS.get(session.record) or _Progress()
