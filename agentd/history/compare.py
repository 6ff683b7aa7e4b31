"""Answering a diff, and planning an undo, from snapshots."""

import base64
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from agentd.errors import NotFound
from agentd.history import attribution, changes, git, repositories
from agentd.history.changes import Span, Step, UndoPolicy
from agentd.history.databases import Databases
from agentd.history.folders import OpenFolders, record
from agentd.history.manifest import (
    REPOSITORY,
    Entry,
    Manifest,
    Omitted,
    PathKind,
    differing,
    is_out_of_sight,
    parents,
    put,
    same,
    same_content,
    shown,
    under_any,
)
from agentd.history.protection import Protection
from agentd.history.removed_worktree import RemovedWorktree
from agentd.history.restore import DRAFT
from agentd.history.store import Store
from agentd.protocol.history import Action, Change, Reason


@dataclass(frozen=True)
class CompareRequest:
    """Snapshots, by name, and what is asked of them."""

    then: str
    end: str | None
    now: str
    policy: UndoPolicy = field(default_factory=UndoPolicy)
    began_at: float = 0.0
    ended_at: float | None = None
    pauses: tuple[attribution.Pause, ...] = ()
    undos: tuple[tuple[str, str], ...] = ()
    """What each earlier undo found, and what it set out to leave."""
    overlaps: tuple[attribution.Overlap, ...] = ()
    session: str = ""
    hidden: frozenset[str] = frozenset()
    git_folder: str = ".git"
    """That of the session's own checkout."""
    branch: str = ""
    """That of its worktree."""
    one_turn: bool = False
    """`end` is where a turn ended, and what other undos have made since is not that turn's."""
    session_end: str | None = None
    """Where the session ended, if that is not `end`."""
    as_left: bool = False
    """Compare with `end` alone, whatever has happened since."""


@dataclass(frozen=True)
class Differences:
    changes: tuple[Change, ...]
    patch: str | None
    """In base64. None if it is too long."""
    between_turns: bool = False
    """Something changed between two turns, and was passed over."""


@dataclass(frozen=True)
class UndoPlan:
    changes: tuple[Change, ...]
    paths: tuple[tuple[str, ...], ...] = ()
    """For each change, the paths that are edited to take it back."""
    before: str | None = None
    after: str | None = None
    """Both None if there is nothing to do. `before` has every byte that will be replaced."""
    reopens: bool = False
    """It makes something readable again, in which there may be more to undo."""
    needs_worktree: bool = False
    worktree_commit: str | None = None
    """The session's worktree is gone, and has to be made again at this commit first."""
    between_turns: bool = False


class Comparer:
    def __init__(self, store: Store, folders: OpenFolders, question: CompareRequest) -> None:
        self._store, self._folders, self._question = store, folders, question
        self._now = store.load(question.now)
        self._removed: RemovedWorktree | None = None
        self._between_turns: set[str] = set()
        whole = self._load()
        self._protection = Protection(store, folders, whole, question.policy, question.hidden)
        self._span = Span(*map(self._protection.visible, vars(whole).values()))
        if question.as_left:
            self._span = replace(self._span, now=self._span.end)
        files = [each for each in self._span.then.values() if each.size and not each.is_folder]
        self._ignored = {each.digest for each in files if each.zone == PathKind.IGNORED}
        """Contents that only ignored files had. No patch shows them, under whatever name."""
        self._ignored -= {b"", *(each.digest for each in files if each.zone == PathKind.FILES)}
        self._databases = Databases(store, self._span)
        self._check_named()
        self._steps = self._find_steps()

    def _load(self) -> Span:
        question, load = self._question, self._store.load
        then = load(question.then)
        end = load(question.end) if question.end else dict(self._now)
        contested = self._leave_out_pauses(then, end)
        now = self._now
        if self._folders.top is None:
            last = load(question.session_end) if question.session_end else end
            self._removed = RemovedWorktree(self._store, last, question.git_folder, question.branch)
            now = self._removed.put_back_into(now)
        if question.as_left:
            return Span(then, end, now)
        undos = [self._store.load_unshared(*trees) for trees in question.undos]
        if not question.one_turn:
            attribution.count_in_undos(Span(then, end, now), undos, contested)
        for before, after in undos:
            attribution.count_in_opened_folders(Span(then, end, now), before, after)
        closed = {path for path, entry in end.items() if entry.omitted == Omitted.UNREADABLE}
        for path in (path for path in now if under_any(path, closed)) if closed else ():
            end[path] = now[path]  # readable by now: the best that is known of its end
        return Span(then, end, now)

    def _leave_out_pauses(self, then: Manifest, end: Manifest) -> set[str]:
        contested = set[str]()
        for pause in self._question.pauses:
            stopped, resumed = self._store.load_unshared(pause.stopped, pause.resumed)
            undos = [self._store.load_unshared(*trees) for trees in pause.undos]
            paths = list(attribution.changed_by_others(stopped, resumed, undos))
            contested |= attribution.leave_out_pause(then, end, stopped, resumed, paths)
            if pause.between_turns:
                self._between_turns.update(paths)
        return contested

    def _passes_over(self) -> bool:
        """Whether anything that was asked about changed between turns."""
        hidden, wants = self._protection.hidden, self._question.policy.wants
        index = f"{self._question.git_folder}/index"  # even `git status` rewrites it
        paths = self._between_turns - {index}
        return any(wants(path) and not under_any(path, hidden) for path in paths)

    def _check_named(self) -> None:
        moments = vars(self._span).values()
        remedy = f"`agentctl diff {self._question.session} --name-only` lists what changed"
        for path in self._question.policy.named - {""}:
            related = self._databases.with_companions([path])
            if any(p in each for p in related for each in moments) or _is_in_history(path, moments):
                continue
            if is_out_of_sight(path, self._span.then):
                folder = next(each for each in parents(path) if each in self._span.then)
                why = changes.OMISSIONS[self._span.then[folder].omitted]
                cause = f"the checkpoint left {shown(path)} out ({why})"
                raise NotFound("not_in_checkpoint", cause, remedy)
            cause = f"{shown(path)} is neither in the checkpoint nor in the folder"
            raise NotFound("no_such_path", cause, remedy)

    def _find_steps(self) -> list[Step]:
        span = self._span
        doubtful = attribution.in_doubt(span, self._question.overlaps)
        policy = replace(self._protection.policy, doubtful=doubtful)
        if REPOSITORY in span.then:
            inside = (path for path in policy.named if under_any(path, {".git"}))
            aliases = {REPOSITORY + path.removeprefix(".git") for path in inside}
            policy = replace(policy, named=policy.named | aliases)
        known = repositories.roots(span.then)
        added = {root for root in repositories.roots(span.end) if not under_any(root, known)}
        added -= {root for root in added if root in span.then and span.then[root].is_folder}
        files, touched = [], set()
        for path in differing(span.then, span.end):
            root = next((each for each in parents(path) if each in known or each in added), None)
            if root in known:
                touched.add(root)
            elif path in span.then or not (root or path in added):
                files.append(path)
        databases = self._databases
        policy = replace(policy, named=frozenset(databases.with_companions(policy.named)))
        if policy.force:
            files += (path for path in policy.named if self._is_plain_file(path))
        paths = (path for path in databases.with_companions(files) if not DRAFT.fullmatch(path))
        steps = [
            *changes.file_steps(span, paths, policy),
            *self._changes_out_of_sight(),
            *self._new_repositories(added),
            *(
                Step(path, Action.ADDED, Reason.GUARDED, detail="hidden")
                for path in self._protection.appeared()
            ),
        ]
        steps = [step for step in steps if policy.wants(step.path)]
        databases.leave_together(steps)
        found = repositories.Repositories(self._store, self._folders, span, policy)
        steps += found.steps({root for root in touched if root}, self._question.git_folder)
        for step in steps:
            if step.reason is Reason.OVERLAP and step.path in doubtful and not policy.overlapped:
                step.detail = f"changed while {doubtful[step.path]} ran"
        drafts = (path for path in span.now.keys() - span.then.keys() if DRAFT.fullmatch(path))
        steps += [
            Step(path, Action.ADDED, edits={path: None})
            for path in drafts
            if not policy.guards(path)
        ]
        with_hidden = span if self._question.as_left else replace(span, now=span.now | self._now)
        return sorted(changes.make_way(with_hidden, steps), key=lambda step: step.path)

    def _is_plain_file(self, path: str) -> bool:
        sides = [each[path] for each in (self._span.then, self._span.now) if path in each]
        return bool(sides) and not any(e.is_folder or e.zone == PathKind.HISTORY for e in sides)

    def _new_repositories(self, roots: set[str]) -> Iterator[Step]:
        then = self._span.then
        for root in roots & self._span.now.keys():
            if not (root in then or is_out_of_sight(root, then)):
                yield Step(root, Action.ADDED, Reason.NEW_HISTORY, detail="a git repository")

    def _changes_out_of_sight(self) -> Iterator[Step]:
        """A snapshot does not enter the folders that it leaves out. Their ctimes tell."""
        since, until = self._question.began_at * 1e9, (self._question.ended_at or 2**40) * 1e9
        for path, entry in self._span.then.items():
            if entry.is_folder and entry.omitted and same(entry, self._span.end.get(path)):
                reason = None
                for ctime in self._folders.change_times(path):
                    if ctime > until:
                        reason = None if self._question.as_left else Reason.CHANGED_LATER
                    elif ctime > since:
                        reason = changes.lost(entry)[0]
                        break
                if reason:
                    yield Step(path, Action.MODIFIED, reason, detail=changes.lost(entry)[1])

    def diff(self, *, patch: bool, stat: bool, binary: bool) -> Differences:
        described = {step.path: self._describe(step) for step in self._steps}
        shown_paths = [step.path for step in self._steps if self._may_show(step)]
        old, new = (_contents(each, shown_paths) for each in (self._span.then, self._span.now))
        text: bytes | None = b""
        if sum(entry.size for side in (old, new) for entry in side.values()) > git.MAX_COMPARED:
            text = None if patch or stat else b""
        elif (patch or stat) and (old or new):
            with git.Git.empty() as tool:
                tool.import_pair(self._store, old, new)
                for path, plus, minus in tool.line_counts() if stat else ():
                    described[path] = replace(described[path], insertions=plus, deletions=minus)
                if patch:
                    text = tool.patch(binary=binary)
        encoded = None if text is None else base64.b64encode(text).decode()
        return Differences(tuple(described.values()), encoded, self._passes_over())

    def _sides(self, step: Step) -> list[Entry]:
        return [each[step.path] for each in (self._span.then, self._span.now) if step.path in each]

    def _why_withheld(self, step: Step) -> str | None:
        """Why the patch leaves out a file that the list has."""
        sides = self._sides(step)
        files = [entry for entry in sides if not entry.is_folder]
        if not files or sides[0].zone == PathKind.HISTORY:
            return None
        if any(each.zone == PathKind.IGNORED for each in files):
            return "ignored"
        if any(each.digest in self._ignored for each in files):
            return "a copy of an ignored file"
        if step.path in self._protection.withheld:
            return "may be hidden"
        if ".git" in step.path.lower().split("/"):  # `git apply` would refuse the whole patch
            return "a name that git reserves"
        return next((changes.OMISSIONS[each.omitted] for each in files if each.omitted), None)

    def _may_show(self, step: Step) -> bool:
        sides = self._sides(step)
        if not sides or sides[0].zone == PathKind.HISTORY or step.reason is Reason.NOT_COMPARED:
            return False
        return not (self._why_withheld(step) or any(entry.omitted for entry in sides))

    def _describe(self, step: Step) -> Change:
        old, new = (each.get(step.path) for each in (self._span.then, self._span.now))
        sides, withheld = self._sides(step), self._why_withheld(step)
        path = step.path + "/" * (bool(sides) and all(entry.is_folder for entry in sides))
        if path.startswith(f"{REPOSITORY}/"):
            path = ".git" + path.removeprefix(REPOSITORY)
        return Change(
            shown(path),
            step.action,
            _octal(old),
            _octal(new),
            obstacle=step.reason.obstacle if step.reason else None,
            reason=step.reason,
            detail=shown(step.detail) if step.detail else withheld,
            commits=step.commits,
            lost_commits=step.lost_commits,
            hint=shown(step.hint) if step.hint else None,
            withheld=withheld is not None,
            quoted=None if shown(path) == path else quote(os.fsencode(path)),
        )

    def plan(self, room: int, *, dry_run: bool) -> UndoPlan:
        """`room` is how many bytes may be stored of what snapshots have left out so far."""
        before = dict(self._now)
        going = [step for step in self._steps if not step.reason]
        if self._removed and any(self._removed.had(p) for step in going for p in step.edits):
            for step in () if dry_run else going:
                step.reason, step.detail = Reason.FAILED, "the worktree is gone"
            described = tuple(map(self._describe, self._steps))
            return UndoPlan(described, needs_worktree=True, worktree_commit=self._removed.commit)
        for step in going:
            for path in step.edits:
                entry, wanted = before.get(path), step.edits[path]
                if not (entry and entry.omitted) or (
                    isinstance(wanted, Entry) and same_content(entry, wanted)
                ):
                    continue
                if entry.size > room:
                    step.reason = Reason.TOO_LARGE
                    break
                room -= entry.size
                if not (dry_run or self._keep(before, path)):
                    step.reason = Reason.CHANGED_LATER
        self._databases.leave_together(self._steps)
        steps = changes.make_way(replace(self._span, now=before), self._steps)
        listed = [step for step in steps if not DRAFT.fullmatch(step.path)]
        plan = UndoPlan(tuple(map(self._describe, listed)), between_turns=self._passes_over())
        edits = {p: e for step in steps if not step.reason for p, e in step.edits.items()}
        if dry_run or not edits:
            return plan
        after = dict(before)
        for path, wanted in edits.items():
            put(after, path, self._new_file(path, wanted) if isinstance(wanted, bytes) else wanted)
        paths = tuple(() if step.reason else tuple(step.edits) for step in listed)
        reopens = any(
            changes.was_closed(after[p], before[p])
            for p in edits.keys() & before.keys() & after.keys()
        )
        trees = self._store.save(before), self._store.save(after)
        return replace(plan, paths=paths, before=trees[0], after=trees[1], reopens=reopens)

    def _keep(self, manifest: Manifest, path: str) -> bool:
        seen = manifest[path]
        try:
            manifest[path] = record(self._store, *self._folders.locate(path), seen)
        except OSError:
            return False
        return manifest[path].stamp == seen.stamp

    def _new_file(self, path: str, content: bytes) -> Entry:
        """A ref or a reflog, as open as the nearest folder: a repository may be a group's."""
        folder = next(self._span.then[each] for each in parents(path) if each in self._span.then)
        mode = stat.S_IFREG | folder.mode & 0o666
        return Entry(mode, *self._store.add_bytes(content), zone=PathKind.HISTORY)


def _octal(entry: Entry | None) -> str | None:
    return f"{entry.mode:06o}" if entry and entry.mode else None


def _contents(manifest: Manifest, paths: Iterable[str]) -> Manifest:
    return {p: manifest[p] for p in paths if p in manifest and not manifest[p].is_folder}


def _is_in_history(path: str, moments: Iterable[Manifest]) -> bool:
    """A packed ref has a name, but no file."""
    folders = [*parents(path), *([REPOSITORY] if path.startswith(".git/") else [])]
    return any(f in each and each[f].zone == PathKind.HISTORY for each in moments for f in folders)
