"""A person's copy of a guarded folder: it follows the project, and holds what sessions change."""

import errno
import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from agentd.kernel import files
from agentd.kernel.beneath import FOLDER, closing, make_folders, openat2
from agentd.kernel.folders import converge, remove_tree
from agentd.projects import tree
from agentd.projects.held import entries, stand_ins, store
from agentd.projects.held.entries import LINK, Blob, digest
from agentd.projects.held.stand_ins import StandIns
from agentd.projects.held.store import Guarded, HeldStore, open_root

MAX_BLANK = entries.MAX_BYTES // 16
MARKER = ".agentd"
"""Git cannot remove a mount point, and does not try while this ignored folder is in it."""
_SAMPLE = ".sample"


@dataclass(frozen=True)
class SyncPolicy:
    """What agents may load, and what the sessions need. Paths are relative to the checkout."""

    needs_trust: Collection[str] = ()
    accepted: Mapping[str, bytes] = field(default_factory=dict)
    tracked: Mapping[str, int] = field(default_factory=dict)
    """The sizes in git's index, of the files that may have to be blank."""
    stale: Collection[str] = ()
    """Files that a colleague holds a change to, so that git's index may be ahead of them."""
    mount_points: Mapping[str, bool] = field(default_factory=dict)
    """Each, and whether it is a folder."""
    skipped: Collection[str] = ()
    """Folders that are not copied."""
    marked: bool = False
    starting: bool = False
    for_agent: bool = False
    """An agent is about to start, so every held file gets a stand-in."""

    def distrusts(self, path: str) -> bool:
        return any(tree.under(path, one) or tree.under(one, path) for one in self.needs_trust)

    def allows(self, path: str, entry: Blob) -> bool:
        if not self.distrusts(path):
            return True
        return path in self.accepted and (
            entry.mode == LINK or entry.content == self.accepted[path]
        )


@dataclass
class SyncResult:
    """Paths are relative to the checkout."""

    folders: list[str] = field(default_factory=list)
    """The project's, to be watched."""
    own_folders: list[str] = field(default_factory=list)
    """The copy's, relative to it."""
    held: list[str] = field(default_factory=list)
    overlooked: list[str] = field(default_factory=list)
    """Stand-ins for which git's index is the answer."""
    reformatted: list[str] = field(default_factory=list)
    """Blanks that no longer have the size in git's index."""
    unprotected: list[str] = field(default_factory=list)
    """A colleague's held files for which the copy has no room, so that git finds them missing."""


@dataclass(frozen=True)
class HeldEdit:
    name: str
    theirs: Blob | None
    mine: Blob | None
    is_superseded: bool = False


def copy_of(kept: HeldStore, guarded: Guarded) -> Path:
    return kept.folder(guarded) / "files"


def discard_all(kept: HeldStore, guarded: Guarded) -> None:
    remove_tree(kept.folder(guarded))


@contextmanager
def opened(kept: HeldStore, guarded: Guarded) -> Iterator["HeldFolder"]:
    """Whoever uses it holds the store's lock. Any method may raise OSError."""
    converge(kept.folder(guarded), 0o700)
    copy = converge(copy_of(kept, guarded), 0o755, kept.owner)
    with ExitStack() as stack:
        root = stack.enter_context(open_root(guarded.root))
        own = stack.enter_context(closing(os.open(kept.folder(guarded), FOLDER)))
        handle = stack.enter_context(closing(os.open(copy, FOLDER)))
        notes = StandIns(stack.enter_context(kept.open(store.STAND_INS)), guarded.root, kept.owner)
        folder = HeldFolder(kept.load(guarded), root, own, handle, notes)
        try:
            yield folder
        finally:
            kept.save(folder.state)


def edits_in(kept: HeldStore, checkout: str) -> list[HeldEdit]:
    """Named by their paths. One that has an earlier edit behind it counts as superseded."""
    found = []
    for state in kept.states():
        if state.held and state.guarded.is_in_work_tree(checkout):
            with opened(kept, state.guarded) as folder:
                for edit in folder.changes():
                    path = f"{state.guarded.path}/{edit.name}"
                    found.append(
                        HeldEdit(path, edit.theirs, edit.mine, edit.name in state.superseded)
                    )
    return found


@dataclass
class HeldFolder:
    """A `name` is relative to the guarded folder, and a `path` to the checkout."""

    state: store.HeldState
    _root: int
    _own: int
    _copy: int
    _stand_ins: StandIns

    def sync(self, policy: SyncPolicy) -> SyncResult:
        """Follow the project, find what is held, and keep agents from loading it."""
        top, state = self.state.guarded.path, self.state
        if tree.status(self._root, top) and not tree.is_open(self._root, top):
            raise PermissionError(errno.EACCES, "it belongs to another user")
        skipped = {os.path.relpath(path, top) for path in policy.skipped}
        real, real_folders = entries.scan(self._root, top, skipped)
        copy, own_folders = entries.scan(self._copy, "")
        outcome = SyncResult([self._path(name).rstrip("/") for name in real_folders], own_folders)
        inside = {
            os.path.relpath(path, top): path
            for path in (*policy.stale, *policy.mount_points)
            if tree.under(path, top) and not policy.mount_points.get(path)
        }
        names = {*real, *copy, *state.base, *state.placed, *state.superseded, *state.stale, *inside}
        left_out = self._without_room({**real, **copy}, len(own_folders), policy)
        outcome.unprotected = [self._path(name) for name in left_out]
        held = []
        # Removals come first, as a file may take the place of a folder.
        for name in sorted(names - left_out, key=lambda name: (name in real, name)):
            is_held = self._sync(name, real.get(name), copy.get(name), policy, outcome)
            # Git never runs its sample hooks, so nobody needs to review their removal.
            if is_held and (policy.marked or name in copy or not name.endswith(_SAMPLE)):
                held.append(name)
        state.held = sorted({*held, *state.superseded})
        outcome.held = [self._path(name) for name in held]
        needed = [path for path, is_folder in policy.mount_points.items() if is_folder]
        needed += [path for path in policy.skipped if tree.is_folder(self._root, path)]
        for path in (*needed, *([self._path(MARKER)] if policy.marked else [])):
            if tree.under(path, top):
                name = os.path.relpath(path, top)
                os.close(make_folders(self._copy, name, self._stand_ins.owner, 0o755))
        return outcome

    def changes(self) -> list[HeldEdit]:
        entries.scan(self._copy, "")  # a copy that cannot be read must be named, to be discarded
        found = []
        for name in self.state.held:
            theirs = entries.read(self._root, self._path(name))
            is_changed, mine = self._mine(name, entries.read(self._copy, name))
            if is_changed and mine != theirs:
                found.append(HeldEdit(name, theirs, mine))
            elif (earlier := self._last_superseded(name)) and earlier != theirs:
                found.append(HeldEdit(name, theirs, earlier, is_superseded=True))
        return found

    def apply(self, change: HeldEdit) -> None:
        path, info = self._path(change.name), os.fstat(self._root)
        if change.mine:
            like = tree.status(self._copy, change.name)
            entries.put(self._root, path, change.mine, (info.st_uid, info.st_gid), like)
        else:
            entries.remove(self._root, path, up_to=self.state.guarded.path)
        if change.is_superseded:
            self.discard(change)  # the copy has the version that this has just replaced
        _mark(self.state.held, change.name, change.name in self.state.superseded)

    def discard(self, change: HeldEdit) -> None:
        """The next `sync` puts the project's version there. An earlier change stays held."""
        name = change.name
        self._place(name, entries.read(self._copy, name), None, is_stand_in=False)
        self.state.base.pop(name, None)
        if change.is_superseded:
            self._forget_superseded(name)
        _mark(self.state.held, name, name in self.state.superseded)

    def withdraw(self) -> None:
        """Take what a session wrote to the real folder out of it, and hold that."""
        self.sync(SyncPolicy())
        for name in [name for name in self.state.base if not name.endswith(_SAMPLE)]:
            entries.remove(self._root, self._path(name), up_to=self.state.guarded.path)
            del self.state.base[name]
            self.state.placed.pop(name, None)
        self.sync(SyncPolicy())

    def _without_room(
        self, present: Mapping[str, Blob], folders: int, policy: SyncPolicy
    ) -> set[str]:
        """Colleagues' new files that get no stand-in. Only the person's own may fail their copy."""
        top, taken, left_out = self.state.guarded.path, set(present), set()
        above = {folder for name in present for folder in tree.ancestors(name)}
        count = len(present) + folders
        size = sum(len(entry.content) for entry in present.values())
        for path in sorted(path for path in policy.stale if tree.under(path, top)):
            if (name := os.path.relpath(path, top)) in present or name in self.state.held:
                continue
            count += len(set(tree.ancestors(name)) - above) + 1
            size += min(policy.tracked.get(path, 0), MAX_BLANK)
            is_full = count > entries.MAX_ENTRIES // 2 or size > entries.MAX_BYTES // 2
            if is_full or name in above or taken.intersection(tree.ancestors(name)):
                left_out.add(name)
            else:
                taken.add(name)
                above.update(tree.ancestors(name))
        return left_out

    def _sync(
        self,
        name: str,
        real: Blob | None,
        current: Blob | None,
        policy: SyncPolicy,
        out: SyncResult,
    ) -> bool:
        """Returns whether the copy holds a change to this file."""
        path, state = self._path(name), self.state
        allowed = real if real and policy.allows(path, real) else None
        if policy.distrusts(path):
            self._stand_ins.set(path, "accepted", allowed)
        if name in state.superseded and self._last_superseded(name) == real:
            self._forget_superseded(name)
        is_changed, mine = self._mine(name, current)
        if is_changed and mine != real and digest(real) == state.base.get(name):
            if policy.for_agent or policy.distrusts(path):
                self._conceal(name, current, mine, allowed, policy)
            if name in state.deleted and mine is None:
                out.overlooked.append(path)
            return True
        if is_changed and mine and mine not in (real, self._last_superseded(name)):
            # Were sessions left with their version, `commit -a` would undo the project's.
            aside = store.key(name + "/" * len(self._superseded(name)))
            entries.put(self._own, aside, mine, (os.geteuid(), os.getegid()))
            _mark(state.superseded, name, True)
        if policy.starting or is_changed or self._is_due(name, real, current, policy):
            wanted = allowed or self._substitute(name, real, current, policy)
            self._place(name, current, wanted, is_stand_in=wanted != real or path in policy.stale)
            _assign(state.base, name, digest(real))
            _mark(state.stale, name, path in policy.stale)
            current = wanted
        elif path in policy.stale and current and not self._stand_ins.is_one(path, current):
            self._stand_ins.set(path, "shown", current)
        if path in policy.stale or self._stand_ins.is_one(path, current):
            out.overlooked.append(path)
            if current and current != self._stand_ins.get(path, "shown"):
                out.reformatted.append(path)
        return False

    def _is_due(
        self, name: str, real: Blob | None, current: Blob | None, policy: SyncPolicy
    ) -> bool:
        """Git may be at work on the file, so one that sessions have not changed is left alone."""
        path, state = self._path(name), self.state
        if digest(real) != state.base.get(name) or (path in policy.stale) != (name in state.stale):
            return True
        if current is None:
            return path in policy.mount_points or (path in policy.stale and path in policy.tracked)
        return not (self._is_ours(name, current) or policy.allows(path, current))

    def _is_ours(self, name: str, current: Blob) -> bool:
        return current.digest == self.state.placed.get(name) or stand_ins.is_blank(name, current)

    def _mine(self, name: str, current: Blob | None) -> tuple[bool, Blob | None]:
        """Whether sessions have changed the file, and what they have made of it."""
        path, mine = self._path(name), current
        if current and self._stand_ins.is_one(path, current):
            if held := self._stand_ins.behind(path):
                both_regular = held.is_regular and current.is_regular
                mine = replace(held, mode=current.mode) if both_regular else held
            elif name in self.state.deleted:
                mine = None
            else:
                return False, None
        elif digest(current) == self.state.placed.get(name):
            return False, None
        return digest(mine) != self.state.base.get(name), mine

    def _substitute(
        self, name: str, real: Blob | None, current: Blob | None, policy: SyncPolicy
    ) -> Blob | None:
        """For a file that the project lacks, or that the person has not accepted."""
        path = self._path(name)
        if real and current and not policy.starting and self._is_ours(name, current):
            return current  # a running agent keeps what was accepted before
        mode = real.mode if real and real.is_regular else entries.FILE
        # While sessions run, git's index may not yet have what a checkout on the host brings.
        is_tracked = path in policy.tracked or (real and not policy.starting)
        if is_tracked and (real or path in policy.stale):
            size = policy.tracked.get(path) or len(real.content if real else b"{}")
            return Blob(stand_ins.blank(path, min(size, MAX_BLANK)), mode)
        if path in policy.mount_points or (real and path in policy.needs_trust):
            return Blob(stand_ins.nothing_for(path), mode)
        return None

    def _conceal(
        self,
        name: str,
        current: Blob | None,
        mine: Blob | None,
        allowed: Blob | None,
        policy: SyncPolicy,
    ) -> None:
        """Put a stand-in in the place of a held file."""
        path = self._path(name)
        is_concealed = self._stand_ins.is_one(path, current)
        if current and is_concealed and _shows(path, current, allowed):
            return
        if mine is None and not (policy.starting and allowed):
            if current:
                entries.remove(self._copy, name)
            return  # it may be git, between unlinking a file and writing it
        if not policy.starting and self._is_in_use(name, current):
            return  # we will hear of it again
        shown = allowed or Blob(stand_ins.blank(path, len(mine.content if mine else b"")))
        if mine and mine.is_regular and shown.is_regular:
            shown = replace(shown, mode=mine.mode)
        if not is_concealed:
            self._stand_ins.hold(path, mine)
        self._stand_ins.set(path, "shown", shown)
        self._put(name, shown)
        self.state.placed[name] = shown.digest
        _mark(self.state.deleted, name, mine is None)

    def _is_in_use(self, name: str, scanned: Blob | None) -> bool:
        if scanned is None or not scanned.is_regular:
            return False
        try:
            with closing(openat2(self._copy, name, os.O_RDONLY | os.O_NONBLOCK)) as file:
                return files.has_writers(file) or entries.read(self._copy, name) != scanned
        except FileNotFoundError:
            return True

    def _place(
        self, name: str, current: Blob | None, wanted: Blob | None, *, is_stand_in: bool
    ) -> None:
        self._stand_ins.release(self._path(name), wanted if is_stand_in else None)
        if wanted is None and current:
            entries.remove(self._copy, name)
        elif wanted and wanted != current:
            self._put(name, wanted)
        _assign(self.state.placed, name, digest(wanted))
        _mark(self.state.deleted, name, False)

    def _superseded(self, name: str) -> list[str]:
        """Where the versions of that file that were set aside are kept, the oldest first."""
        keys = (store.key(name + "/" * number) for number in itertools.count())
        return list(itertools.takewhile(partial(tree.status, self._own), keys))

    def _last_superseded(self, name: str) -> Blob | None:
        kept = self._superseded(name)
        return entries.read(self._own, kept[-1]) if kept else None

    def _forget_superseded(self, name: str) -> None:
        if kept := self._superseded(name):
            entries.remove(self._own, kept.pop())
        _mark(self.state.superseded, name, bool(kept))

    def _put(self, name: str, entry: Blob) -> None:
        entries.put(self._copy, name, entry, self._stand_ins.owner, drafts=self._own)

    def _path(self, name: str) -> str:
        return f"{self.state.guarded.path}/{name}"


def _shows(path: str, current: Blob, allowed: Blob | None) -> bool:
    if allowed is None:
        return stand_ins.is_blank(path, current)
    return current.content == allowed.content and current.is_regular == allowed.is_regular


def _assign(digests: dict[str, str], name: str, value: str | None) -> None:
    if value is None:
        digests.pop(name, None)
    else:
        digests[name] = value


def _mark(names: list[str], name: str, is_member: bool) -> None:
    names[:] = sorted({*names, name} if is_member else set(names) - {name})
