"""From a request about a session to the snapshots that answer it, and the paths that it means."""

import os
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from urllib.parse import unquote

from agentd.agents.catalog import Catalog
from agentd.confine.plan import Access, Bind
from agentd.errors import Forbidden, Invalid, NotFound
from agentd.features.checkpoints import periods
from agentd.features.checkpoints.snapshots import Snapshot, Snapshots, Subject
from agentd.features.checkpoints.writers import Writer, Writers
from agentd.features.workspace import guard_rules
from agentd.features.workspace.guard_monitor import STATE
from agentd.history.changes import UndoPolicy
from agentd.history.compare import CompareRequest
from agentd.history.index import Checkpoint, CheckpointIndex
from agentd.history.manifest import REPOSITORY
from agentd.history.released import is_released
from agentd.history.worker import Job
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.projects import tree
from agentd.projects.folders import Opened, within
from agentd.projects.git import guarded
from agentd.projects.guard_mounts import Rules
from agentd.projects.registry import Project, Projects
from agentd.protocol.history import AskChanges, Occasion
from agentd.protocol.projects import Role
from agentd.protocol.sessions import State
from agentd.sessions.session import Session

UNKNOWN = "anybody, as the session's end was not recorded"
UNKNOWN_TURN = "anybody, as the turn's end was not recorded"
UNKNOWN_PAUSES = "anybody, as the checkpoints of some turns are no longer kept"


@dataclass(frozen=True)
class Comparison:
    first: Checkpoint
    now: Snapshot
    others: tuple[str, ...]
    question: CompareRequest


@dataclass(frozen=True)
class Questions:
    snapshots: Snapshots
    index: CheckpointIndex
    people: People
    projects: Projects
    catalog: Catalog
    writers: Writers

    def subject(self, caller: Caller, session: Session) -> Subject:
        """The work is done with the rights that the session's person has now.

        If they have none left, an administrator has it done as the project's owner.
        """
        record = session.record
        first = _choose(session, self.index.of_session(session.id)[:1])
        project = self.projects.by_id(first.project)
        for uid in (record.uid, *([project.owner] if project and caller.admin else [])):
            person = self.people.by_uid(uid)
            if person and project and project.role_of(uid) not in (None, Role.READER):
                return Subject.of(first, person)
        cause = f"{record.person} may no longer write to {record.project}"
        raise Forbidden("not_an_editor", cause, "ask the project's owner to share it again")

    async def ask(
        self, session: Session, subject: Subject, request: AskChanges, *, one_turn: bool
    ) -> Comparison:
        """The store's lock must be held. `one_turn` stops at the end of the checkpoint's turn."""
        asked_at = time.time()
        taken = self.index.of_session(session.id)
        chosen = _choose(session, _candidates(taken, request), request.checkpoint)
        later = [each for each in taken if each.number > chosen.number]
        # A terminal's turn bounds nothing, and if it is of version 0.1 it is costly to convert.
        needed = (e for e in later if not (e.occasion is Occasion.TURN and is_released(e.tree)))
        first, *rest = await self._converted(subject, [chosen, *needed])
        runs = [periods.run_of_turn(first, rest)] if one_turn else periods.runs_since(first, rest)
        end, is_undo = runs[-1].end, first.occasion is Occasion.UNDO

        latest = max((taken[-1], first, *rest), key=_recency)
        base = end if end and not one_turn else latest.last_seen
        now = await self.snapshots.take(subject, base, asked_at)
        writers = set[Writer]()
        for run in () if is_undo else runs:
            writers |= await self._writers(subject, run, now)
        pauses = [] if one_turn else periods.pauses_since(first, rest, end or now.found.tree)
        if request.checkpoint is not None:
            pauses = [each for each in pauses if not each.between_turns]
        elif periods.lacks_a_turn(first, rest):
            writers.add(Writer(UNKNOWN_PAUSES, True))
        ends = [each.tree for each in rest if each.occasion is Occasion.END]
        policy, hidden = await self._policy(session, subject, request)
        question = CompareRequest(
            then=first.tree,
            end=end,
            now=now.found.tree,
            policy=replace(
                policy,
                rewind=is_undo,
                overlapped=any(each.in_folder and not each.overlaps for each in writers),
                shared=any(not each.overlaps for each in writers),
                is_live=end is None,
            ),
            began_at=first.began_at,
            ended_at=runs[-1].ended_at,
            pauses=tuple(pauses),
            undos=periods.undos_in(rest),
            overlaps=tuple(sorted(overlap for each in writers for overlap in each.overlaps)),
            session=session.id,
            hidden=hidden,
            git_folder=_git_folder(subject),
            branch=session.record.request.worktree or "",
            one_turn=one_turn,
            session_end=ends[-1] if one_turn and ends else None,
        )
        others = tuple(sorted({each.person for each in writers if each.in_folder}))
        return Comparison(first, now, others, question)

    async def _writers(self, subject: Subject, run: periods.Run, now: Snapshot) -> set[Writer]:
        start = run.start
        if run.ended_at:
            last_change = run.last_change or self.index.last_change(start.session) or run.ended_at
            found = await self.writers.besides(subject, start, run.ended_at, last_change)
            return found if run.is_exact else found | {Writer(UNKNOWN_TURN, True)}
        live = self.writers.sessions.live.get(start.session)
        is_live = live and live.state is not State.EXITED
        found = await self.writers.besides(subject, start, now.taken_at, now.found.last_change)
        return found if is_live else found | {Writer(UNKNOWN, True)}

    async def _converted(self, subject: Subject, needed: list[Checkpoint]) -> list[Checkpoint]:
        """Those that version 0.1 stored are copied to the project's store when first used."""
        stores = self.snapshots.stores
        if not (trees := list({t for each in needed for t in each.trees if is_released(t)})):
            return needed
        with ExitStack() as opened:
            folder = stores.released_folder(subject.project, needed[0].person)
            old = Opened.trusted(folder, opened)
            mapped_from = None if old.owner.uid == subject.uid else old.owner
            mount = Bind(old.path, old.source, Access.READ, "older checkpoints", mapped_from)
            job = Job("convert", (old.path, trees), has_folder=False)
            made = await stores.run(list[str], job, subject.project, subject.person, None, [mount])
        names = dict(zip(trees, made, strict=True))
        converted = [
            replace(
                each,
                tree=names.get(each.tree, each.tree),
                outcome=names.get(each.outcome or "", each.outcome),
            )
            for each in needed
        ]
        for each in converted:
            self.index.save(each)
        return converted

    async def _policy(
        self, session: Session, subject: Subject, request: AskChanges
    ) -> tuple[UndoPolicy, frozenset[str]]:
        """Also the paths that are hidden from the person."""
        project = subject.checkout.registered(self.projects)
        top = subject.checkout.worktree or project.path
        state = STATE.get(session.record)
        rules = state.rules if state else Rules(hide=session.record.request.hide)
        today = guard_rules.hidden_from(subject.uid, self.projects, project, top)
        hidden = [*rules.hide, *today.hide, *today.inner_projects]
        own = session.record.request.unprotect if project.owner == session.record.uid else ()
        lifted = Rules(unprotect=(*self.projects.settings.of(project.id).unprotect, *own))
        with ExitStack() as opened:
            exists = self.snapshots.exists(subject)
            root = subject.checkout.open(self.projects, opened).descriptor if exists else None
            policy = UndoPolicy(
                named=frozenset(_named(request, top)),
                guarded=_paths(name for name in rules.protect if not rules.lifts(name)),
                guarded_since=_paths(await self._guards_today(project, root, lifted)),
                unguarded=_paths(lifted.unprotect),
                has_guards=session.record.namespaces,
            )
            unseen = _paths(hidden)
            if not self.snapshots.repository(subject, opened, write=False):
                unseen |= {REPOSITORY}
        return policy, unseen

    async def _guards_today(self, project: Project, root: int | None, lifted: Rules) -> list[str]:
        """An undo writes now, so it may do no more than a new session of that person's could."""
        saved = self.projects.settings.of(project.id)
        names = [*saved.protect, *(p for one in self.catalog.all() for p in one.project.guard)]
        if root is not None and self.snapshots.stores.config.namespaces:
            found = await guard_rules.in_repository(root, lifted)
            has_git = tree.status(root, ".git")
            names += [*found.paths, *found.unsearched] if has_git else guarded.in_git_dir(".git")
        return [name for name in names if not lifted.lifts(name)]


def _recency(checkpoint: Checkpoint) -> tuple[bool, int]:
    return not is_released(checkpoint.tree), checkpoint.number


def _candidates(taken: list[Checkpoint], request: AskChanges) -> list[Checkpoint]:
    if request.checkpoint is not None:
        if request.last_turn:
            cause = "both a checkpoint and the last turn were asked for"
            raise Invalid("bad_request", cause, "leave one of them out")
        return [each for each in taken if each.number == request.checkpoint]
    if request.last_turn:
        return [each for each in reversed(taken) if each.occasion is Occasion.TURN]
    return [each for each in taken if each.occasion is Occasion.START]


def _choose(
    session: Session, candidates: list[Checkpoint], number: int | None = None
) -> Checkpoint:
    if candidates:
        return candidates[0]
    name = session.record.name
    raise NotFound(
        "no_checkpoint",
        f"{name} has no checkpoint {number}" if number else f"{name} has no checkpoint for that",
        f"see `agentctl checkpoints {name}`; exec takes none without --checkpoint, and old ones go",
    )


def _git_folder(subject: Subject) -> str:
    link = subject.link
    return REPOSITORY + link.git_dir.removeprefix(link.common) if link else ".git"


def _paths(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.rstrip("/") for name in names)


def decoded(request: AskChanges, text: str) -> str:
    return unquote(text, errors="surrogateescape") if request.quoted else text


def _named(request: AskChanges, top: str) -> Iterable[str]:
    cwd = decoded(request, request.cwd or "")
    base = cwd if cwd and within(os.path.normpath(cwd), top) else top
    for path in (decoded(request, each) for each in request.paths):
        full = os.path.normpath(os.path.join(base, path))
        if not path or not within(full, top):
            cause = f"{path[:1000]!r} is not in the session's folder, {top}"
            raise Invalid("bad_path", cause, "name it as `agentctl diff` does")
        yield full.removeprefix(top).lstrip("/")
