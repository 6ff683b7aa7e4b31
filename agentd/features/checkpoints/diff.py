"""From a request about a session to the snapshots that answer it, and the paths that it means."""

import os
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from agentd.agents.catalog import Catalog
from agentd.errors import Forbidden, Invalid, NotFound
from agentd.features.checkpoints.snapshots import Subject
from agentd.features.checkpoints.writers import Writers
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.guard_monitor import STATE
from agentd.history import changes
from agentd.history.changes import Span
from agentd.history.index import Checkpoint, CheckpointIndex
from agentd.history.manifest import Manifest, differing
from agentd.history.store import Store
from agentd.people.slots import People
from agentd.projects import guards, tree
from agentd.projects.folders import within
from agentd.projects.guard_mounts import Rules
from agentd.projects.registry import Projects
from agentd.protocol.history import AskChanges, Occasion
from agentd.protocol.projects import Role
from agentd.protocol.sessions import State
from agentd.sessions.session import Session

UNKNOWN = "anybody, as the session's end was not recorded"


@dataclass(frozen=True)
class Comparison:
    session: Session
    subject: Subject
    first: Checkpoint
    last: str | None
    """The tree at the end of the stretch in question, if that is over and was recorded."""
    later_undos: list[Checkpoint]
    others: tuple[str, ...]
    named: frozenset[bytes]
    guarded: frozenset[bytes]
    guarded_since: frozenset[bytes]
    hidden: frozenset[bytes]
    folder_exists: bool

    async def span(self, store: Store, now: Manifest | None) -> Span:
        then = await store.load(self.first.tree)
        end = await store.load(self.last) if self.last else now or then
        for undo in self.later_undos:  # our own doing is nobody's later work
            assert undo.outcome
            before, after = await store.load(undo.tree), await store.load(undo.outcome)
            touched = set(differing(before, after)).intersection(differing(then, end))
            kept = (path for path in touched if after.entries.get(path) != then.entries.get(path))
            end = end.with_entries(changes.picked(after, kept))
        return Span(*(self._visible(manifest) for manifest in (then, end, now or end)))

    def _visible(self, manifest: Manifest) -> Manifest:
        unseen = (
            [path for path in manifest.entries if changes.under_any(path, self.hidden)]
            if self.hidden
            else []
        )
        return manifest.with_entries(dict.fromkeys(unseen)) if unseen else manifest


@dataclass(frozen=True)
class Comparisons:
    ledger: CheckpointIndex
    people: People
    projects: Projects
    catalog: Catalog
    writers: Writers

    def subject(self, session: Session) -> Subject:
        """Everything is done with the rights that the session's person has now, whoever asks."""
        record = session.record
        first = _choose(session, self.ledger.of_session(session.id)[:1])
        person, project = self.people.by_uid(record.uid), self.projects.by_id(first.project)
        if not (person and project) or project.role_of(record.uid) in (None, Role.READER):
            cause = f"{record.person} may no longer write to {record.project}"
            raise Forbidden("not_an_editor", cause, "ask the project's owner to share it again")
        return Subject.of(project.id, person, Checkout.called(first.place))

    def put(self, session: Session, subject: Subject, request: AskChanges) -> Comparison:
        taken = self.ledger.of_session(session.id)
        first = _choose(session, _candidates(taken, request), request.checkpoint)
        last, others = self._end_of(session, first, taken)
        undos = [each for each in taken if each.outcome and each.number > first.number]
        with ExitStack() as opened:
            try:
                root = subject.place.open(self.projects, opened).descriptor
            except NotFound:  # a worktree that has been removed
                root = None
            rules = _rules(session)
            hide = (*rules.hide, *self.projects.customs.of(subject.project).hide)
            guarded = _resolved(root, (name for name in rules.protect if not rules.lifts(name)))
            since = _resolved(root, self._guards_today(session, subject, root))
            hidden = _resolved(root, hide)
        top = subject.place.worktree or subject.place.registered(self.projects).path
        named = frozenset(_relative(path, request.cwd, top) for path in request.paths)
        later = undos if last and first.occasion is not Occasion.UNDO else []
        exists = root is not None
        return Comparison(
            session, subject, first, last, later, others, named, guarded, since, hidden, exists
        )

    def _guards_today(self, session: Session, subject: Subject, root: int | None) -> list[str]:
        """An undo writes now, so it may do no more than a new session of that person's could."""
        customs = self.projects.customs.of(subject.project)
        is_owner = subject.place.registered(self.projects).owner == subject.uid
        own = session.record.request.unprotect if is_owner else ()
        lifted = Rules(unprotect=(*customs.unprotect, *own))
        names = [*customs.protect, *(p for one in self.catalog.all() for p in one.project.guard)]
        names += guards.of_git(root) if root is not None else ()
        return [name for name in names if not lifted.lifts(name)]

    def _end_of(
        self, session: Session, first: Checkpoint, taken: list[Checkpoint]
    ) -> tuple[str | None, tuple[str, ...]]:
        if first.outcome:
            return first.outcome, ()
        for end in taken:
            if end.occasion is Occasion.END and end.number >= first.number:
                return end.tree, self.writers.besides(first, end.taken_at)
        others = self.writers.besides(first, time.time())
        return None, (*others, UNKNOWN) if session.state is State.EXITED else others


def _candidates(taken: list[Checkpoint], request: AskChanges) -> list[Checkpoint]:
    if request.checkpoint is not None:
        if request.last_turn:
            cause = "both a checkpoint and the last turn were asked for"
            raise Invalid("bad_request", cause, "leave one of them out")
        return [each for each in taken if each.number == request.checkpoint]
    wanted = Occasion.TURN if request.last_turn else Occasion.START
    return [each for each in taken if each.occasion is wanted]


def _choose(
    session: Session, candidates: list[Checkpoint], number: int | None = None
) -> Checkpoint:
    if candidates:
        return candidates[-1]
    name = session.record.name
    raise NotFound(
        "no_checkpoint",
        f"{name} has no checkpoint {number}" if number else f"{name} has no checkpoint for that",
        f"see `agentctl checkpoints {name}`; exec takes none without --checkpoint, and old ones go",
    )


def _rules(session: Session) -> Rules:
    state = STATE.get(session.record)
    return state.rules if state else Rules(hide=session.record.request.hide)


def _resolved(root: int | None, names: Iterable[str]) -> frozenset[bytes]:
    """Each name, and where its links lead."""
    paths = set()
    for name in names:
        paths.add(name.rstrip("/"))
        if root is not None and (real := tree.resolve(root, name).path):
            paths.add(real)
    return frozenset(map(os.fsencode, paths))


def _relative(path: str, cwd: str | None, top: str) -> bytes:
    base = cwd if cwd and within(os.path.normpath(cwd), top) else top
    full = os.path.normpath(os.path.join(base, path))
    if not path or not within(full, top):
        cause = f"{path!r} is not in the session's folder, {top}"
        raise Invalid("bad_path", cause, "name it as `agentctl diff` does")
    return os.fsencode(full.removeprefix(top).lstrip("/"))
