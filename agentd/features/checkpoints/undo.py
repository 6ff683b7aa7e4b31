"""Showing what a session changed, and taking it back."""

import base64
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar
from urllib.parse import quote

import anyio

from agentd.errors import Conflict, Invalid, NotFound
from agentd.features.checkpoints.questions import Comparison, Questions, decoded
from agentd.features.checkpoints.retention import Retention
from agentd.features.checkpoints.snapshots import Snapshots, Subject
from agentd.features.worktrees.service import WorktreeService
from agentd.history.compare import Differences, UndoPlan
from agentd.history.index import CheckpointIndex
from agentd.history.restore import Failure
from agentd.people.callers import Caller
from agentd.projects.folders import within
from agentd.protocol.conversations import TurnInfo
from agentd.protocol.history import (
    AskChanges,
    AskDiff,
    AskUndo,
    Change,
    Diff,
    Occasion,
    Reason,
    Undone,
)
from agentd.protocol.sessions import State
from agentd.sessions.records import Purpose
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session

Asked = TypeVar("Asked", bound=AskChanges)


@dataclass(frozen=True)
class UndoService:
    questions: Questions
    snapshots: Snapshots
    index: CheckpointIndex
    retention: Retention
    sessions: Sessions
    worktrees: WorktreeService

    def find(self, caller: Caller, id_or_name: str, request: AskChanges) -> Session:
        """Names such as shell-1 are used again, so one means the latest in the current project."""
        latest = self.sessions.find(caller, id_or_name)
        namesakes = {
            project.path: each
            for each in ([] if latest.id == id_or_name else self.sessions.namesakes(latest))
            if (project := self.snapshots.projects.by_id(each.record.project_id or 0))
            and caller.reaches(project.id)
        }
        if len(namesakes) < 2:
            return latest
        cwd = os.path.normpath(decoded(request, request.cwd or "/"))
        if here := [path for path in namesakes if within(cwd, path)]:
            return namesakes[max(here, key=len)]
        which = ", ".join(f"{each.id} in {each.record.project}" for each in namesakes.values())
        cause = f"sessions in several projects are called {id_or_name}: {which}"
        raise Conflict("ambiguous_session", cause, "use its id, or run this in its project")

    def of_turn(self, turn: TurnInfo, request: Asked) -> tuple[Session, Asked]:
        """The session and the request for `diff` or `undo` with `one_turn`."""
        if request.checkpoint is not None or request.last_turn:
            cause = "a turn was asked for, and also a checkpoint or the last turn"
            raise Invalid("bad_request", cause, "leave one of them out")
        if turn.session is None or turn.checkpoint is None:
            cause = f"turn {turn.number} has no checkpoint"
            remedy = "a turn gets one when it starts, if it may write and checkpoints are on"
            raise NotFound("no_checkpoint", cause, remedy)
        kept = (each.number for each in self.index.of_session(turn.session))
        if turn.checkpoint not in kept or not (session := self.sessions.by_id(turn.session)):
            cause = f"the checkpoint of turn {turn.number} is no longer kept"
            raise NotFound("no_checkpoint", cause, "choose a later turn, or the whole conversation")
        return session, replace(request, checkpoint=turn.checkpoint)

    async def diff(
        self, caller: Caller, session: Session, request: AskDiff, *, one_turn: bool = False
    ) -> Diff:
        await _settled(session)
        subject = self.questions.subject(caller, session)
        async with self.snapshots.stores.lock(subject.project, subject.uid):
            compared = await self.questions.ask(session, subject, request, one_turn=one_turn)
            question = replace(compared.question, as_left=one_turn)
            options = request.patch, request.stat, request.exact
            found = await self.snapshots.run(Differences, subject, "diff", question, *options)
        self.retention.grew(subject.project)
        text = b"" if request.exact else base64.b64decode(found.patch or "")
        return Diff(
            checkpoint=compared.first.number,
            changes=found.changes,
            others=compared.others,
            patch=text.decode(errors="backslashreplace"),
            truncated=found.patch is None,
            session=session.id,
            project=session.record.project,
            exact_patch=found.patch if request.exact else None,
            between_turns=found.between_turns,
        )

    async def undo(
        self, caller: Caller, session: Session, request: AskUndo, *, one_turn: bool = False
    ) -> Undone:
        await _settled(session)
        self._check(session, request)
        subject = self.questions.subject(caller, session)
        ask = partial(self.questions.ask, session, subject, request, one_turn=one_turn)
        if not (request.dry_run or self.snapshots.exists(subject)):
            async with self.snapshots.stores.lock(subject.project, subject.uid):
                plan = await self._plan(await ask(), replace(request, dry_run=True))
            await self._remake_worktree(session, subject, plan)
        changes: dict[str, Change] = {}
        number = None
        async with self.snapshots.stores.lock(subject.project, subject.uid):
            self._check(session, request)  # a turn may have begun during the wait
            while True:
                compared = await ask()
                plan = await self._plan(compared, request)
                failures = []
                if plan.before:
                    number = self._record(session, compared, plan)
                    failures = await self._restore(subject, plan)
                changes = {path: each for path, each in changes.items() if not each.reason}
                changes |= await anyio.to_thread.run_sync(_outcomes, plan, failures)
                if failures or not plan.reopens:
                    break
        self.retention.grew(subject.project)
        restored = tuple(change for change in changes.values() if not change.reason)
        left = tuple(change for change in changes.values() if change.reason)
        if number:
            session.publish(
                "session.undone", by=caller.actor, checkpoint=number, paths=len(restored)
            )
        project, held = session.record.project, tuple(session.record.held)
        others, passed_over = compared.others, plan.between_turns
        return Undone(restored, left, others, number, session.id, project, held, passed_over)

    async def _remake_worktree(self, session: Session, subject: Subject, plan: UndoPlan) -> None:
        """`git reset --hard` leaves one clean and merged, and so it goes with its session."""
        if plan.needs_worktree and (branch := session.record.request.worktree):
            project = subject.checkout.registered(self.snapshots.projects)
            await self.worktrees.remake(subject.person, project, branch, plan.worktree_commit)

    async def _plan(self, compared: Comparison, request: AskUndo) -> UndoPlan:
        policy = compared.question.policy
        policy = replace(policy, force=request.force, rewind=policy.rewind or request.rewind)
        question = replace(compared.question, policy=policy)
        room = self.snapshots.stores.config.settings.checkpoints.max_store_size // 2
        return await self.snapshots.run(
            UndoPlan, compared.now.subject, "plan", question, room, request.dry_run
        )

    def _record(self, session: Session, compared: Comparison, plan: UndoPlan) -> int:
        """Before anything is changed, so that an undo which is killed can be repeated or undone."""
        assert plan.before
        taken = compared.now.as_checkpoint(session.id, compared.first.origin, Occasion.UNDO)
        taken = replace(taken, person=session.record.uid, tree=plan.before, outcome=plan.after)
        return self.index.add(taken).number

    async def _restore(self, subject: Subject, plan: UndoPlan) -> list[Failure]:
        with anyio.CancelScope(shield=True):  # from a caller who hangs up
            failures = await self.snapshots.run(
                list[Failure], subject, "restore", plan.before, plan.after, writes=True
            )
        self.snapshots.leased_text.put_back(subject.checkout)
        top = subject.checkout.registered(self.snapshots.projects).path
        full = f"the disk that holds {top} is full"
        return [replace(f, detail=full) if f.reason is Reason.NO_SPACE else f for f in failures]

    def _check(self, session: Session, request: AskUndo) -> None:
        if request.force and not request.paths:
            raise Invalid("bad_request", "--force takes only paths that are named", "name them")
        runs = (self.sessions.live.get(each.session) for each in self.index.of_session(session.id))
        if not request.dry_run and any(run and _is_in_turn(run) for run in runs):
            name = session.record.name
            remedy = f"`agentctl wait {name} --for idle` first, or stop it"
            raise Conflict("session_working", f"{name} is in the middle of a turn", remedy)


def _is_in_turn(session: Session) -> bool:
    """An undo during a conversation's turn would become part of that turn."""
    is_waiting = session.state is State.WAITING and session.record.purpose is Purpose.CHAT
    return is_waiting or session.state is State.WORKING


async def _settled(session: Session) -> None:
    """One whose processes have ended is about to have its last checkpoint."""
    if session.pidfd is None:
        await session.ended()


def _outcomes(plan: UndoPlan, failures: list[Failure]) -> dict[str, Change]:
    changes, failed = list(plan.changes), {failure.path: failure for failure in failures}
    for number, paths in enumerate(plan.paths):
        if failure := next((failed[path] for path in paths if path in failed), None):
            reason, detail = failure.reason, failure.detail
            changes[number] = replace(
                changes[number], obstacle=reason.obstacle, reason=reason, detail=detail, hint=None
            )
    return {change.quoted or quote(change.path): change for change in changes}
