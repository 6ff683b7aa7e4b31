"""When checkpoints are taken: before a session that may write, at each turn, and at its end."""

import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace

import anyio
import anyio.abc
import structlog
from prometheus_client import Histogram

from agentd.errors import AgentdError, TimedOut
from agentd.features.checkpoints.retention import Retention
from agentd.features.checkpoints.snapshots import Snapshot, Snapshots, Subject
from agentd.features.workspace.checkout import Checkout
from agentd.history.index import Checkpoint, CheckpointIndex
from agentd.history.manifest import Omitted, shown
from agentd.people.slots import People
from agentd.projects import linked
from agentd.projects.folders import within
from agentd.protocol.history import Occasion
from agentd.protocol.sessions import State
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

log = structlog.get_logger()

# An agent can forge the signs of a turn, and must not keep the disk busy with them.
_MIN_BETWEEN_TURNS = 0.25
_WORTH_A_NOTICE = {
    Omitted.TOO_LARGE: "larger than checkpoints.max_file_size",
    Omitted.NO_ROOM: "past checkpoints.max_history_size",
    Omitted.UNREADABLE: "unreadable",
}


@dataclass(frozen=True)
class Checkpoints(SessionHooks):
    snapshots: Snapshots
    index: CheckpointIndex
    retention: Retention
    people: People
    tasks: anyio.abc.TaskGroup
    durations: Histogram
    _followed: dict[str, Subject] = field(default_factory=dict)
    """Not those that ended while no daemon ran: it is too late to record their end."""

    async def take_first(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec, resumes: str | None
    ) -> None:
        """`resumes` is the id of the session that this one goes on from."""
        if ctx.read_only or not self._is_wanted(ctx):
            return
        spec.policy_notes["checkpoints"] = "before the start, at each turn and at the end"
        if not ctx.live:
            return
        session, link = ctx.live.session, await anyio.to_thread.run_sync(linked.find, ws.folder)
        outside = link if link and not within(link.common, ws.folder.path) else None
        subject = Subject(ws.project.id, ctx.person, ctx.person.uid, Checkout.of(ws), outside)
        # Without id-mapped mounts, people differ in what they can read.
        whose = None if ctx.namespaces else subject.uid
        with _failure_noted(spec.notices, "no checkpoint was taken, so there is no undo"):
            async with self._locked(subject) as asked_at:
                base = self.index.latest_tree(subject.project, subject.checkout.key, whose)
                snapshot = await self.snapshots.take(
                    subject,
                    base,
                    asked_at,
                    is_first=True,
                    progress=lambda done: session.publish("checkpoint.progress", done=done),
                )
                earlier = self.index.latest(resumes) if resumes else None
                origin = earlier.origin if earlier else session.id
                self._add(session, origin, snapshot, Occasion.START)
            self._followed[session.id] = subject
            hides = ctx.request.hide or self.snapshots.projects.settings.of(ws.project.id).hide
            spec.notices += _omissions(snapshot, may_name=not hides)

    async def adopted(self, session: Session) -> None:
        person = self.people.by_uid(session.record.uid)
        if person and (latest := self.index.latest(session.id)):
            self._followed[session.id] = Subject.of(latest, person)

    async def begin_turn(self, session: Session) -> int | None:
        """Before a conversation's agent gets a prompt. Returns the checkpoint's number."""
        if subject := self._followed.get(session.id):
            with _failure_noted(session.record.notices, "a turn has no checkpoint"):
                return (await self._take_later(session, subject, Occasion.TURN))[0].number
            with _failure_noted([], "a turn counts as time between turns"):
                for each in self.index.of_session(session.id)[::-1]:
                    if each.occasion is not Occasion.UNDO:
                        self.index.save(replace(each, idle_after=False))
                        break
        return None

    async def end_turn(self, session: Session, number: int | None) -> None:
        """Record the folder as that turn has left it, unless that has been done."""
        if number is None:
            return
        with _failure_noted(session.record.notices, "a turn's end has no checkpoint"):
            if subject := self._followed.get(session.id):
                async with self._locked(subject) as asked_at:
                    if turn := self._open_turn(session, number):
                        now = await self.snapshots.take(subject, turn.tree, asked_at)
                        self._close(turn, now.found.tree, now.taken_at, now.found.last_change)
            elif session.pidfd is None:
                await session.ended()
                end, turn = self.index.latest(session.id), self._open_turn(session, number)
                if turn and end and (end.session, end.occasion) == (session.id, Occasion.END):
                    self._close(turn, end.tree, end.taken_at, self.index.last_change(session.id))

    def _open_turn(self, session: Session, number: int) -> Checkpoint | None:
        taken = self.index.of_session(session.id)
        return next((each for each in taken if each.number == number and not each.outcome), None)

    def _close(self, turn: Checkpoint, tree: str, at: float, last_change: float | None) -> None:
        closed = replace(turn, outcome=tree, ended_at=at, last_change=last_change, idle_after=True)
        self.index.save(closed)
        self.retention.grew(turn.project)

    async def monitor(self, session: Session) -> None:
        if session.record.purpose is Purpose.CHAT:
            return
        while (subject := self._followed.get(session.id)) and session.state is not State.EXITED:
            await session.reaches([State.WORKING])
            async with anyio.create_task_group() as tasks:
                # Watched meanwhile, or a short turn's end would be missed, and the next turn too.
                tasks.start_soon(session.reaches, [State.IDLE, State.RUNNING])
                with _failure_noted(session.record.notices, "a turn has no checkpoint"):
                    await self._take_later(session, subject, Occasion.TURN)
                await anyio.sleep(_MIN_BETWEEN_TURNS)

    async def ended(self, session: Session) -> None:
        subject, record, now = self._followed.pop(session.id, None), session.record, time.time()
        if session.failed_to_start:
            self.index.drop(c for c in self.index.of_session(session.id) if c.session == session.id)
        elif subject:
            with _failure_noted(record.notices, "its end has no checkpoint"):
                _, snapshot = await self._take_later(session, subject, Occasion.END)
                self.index.save_last_change(session.id, snapshot.found.last_change)
        elif not record.read_only and (checkout := Checkout.used_by(record)):
            for neighbour, its in self._followed.items():
                if its.checkout == checkout:
                    self.tasks.start_soon(self._note_last_change, session.id, now, neighbour, its)
                    break

    def _is_wanted(self, ctx: StartContext) -> bool:
        if ctx.request.checkpoint is not None:
            return ctx.request.checkpoint
        enabled = self.snapshots.stores.config.settings.checkpoints.enabled
        return enabled and ctx.purpose is not Purpose.EXEC

    async def _take_later(
        self, session: Session, subject: Subject, occasion: Occasion
    ) -> tuple[Checkpoint, Snapshot]:
        async with self._locked(subject) as asked_at:
            latest = self.index.latest(session.id)
            base, origin = (latest.last_seen, latest.origin) if latest else (None, session.id)
            snapshot = await self.snapshots.take(subject, base, asked_at)
            return self._add(session, origin, snapshot, occasion), snapshot

    async def _note_last_change(
        self, session: str, ended_at: float, neighbour: str, subject: Subject
    ) -> None:
        """So that a session which changed nothing is no obstacle to its neighbour's undo."""
        with _failure_noted([], "the session counts as a writer"):
            async with self._locked(subject):
                latest = self.index.latest(neighbour)
                base = latest.last_seen if latest else None
                snapshot = await self.snapshots.take(subject, base, ended_at)
                self.index.save_last_change(session, snapshot.found.last_change)

    def _add(
        self, session: Session, origin: str, snapshot: Snapshot, occasion: Occasion
    ) -> Checkpoint:
        is_idle = occasion is Occasion.START and session.record.purpose is Purpose.CHAT
        taken = snapshot.as_checkpoint(session.id, origin, occasion)
        checkpoint = self.index.add(replace(taken, idle_after=is_idle))
        self.retention.grew(checkpoint.project)
        session.publish("checkpoint.taken", number=checkpoint.number, occasion=occasion.value)
        return checkpoint

    @asynccontextmanager
    async def _locked(self, subject: Subject) -> AsyncIterator[float]:
        """Holds the lock, within the timeout. Yields the time at which the wait for it began."""
        asked_at, stores = time.time(), self.snapshots.stores
        timeout = stores.config.settings.checkpoints.timeout
        with self.durations.time(), anyio.move_on_after(timeout):
            async with stores.lock(subject.project, subject.uid):
                yield asked_at
            return
        remedy = "list what is generated in .gitignore, or raise checkpoints.timeout"
        raise TimedOut("checkpoint_too_slow", f"it took over {timeout:g} s", remedy)


@contextmanager
def _failure_noted(notices: list[str], consequence: str) -> Iterator[None]:
    """A session starts, goes on and stops whether or not there can be a checkpoint."""
    try:
        yield
    except (AgentdError, OSError, sqlite3.DatabaseError) as error:
        remedy = f"; {error.remedy}" if isinstance(error, AgentdError) else ""
        log.warning("no checkpoint", cause=str(error))
        if not any(notice.startswith(consequence) for notice in notices):
            notices.append(f"{consequence}: {error}{remedy}")


def _omissions(snapshot: Snapshot, *, may_name: bool) -> Iterator[str]:
    """A snapshot has what is hidden from the session too."""
    for why, count, examples in snapshot.found.omitted:
        if reason := _WORTH_A_NOTICE.get(why):
            more = f" and {rest} more" if (rest := count - len(examples)) else ""
            names = ", ".join(map(shown, examples))
            which = f"{names}{more}" if may_name else f"{count} in all"
            yield f"the checkpoint leaves out what is {reason}: {which}"
