"""When checkpoints are taken: before a session that may write, at each turn, and at its end."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import anyio.abc
import structlog

from agentd.errors import AgentdError, TimedOut
from agentd.features.checkpoints.snapshots import Snapshot, Snapshots, Subject
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.sandbox_shell import CLEANUP_TIMEOUT
from agentd.history.index import CheckpointIndex
from agentd.history.manifest import shown
from agentd.people.slots import People
from agentd.protocol.history import Occasion, Omission
from agentd.protocol.sessions import State
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

log = structlog.get_logger()

# An agent's signs are its own to forge, and must not keep the disk busy.
_MIN_BETWEEN_TURNS = 0.25
_MAX_NAMED = 3
_WORTH_A_NOTICE = {
    Omission.TOO_LARGE: "larger than checkpoints.max_file_size",
    Omission.UNREADABLE: "unreadable",
}


class Checkpoints(SessionHooks, Service):
    def __init__(
        self,
        snapshots: Snapshots,
        ledger: CheckpointIndex,
        people: People,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._snapshots = snapshots
        self._ledger = ledger
        self._people = people
        self._tasks = tasks
        self._followed: dict[str, Subject] = {}
        """Not those that ended while no daemon ran: it is too late to record their end."""
        self._errands: dict[str, Session] = {}
        """A start does not wait for its errand to be cleared away. The session's end does."""

    async def take_first(self, ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
        if ctx.read_only or not self._is_wanted(ctx):
            return
        spec.policy_notes["checkpoints"] = "before the start, at each turn and at the end"
        if not ctx.live:
            return
        subject = Subject.of(ws.project.id, ctx.person, Checkout.of(ws))
        with _failure_noted(spec.notices, "no checkpoint was taken, so there is no undo"):
            snapshot = await self._take(ctx.live.session, subject, Occasion.START)
            self._followed[ctx.live.session.id] = subject
            spec.notices += _omissions(snapshot)

    async def adopted(self, session: Session) -> None:
        person = self._people.by_uid(session.record.uid)
        if person and (taken := self._ledger.of_session(session.id)):
            place = Checkout.called(taken[0].place)
            self._followed[session.id] = Subject.of(taken[0].project, person, place)

    async def monitor(self, session: Session) -> None:
        while (subject := self._followed.get(session.id)) and session.state is not State.EXITED:
            await session.reaches([State.WORKING])
            async with anyio.create_task_group() as tasks:
                # Watched meanwhile, or a short turn's end would be missed, and the next turn too.
                tasks.start_soon(session.reaches, [State.IDLE, State.RUNNING])
                with _failure_noted(session.record.notices, "a turn has no checkpoint"):
                    await self._take(session, subject, Occasion.TURN)
                await anyio.sleep(_MIN_BETWEEN_TURNS)

    async def ended(self, session: Session) -> None:
        if errand := self._errands.pop(session.id, None):
            with anyio.move_on_after(CLEANUP_TIMEOUT):
                await errand.ended()
        subject = self._followed.pop(session.id, None)
        if session.failed_to_start:
            self._ledger.drop(self._ledger.of_session(session.id))
        elif subject:
            with _failure_noted(session.record.notices, "its end has no checkpoint"):
                await self._take(session, subject, Occasion.END)

    async def recovered(self, live: list[Session]) -> None:
        self._tasks.start_soon(self._snapshots.stores.keep_tidy)

    def _is_wanted(self, ctx: StartContext) -> bool:
        if ctx.request.checkpoint is not None:
            return ctx.request.checkpoint
        enabled = self._snapshots.config.settings.checkpoints.enabled
        return enabled and ctx.purpose is not Purpose.EXEC

    async def _take(self, session: Session, subject: Subject, occasion: Occasion) -> Snapshot:
        asked_at, patience = time.time(), self._snapshots.config.settings.checkpoints.timeout
        hold_on = occasion is not Occasion.START
        with anyio.move_on_after(patience):
            async with self._snapshots.store_of(subject).lock:
                if (snapshot := await self._snapshots.good_for(subject, asked_at)) is None:
                    async with self._snapshots.shell(subject) as shell:
                        snapshot = await self._snapshots.take(subject, shell, hold_on=hold_on)
                        if occasion is Occasion.START:
                            self._errands[session.id] = shell.dismiss()
                checkpoint = self._ledger.add(snapshot.as_checkpoint(session.id, occasion))
            session.publish("checkpoint.taken", number=checkpoint.number, occasion=occasion.value)
            return snapshot
        remedy = "list what is generated in .gitignore, or raise checkpoints.timeout"
        raise TimedOut("checkpoint_too_slow", f"it took over {patience:g} s", remedy)


@contextmanager
def _failure_noted(notices: list[str], consequence: str) -> Iterator[None]:
    """A session starts, goes on and stops whether or not there can be a checkpoint."""
    try:
        yield
    except (AgentdError, OSError, sqlite3.OperationalError) as error:
        remedy = f"; {error.remedy}" if isinstance(error, AgentdError) else ""
        log.warning("no checkpoint", cause=str(error))
        if not any(notice.startswith(consequence) for notice in notices):
            notices.append(f"{consequence}: {error}{remedy}")


def _omissions(snapshot: Snapshot) -> Iterator[str]:
    for omission, reason in _WORTH_A_NOTICE.items():
        paths = sorted(path for path, why in snapshot.manifest.omitted.items() if why is omission)
        names = ", ".join(map(shown, paths[:_MAX_NAMED]))
        more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
        if paths:
            yield f"the checkpoint leaves out what is {reason}: {names}{more}"
