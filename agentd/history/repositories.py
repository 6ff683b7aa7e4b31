"""What a session did to git repositories, and the edits that take it back.

A snapshot has a git folder as plain files, but git rearranges those without changing what they
mean. So refs are compared by value, objects by id and the index by what it lists. The edits add
objects and never remove one, and they delete no ref whose commit exists.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from agentd.history import changes, git_files, git_objects
from agentd.history.changes import Edits, Span, Step, UndoPolicy, action_of
from agentd.history.folders import OpenFolders
from agentd.history.git import Git
from agentd.history.git_commits import Commits
from agentd.history.git_folder import REFTABLE, STASH, GitFolder, Moments, is_object_id
from agentd.history.manifest import (
    Manifest,
    PathKind,
    differing,
    parents,
    same,
    under_any,
)
from agentd.history.store import Store
from agentd.protocol.history import Action, Reason

KEPT = "refs/agentd/undone"
"""Beneath this, a ref keeps each commit reachable that an undo has moved a ref away from."""

_IS_REF = re.compile(r"/(refs/|packed-refs$|HEAD$)")
_HEAD = re.compile(r"(worktrees/[^/]+/)?HEAD")


def roots(manifest: Manifest) -> set[str]:
    """The outermost git folders."""
    inside = {path for path, entry in manifest.items() if entry.zone == PathKind.HISTORY}
    return {path for path in inside if path.rpartition("/")[0] not in inside}


class Repositories:
    def __init__(self, store: Store, folders: OpenFolders, span: Span, policy: UndoPolicy) -> None:
        self._store, self._folders, self._span, self._policy = store, folders, span, policy

    def steps(self, changed: set[str], own: str) -> Iterator[Step]:
        """For these roots. `own` is the git folder of the session's checkout."""
        found = self._git_folders(changed)
        worktrees = defaultdict(list)
        for path, moments in found.items():
            if "commondir" in moments.then.files and path not in changed:
                worktrees[path.rsplit("/", 2)[0]].append(moments)
        linked = {each.path for group in worktrees.values() for each in group}
        for path in found.keys() - linked:
            with ExitStack() as opened:
                parts = found[path], worktrees[path], own, self._folders, opened
                yield from _Repository(self._span, self._policy, *parts).steps()

    def _git_folders(self, changed: set[str]) -> dict[str, Moments]:
        then = self._span.then
        heads = (path.removesuffix("/HEAD") for path in then if path.endswith("/HEAD"))
        inner = (path for path in heads if f"{path}/objects" in then or f"{path}/commondir" in then)
        found = {
            path: Moments(path, *(GitFolder(self._store) for _ in range(3)))
            for path in (*changed, *inner)
            if under_any(path, changed)
        }
        for moment, manifest in vars(self._span).items():
            for path, entry in manifest.items():
                if folder := next((each for each in parents(path) if each in found), None):
                    getattr(found[folder], moment).files[path[len(folder) + 1 :]] = entry
        return found


@dataclass
class _Repository:
    span: Span
    policy: UndoPolicy
    common: Moments
    worktrees: list[Moments]
    own: str
    folders: OpenFolders
    opened: ExitStack

    def steps(self) -> list[Step]:
        self._moved: dict[str, str] = {}
        """The refs that will be moved, by path, each with its new value."""
        self._unlocked: set[str] = set()
        """The locks that will be removed."""
        self.policy = self._with_signs_of_others()
        folders = self.common, *self.worktrees
        present = [each for each in folders if not self._is_worktree_that_we_removed(each)]
        modes = {path: edit for each in present for path, edit in git_files.modes(each).items()}
        if self._was_closed(self.common.path, *modes):  # nothing else can be compared yet
            return self._modes(modes)
        kinds = self._locks, self._refs, self._settings, self._index, self._other_files
        found = (step for kind in kinds for each in present for step in kind(each))
        steps = [self._checked(step) for step in found if self.policy.wants(step.path)]
        going = {path for step in steps if not step.reason for path in step.edits}
        id_size = 32 if self._is_sha256 else 20
        if objects := git_objects.restore(self.common, self.policy, id_size, is_needed=bool(going)):
            for folder in folders:
                repairs = git_objects.repairs(self.common, folder)
                objects.edits = {p: e for p, e in repairs if p not in going} | objects.edits
            steps.append(self._checked(objects))
            going.update(objects.edits)
        return steps + self._modes({path: modes[path] for path in modes.keys() - going})

    def _with_signs_of_others(self) -> UndoPolicy:
        policy, folders = self.policy, (self.common, *self.worktrees)
        # Git moves refs between files, so a doubt about one of them is a doubt about all.
        inside = (path for path in policy.doubtful if under_any(path, {self.common.path}))
        overlapped = policy.overlapped or any(map(_IS_REF.search, inside))
        # No session can write another checkout's HEAD, so somebody was at work there.
        shared = policy.shared or any(f.has_moved_head for f in folders if f is not self._own)
        return replace(policy, overlapped=overlapped, shared=shared)

    def _checked(self, step: Step) -> Step:
        """A step may write other paths than its own."""
        for path, wanted in step.edits.items():
            is_guarded = self.policy.guards(path) and (wanted is not None or path != step.path)
            if is_guarded or self.policy.diverts(path, wanted, self.span.now.get(path)):
                step.reason = Reason.GUARDED
        if step.reason is Reason.IN_USE:
            step.detail = f"{step.path.rpartition('/')[2]}.lock is beside it"
            step.hint = "if no git is running, remove the lock and undo again"
        return step

    def _was_closed(self, *paths: str) -> bool:
        then, now = self.span.then, self.span.now
        return any(path in now and changes.was_closed(then[path], now[path]) for path in paths)

    def _modes(self, edits: Edits) -> list[Step]:
        """One step for them all, as `chmod -R` reaches every object."""
        allowed = {path: edit for path, edit in edits.items() if not self.policy.guards(path)}
        path = f"{self.common.path}/*"
        reason = self._reason_to_leave(self.common, "*", changed_later=False)
        step = Step(path, Action.MODE, reason, allowed, f"{len(allowed):,} files and folders")
        return [step] if allowed and self.policy.wants(path) else []

    def _is_worktree_that_we_removed(self, folder: Moments) -> bool:
        is_ours = "/.agentd-worktrees/" in folder.then.text("gitdir")
        return is_ours and not folder.end.files and "refs" in self.common.end.files

    @cached_property
    def _is_sha256(self) -> bool:
        return "objectformat = sha256" in self.common.then.text("config").lower()

    @cached_property
    def _git(self) -> Git:
        objects = None
        with suppress(OSError):
            objects = self.folders.open(f"{self.common.path}/objects")
        return self.opened.enter_context(Git.empty(objects, sha256=self._is_sha256))

    @cached_property
    def _commits(self) -> Commits:
        return Commits(self._git, self.common)

    @cached_property
    def _own(self) -> Moments | None:
        """None in an inner repository."""
        return next((f for f in (self.common, *self.worktrees) if f.path == self.own), None)

    def _reason_to_leave(self, folder: Moments, name: str, *, changed_later: bool) -> Reason | None:
        path = f"{folder.path}/{name}"
        if reason := self.policy.reason_to_leave(path, writes=True, changed_later=changed_later):
            return reason
        if f"{name}.lock" in folder.now.files and f"{path}.lock" not in self._unlocked:
            return Reason.IN_USE
        return self._reason_in_other_checkouts(folder, name)

    def _reason_in_other_checkouts(self, folder: Moments, name: str) -> Reason | None:
        if self._own is None or self.policy.named or self._belongs_to(self._own, folder, name):
            return None
        others = (each for each in (self.common, *self.worktrees) if each is not self._own)
        exists = name in folder.now.refs or name in folder.now.files
        if exists and any(self._belongs_to(other, folder, name) for other in others):
            return Reason.CHECKED_OUT
        return Reason.SHARED if self.policy.shared else None

    def _belongs_to(self, checkout: Moments, folder: Moments, name: str) -> bool:
        if name in ("HEAD", "index"):
            return folder is checkout
        return f"ref: {name}" == checkout.end.refs.get("HEAD", checkout.then.refs.get("HEAD"))

    def _locks(self, folder: Moments) -> Iterator[Step]:
        """A git that is killed leaves its locks behind."""
        for name in () if self.policy.is_live else git_files.new_locks(folder):
            path = f"{folder.path}/{name}"
            reason = self.policy.reason_to_leave(path, writes=True, changed_later=False)
            reason = reason or self._reason_in_other_checkouts(folder, name.removesuffix(".lock"))
            if not reason and self.policy.wants(path):
                self._unlocked.add(path)
            yield Step(path, Action.ADDED, reason, {path: None}, "a stale lock")

    def _refs(self, folder: Moments) -> Iterator[Step]:
        then, end, now = (each.refs for each in folder)
        for name in sorted(then.keys() | end.keys()):
            if name == STASH and folder.then.stashes:
                yield from self._stash(folder)
            elif name.startswith(KEPT) and name not in then:
                continue
            elif end.get(name) != then.get(name) != now.get(name):
                step = self._ref(folder, name, then.get(name), now.get(name))
                if not self._is_work_of_another_checkout(name, step):
                    yield step
        then_tables, end_tables, _ = (each.files.get(REFTABLE) for each in folder)
        if end_tables and not same(then_tables, end_tables):
            detail = "agentd cannot compare refs in the reftable format"
            path = f"{folder.path}/reftable"
            yield Step(path, Action.MODIFIED, Reason.NEW_HISTORY, detail=detail)

    def _is_work_of_another_checkout(self, name: str, step: Step) -> bool:
        """A session there has committed to its branch, or we removed the branch with a worktree."""
        if step.action is Action.DELETED:
            removed = filter(self._is_worktree_that_we_removed, self.worktrees)
            return any(self._belongs_to(each, self.common, name) for each in removed)
        if not (self._own and self.policy.shared and step.reason is Reason.NEW_HISTORY):
            return False
        return name in self._checked_out and not self._belongs_to(self._own, self.common, name)

    @cached_property
    def _checked_out(self) -> set[str]:
        """The branches that checkouts were on at the end. New ones' files are among `common`'s."""
        heads = (
            each.end.text(name)
            for each in (self.common, *self.worktrees)
            for name in each.end.files
            if _HEAD.fullmatch(name)
        )
        return {head.strip().removeprefix("ref: ") for head in heads}

    def _ref(self, folder: Moments, name: str, old: str | None, new: str | None) -> Step:
        step = Step(f"{folder.path}/{name}", action_of(old, new), detail=_movement(old, new))
        if _is_branch(name) and new and is_object_id(new):
            step.commits = self._commits.between([old] if old else folder.then.refs.values(), new)
            step.lost_commits = self._commits.between([new], old) if old else ()
        reason = self._reason_to_leave(folder, name, changed_later=folder.end.refs.get(name) != new)
        if old is None or (new is not None and self._stays(name, old, new)):
            step.reason = Reason.NEW_HISTORY
            if old and _is_branch(name) and not reason:
                step.hint = "the commits stay; add --rewind to take the branch back too"
        elif new is None and self._clashes(folder, name):
            step.reason = Reason.IN_THE_WAY
        else:
            kept = self._keep_reachable(new)
            step.reason, step.edits = reason, {step.path: os.fsencode(old) + b"\n", **kept}
            if reason is Reason.CHANGED_LATER and is_object_id(old):
                step.hint = (
                    f"{name} has moved since; `git branch NAME {old[:12]}` keeps what it was"
                )
            elif kept and step.commits and not reason:
                step.hint = f"the session's commits are kept: see `git log --glob={KEPT}`"
            log = f"logs/{name}"
            if log not in folder.now.files and folder.then.content(log) is not None:
                step.edits[f"{folder.path}/{log}"] = folder.then.files[log]
            if not step.reason and self.policy.wants(step.path):
                self._moved[step.path] = old
        return step

    def _stays(self, name: str, old: str, new: str) -> bool:
        """A fetch and a push are not taken back, and commits are only on request."""
        if not (is_object_id(old) and is_object_id(new)):
            return False
        if self.policy.rewind or not _is_branch(name):
            return name.startswith("refs/remotes/")
        # A commit that is borrowed from another repository is out of view, so nothing is known.
        return self._git.is_ancestor(old, new) or not self.common.then.has_object(old)

    def _clashes(self, folder: Moments, name: str) -> bool:
        """Git cannot have both `a` and `a/b`."""
        return name in self._ref_folders or not folder.now.refs.keys().isdisjoint(parents(name))

    @cached_property
    def _ref_folders(self) -> set[str]:
        return {folder for name in self.common.now.refs for folder in parents(name)}

    def _keep_reachable(self, value: str | None) -> Edits:
        if not (value and is_object_id(value) and self.common.now.has_object(value)):
            return {}
        if self.common.then.has_object(value) or f"{KEPT}/{value}" in self.common.now.refs:
            return {}
        return {f"{self.common.path}/{KEPT}/{value}": f"{value}\n".encode()}

    def _stash(self, folder: Moments) -> Iterator[Step]:
        """The stashes that were dropped come back, below any new ones."""
        then, end, now = (each.stashes if STASH in each.refs else {} for each in folder)
        path = f"{folder.path}/{STASH}"
        dropped = then.keys() - end.keys()
        merged = {each: then[each] for each in then if each in dropped or each in now}
        new = (each for each in now if each not in then)
        merged |= {e: now[e] for e in new if git_objects.is_sound_reflog_entry(self.common, now[e])}
        log, latest = "".join(merged.values()), next(reversed(merged), None)
        # It takes two files, and an undo can be killed between them.
        is_back = (log, latest) == ("".join(now.values()), folder.now.refs.get(STASH))
        is_spoilt = not then.items() <= end.items() or folder.end.refs[STASH] not in end
        if latest and is_spoilt and not is_back:
            edits: Edits = {
                f"{folder.path}/logs/{STASH}": os.fsencode(log),
                path: os.fsencode(latest) + b"\n",
            }
            reason = self._reason_to_leave(folder, STASH, changed_later=False)
            detail = f"{len(dropped)} of {len(then)} stashes"
            if count := len(merged.keys() - then.keys()):
                detail += f"; {count} new on top"
            yield Step(path, Action.DELETED, reason, edits, detail)
        elif added := (end.keys() & now.keys()) - then.keys():
            yield Step(path, Action.MODIFIED, Reason.NEW_HISTORY, detail=f"{len(added)} new")

    def _settings(self, folder: Moments) -> Iterator[Step]:
        names = (
            n
            for n in differing(folder.then.files, folder.end.files)
            if under_any(n, git_files.SETTINGS)
        )
        return changes.file_steps(self.span, (f"{folder.path}/{n}" for n in names), self.policy)

    def _index(self, folder: Moments) -> Iterator[Step]:
        """It goes back only if HEAD will be the commit that it was."""
        then, end, now = (_unfinished(each) for each in folder)
        if not differing(then, end) or not differing(then, now):
            return
        if "index" in now and self._head(folder, "then") != self._head(folder, "now"):
            yield from git_files.unfinished_operation(folder)
            return
        old, left, present = (self._staged(each) for each in folder)
        if old in (left, present):
            return
        later = left != present and not self.policy.force
        reason = self._reason_to_leave(folder, "index", changed_later=later)
        hint = changes.FORCE if reason is Reason.CHANGED_LATER else None
        edits: Edits = {f"{folder.path}/{name}": then.get(name) for name in differing(then, now)}
        action = action_of(then.get("index"), now.get("index"))
        if not (reason is Reason.CHECKED_OUT or any(e.omitted for e in then.values())):
            yield Step(f"{folder.path}/index", action, reason, edits, hint=hint)

    def _head(self, folder: Moments, moment: str) -> tuple[str | None, bytes | None]:
        """HEAD's commit: `then`, or `now` as this undo will leave it."""
        moved = self._moved if moment == "now" else {}
        own, common = getattr(folder, moment), getattr(self.common, moment)
        value = moved.get(f"{folder.path}/HEAD", own.refs.get("HEAD", ""))
        if (name := value.removeprefix("ref: ")) != value:
            value = moved.get(f"{self.common.path}/{name}", common.refs.get(name))
        return value, common.content(REFTABLE)

    def _staged(self, folder: GitFolder) -> object:
        names = (
            name for name in folder.files if name == "index" or name.startswith("sharedindex.")
        )
        files = {name: folder.content(name) or b"" for name in names if "/" not in name}
        operation = {name: folder.content(name) for name in _unfinished(folder) if name != "index"}
        listing = self._git.staged(files) if "index" in files else b""
        is_sound = listing is not None and all(map(self._has_its_checksum, files.values()))
        return listing if is_sound else files, operation

    def _has_its_checksum(self, index: bytes) -> bool:
        """Only `git fsck` checks it. With index.skipHash it is all zeros."""
        digest = hashlib.new("sha256" if self._is_sha256 else "sha1", usedforsecurity=False)
        digest.update(index[: -digest.digest_size])
        return index[-digest.digest_size :] in (digest.digest(), bytes(digest.digest_size))

    def _other_files(self, folder: Moments) -> Iterator[Step]:
        for step in git_files.steps(self.common, folder):
            name = step.path.removeprefix(f"{folder.path}/")
            step.reason = step.reason or self._reason_to_leave(folder, name, changed_later=False)
            yield step


def _is_branch(name: str) -> bool:
    return name == "HEAD" or name.startswith("refs/heads/")


def _unfinished(folder: GitFolder) -> Manifest:
    names = git_files.UNFINISHED | {"index"}
    return {name: entry for name, entry in folder.files.items() if under_any(name, names)}


def _movement(old: str | None, new: str | None) -> str:
    def short(value: str) -> str:
        return value[:12] if is_object_id(value) else value.removeprefix("ref: ")[:200] or "empty"

    was = [] if old is None else [f"was {short(old)}"]
    return ", ".join(
        was + ([] if new is None else [f"{'is' if old is None else 'became'} {short(new)}"])
    )
