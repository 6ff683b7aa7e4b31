"""Showing what a session changed, and taking it back."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

import anyio

from agentd.confine.plan import Access, Guard
from agentd.errors import Conflict, Invalid, NotFound
from agentd.features.checkpoints.diff import Comparison, Comparisons
from agentd.features.checkpoints.snapshots import Snapshot, Snapshots
from agentd.history import changes, restore
from agentd.history.changes import Span, Wishes
from agentd.history.index import CheckpointIndex
from agentd.history.manifest import Entry, lineage, shown
from agentd.history.store import ENVIRONMENT, Store
from agentd.protocol.history import AskDiff, AskUndo, Diff, Obstacle, Occasion, Undone
from agentd.protocol.sessions import State
from agentd.sessions.session import Session

MAX_PATCH = 8 * 2**20

Verdicts = dict[bytes, Obstacle | None]


@dataclass(frozen=True)
class UndoService:
    questions: Comparisons
    snapshots: Snapshots
    ledger: CheckpointIndex

    async def diff(self, session: Session, request: AskDiff) -> Diff:
        await _settled(session)
        subject = self.questions.subject(session)
        async with self.snapshots.store_of(subject).lock:
            question = self.questions.put(session, subject, request)
            async with self.snapshots.shell(subject, in_folder=question.folder_exists) as shell:
                store = Store(shell)
                now = await self.snapshots.take(subject, shell) if question.folder_exists else None
                span = await question.span(store, now.manifest if now else None)
                verdicts = await _plan(question, span, Wishes(question.named, question.guarded))
                patch = await _patch(store, question, span, verdicts) if request.patch else b""
        described = tuple(span.describe(path, obstacle) for path, obstacle in verdicts.items())
        text = (patch or b"").decode(errors="backslashreplace")
        return Diff(question.first.number, described, question.others, text, patch is None)

    async def undo(self, session: Session, request: AskUndo, actor: str) -> Undone:
        await _settled(session)
        _check(session, request)
        subject = self.questions.subject(session)
        async with self.snapshots.store_of(subject).lock:
            question = self.questions.put(session, subject, request)
            async with self.snapshots.shell(subject) as shell:
                before = await self.snapshots.take(subject, shell)
                span = await question.span(Store(shell), before.manifest)
            wishes = Wishes(
                question.named,
                question.guarded,
                request.force,
                bool(question.others),
                question.guarded_since,
            )
            verdicts = await _plan(question, span, wishes)
            wanted = changes.picked(span.then, (path for path in verdicts if not verdicts[path]))
            number = None
            if wanted and not request.dry_run:
                # A caller who hangs up must not leave the folder half way.
                with anyio.CancelScope(shield=True):
                    number, failed = await self._take_back(question, before, wanted)
                verdicts |= dict.fromkeys(failed, Obstacle.FAILED)
                restored = len(wanted) - len(failed)
                session.publish("session.undone", by=actor, checkpoint=number, paths=restored)
        described = [span.describe(path, obstacle) for path, obstacle in verdicts.items()]
        return Undone(
            restored=tuple(change for change in described if not change.obstacle),
            left=tuple(change for change in described if change.obstacle),
            others=question.others,
            checkpoint=number,
        )

    async def _take_back(
        self, question: Comparison, before: Snapshot, wanted: Mapping[bytes, Entry | None]
    ) -> tuple[int, list[bytes]]:
        """The number of the checkpoint that takes this back in turn, and the paths that failed."""
        subject = question.subject
        checkpoint = self.ledger.add(before.as_checkpoint(question.session.id, Occasion.UNDO))
        # A live session could swap a folder for a link while we work. It would gain nothing.
        top = subject.place.worktree or subject.place.registered(self.snapshots.projects).path
        untouched = question.guarded_since.difference(s for p in wanted for s in lineage(p))
        guards = [
            Guard(f"{top}/{os.fsdecode(path)}", "guarded")
            for path in {b".git", *question.guarded, *untouched, *question.hidden}
            if self.snapshots.config.namespaces and not _crosses_link(path, before)
        ]
        with self.snapshots.stores.mount(subject.project, subject.person, Access.READ) as mount:
            async with self.snapshots.shells.open(
                subject.person, subject.place, [mount, *guards], ENVIRONMENT, writes=True
            ) as shell:
                await restore.restore(shell, Store(shell), before.survey.manifest, wanted)
        self.snapshots.leased_text.put_back(subject.place)

        async with self.snapshots.shell(subject) as shell:
            after = (await self.snapshots.take(subject, shell)).manifest
            # What a restored .gitignore now hides is out of our sight, and taken as done.
            found = {p: wanted[p] if after.omission(p) else after.entries.get(p) for p in wanted}
            base = before.tree, before.manifest
            outcome = await Store(shell).save(before.manifest.with_entries(found), base)
        self.ledger.save(replace(checkpoint, outcome=outcome))
        failed = [path for path in wanted if not restore.is_restored(found[path], wanted[path])]
        return checkpoint.number, failed


async def _settled(session: Session) -> None:
    """One whose processes have ended is about to have its last checkpoint."""
    if session.pidfd is None:
        await session.ended()


def _check(session: Session, request: AskUndo) -> None:
    if request.force and not request.paths:
        raise Invalid("bad_request", "--force takes only paths that are named", "name them")
    if session.state is State.WORKING and not request.dry_run:
        name = session.record.name
        remedy = f"`agentctl wait {name} --for idle` first, or stop it"
        raise Conflict("session_working", f"{name} is in the middle of a turn", remedy)


async def _plan(question: Comparison, span: Span, wishes: Wishes) -> Verdicts:
    for path in question.named - {changes.TOP}:
        if why := span.then.omission(path):
            cause = f"the checkpoint left {shown(path)} out ({why.replace('_', ' ')})"
            raise NotFound("not_in_checkpoint", cause, "see `agentctl diff` for what it has")
        if not any(path in moment.entries for moment in (span.then, span.end, span.now)):
            cause = f"{shown(path)} is neither in the checkpoint nor in the folder"
            raise NotFound("no_such_path", cause, "see `agentctl diff --name-only`")
    return await anyio.to_thread.run_sync(changes.plan, span, wishes)


async def _patch(
    store: Store, question: Comparison, span: Span, verdicts: Verdicts
) -> bytes | None:
    compared = [path for path in verdicts if verdicts[path] is not Obstacle.NOT_COMPARED]
    if not compared:
        return b""
    old = question.first.tree
    changed = span.then.with_entries(changes.picked(span.now, compared))
    return await store.patch(old, await store.save(changed, (old, span.then)), MAX_PATCH)


def _crosses_link(path: bytes, snapshot: Snapshot) -> bool:
    entries = snapshot.manifest.entries
    return any(step in entries and entries[step].is_link for step in lineage(path))
