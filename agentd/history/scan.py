"""Taking a snapshot: list every folder, then store what an earlier snapshot does not have.

Listing comes first so that a project past a limit is refused before anything is read, and so that
it is the largest files that are left out when not all fit.
"""

import os
import re
import stat
import sys
import time
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from agentd.history.folders import FILE, FOLDER, OpenFolders, clamped, record, time_to_settle
from agentd.history.ignoring import IgnoreRules
from agentd.history.limits import Budget, CheckpointLimits
from agentd.history.manifest import REPOSITORY, TOP, Entry, Omitted, PathKind
from agentd.history.store import Missing, Store
from agentd.kernel.beneath import DRAFT, closing
from agentd.protocol import markers

MAX_STAMPS = 2000
"""Beyond this many names, a scan is not much slower than `fast_check`."""
MAX_NAMED = 3

_REFS = ("HEAD", "packed-refs", "refs", "reftable")
_GITS_NAME = re.compile(
    r"[A-Z_]*HEAD|COMMIT_EDITMSG|objects|refs|packed-refs|reftable|logs|config|description|hooks"
    r"|info|branches|index|shallow|worktrees|modules|lfs|rr-cache|gc\.(pid|log)"
)
_VALID_HEAD = re.compile(rb"ref: refs/|[0-9a-f]{40}")
_OUR_WORKTREES = ".agentd-worktrees"
_HELD = 1
"""As `Entry.rules`: classified as in the earlier snapshot, and not as the rules now say."""


class LeasedPath(NamedTuple):
    """Something that agentd has put into the folder, which is nobody's work."""

    blocks: tuple[str, ...]
    created: bool


class Scan(NamedTuple):
    limits: CheckpointLimits
    base: str | None
    """An earlier snapshot. A file that has not changed since then is not read."""
    is_first: bool
    """Only a session's first snapshot is refused for its size, or classifies known paths anew.

    Otherwise a session could get out of an undo's reach by writing a lot, or by editing .gitignore.
    """
    leases: Mapping[str, LeasedPath]


class Scanned(NamedTuple):
    tree: str
    files: int
    omitted: list[tuple[int, int, list[str]]]
    """For each reason, how many paths were left out, and a few of them."""
    last_change: float
    """The latest ctime of any file, folder or ref."""
    stamps: dict[str, list[int]]
    """For `fast_check`: each path's inode and ctime, or nothing if they would prove nothing."""


class _Folder(NamedTuple):
    prefix: str
    entries: dict[str, Entry]
    earlier: dict[str, Entry]
    earlier_digest: bytes
    unread: list[str]
    unfinished: dict[str, "_Folder"]


class Scanner:
    def __init__(self, store: Store, folders: OpenFolders, scan: Scan) -> None:
        self._store = store
        self._folders = folders
        self._scan = scan
        self._limits = scan.limits
        self._began = time.time_ns()
        self._leased_in = {path.rpartition("/")[0] for path in scan.leases}
        self._budget = Budget(scan.limits, is_first=scan.is_first)
        self._unread: list[tuple[int, int, str]] = []
        self._newest_unread = 0
        self._no_room: set[str] = set()
        self._files = 0
        self._read = 0
        self._omitted: dict[int, list[str]] = {}
        self._last_change = 0
        self._stamps: dict[str, list[int]] | None = {}

    def run(self) -> Scanned:
        top = self._list_top()
        self._no_room = self._budget.without_room(self._unread)
        time.sleep(time_to_settle(self._newest_unread, time.time_ns()))
        tree = self._finish(top).hex()
        omitted = [(why, len(paths), paths[:MAX_NAMED]) for why, paths in self._omitted.items()]
        stamps = {} if self._budget.is_exceeded else self._stamps or {}
        return Scanned(tree, self._files, omitted, self._last_change / 1e9, stamps)

    def _list_top(self) -> _Folder:
        base = bytes.fromhex(self._scan.base or "")
        try:
            earlier = self._store.folder_entries(base) if base else {}
        except Missing:
            base, earlier = b"", {}
        top = _Folder("", {}, earlier, base, [], {})
        rules = IgnoreRules()
        if (repository := self._folders.repository) is not None:
            self._stamps = None
            rules = rules.with_file(repository, "info/exclude", "")
            entry = _entry(os.fstat(repository), _HELD, PathKind.HISTORY)
            self._enter(repository, ".", REPOSITORY, top, entry, rules, is_ignored=False)
        if (opened := self._folders.top) is not None:
            entry = _entry(os.fstat(opened), _HELD, PathKind.FILES)
            top.entries[TOP] = entry._replace(digest=self._store.add_folder({}))
            self._list(opened, os.listdir(opened), top, PathKind.FILES, rules, is_ignored=False)
        return top

    def _list(
        self,
        opened: int,
        names: list[str],
        folder: _Folder,
        zone: int,
        rules: IgnoreRules,
        is_ignored: bool,
    ) -> None:
        if zone != PathKind.HISTORY and not is_ignored:
            if ".git" in names:
                rules = rules.with_file(opened, ".git/info/exclude", folder.prefix)
            if ".gitignore" in names:
                rules = rules.with_file(opened, ".gitignore", folder.prefix)
        context = b"%d %d %d" % (zone, is_ignored, self._limits.max_file_size)
        checksum = zlib.crc32(context, 0 if zone == PathKind.HISTORY else rules.checksum) | 2
        entries, earlier = folder.entries, folder.earlier
        if folder.prefix[:-1] in self._leased_in:  # these are read each time, to take our text out
            earlier = {
                n: e for n, e in earlier.items() if folder.prefix + n not in self._scan.leases
            }
        size = 0
        for name in sorted(names):
            try:
                info = os.lstat(name, dir_fd=opened)
            except FileNotFoundError:
                continue
            old = earlier.get(name)
            if (
                old
                and old.ctime == info.st_ctime_ns
                and old.inode == info.st_ino
                and old.rules == checksum
                and old.zone == zone
                and not (old.omitted or stat.S_ISDIR(old.mode))
            ):
                entries[name] = old
                size += old.size
            elif not (name.startswith(".agentd-") and self._is_ours(folder, name, info)):
                self._add(
                    opened, name, folder, _entry(info, checksum, zone), old, rules, is_ignored
                )
        self._budget.sizes[zone] += size
        self._budget.count_files([entry.zone for entry in entries.values()].count(PathKind.FILES))

    def _is_ours(self, folder: _Folder, name: str, info: os.stat_result) -> bool:
        if stat.S_ISDIR(info.st_mode):
            return folder.prefix + name == _OUR_WORKTREES
        return folder.prefix[:-1] in self._leased_in and bool(DRAFT.fullmatch(name))

    def _add(
        self,
        opened: int,
        name: str,
        folder: _Folder,
        entry: Entry,
        old: Entry | None,
        rules: IgnoreRules,
        is_ignored: bool,
    ) -> None:
        """Classify a folder, or a file that is new or has changed."""
        path = folder.prefix + name
        if name == ".git" and entry.is_folder:
            entry = entry._replace(zone=PathKind.HISTORY)
        elif entry.zone != PathKind.HISTORY:
            if not is_ignored and (is_ignored := rules.ignores(path, entry.is_folder)):
                self._budget.begin_ignored_tree()
            if entry.zone != (zone := PathKind.IGNORED if is_ignored else PathKind.FILES):
                entry = entry._replace(zone=zone)
            if old and not self._scan.is_first and old.zone not in (entry.zone, PathKind.HISTORY):
                entry, self._stamps = entry._replace(zone=old.zone, rules=_HELD), None
        if entry.is_folder:
            return self._enter(opened, name, name, folder, entry, rules, is_ignored)
        if not (stat.S_ISREG(entry.mode) or entry.is_link):
            entry = entry._replace(omitted=Omitted.SPECIAL)
        elif entry.size > self._limits.max_file_size and entry.zone != PathKind.HISTORY:
            entry = entry._replace(omitted=Omitted.TOO_LARGE)
        elif old and old.rules and old.digest and old.stamp == entry.stamp:
            entry = entry._replace(digest=old.digest, size=old.size)
            self._budget.sizes[entry.zone] += entry.size
        else:
            folder.unread.append(name)
            self._unread.append((entry.size, entry.zone, path))
            self._newest_unread = max(self._newest_unread, entry.ctime)
        folder.entries[name] = entry

    def _enter(
        self,
        parent: int,
        name: str,
        key: str,
        outer: _Folder,
        entry: Entry,
        rules: IgnoreRules,
        is_ignored: bool,
    ) -> None:
        old = outer.earlier.get(key)
        old = old if old and old.is_folder else None
        prefix = f"{outer.prefix}{key}/"
        if why := self._budget.reason_not_to_open(prefix[:-1], entry, old):
            outer.entries[key] = entry._replace(omitted=why)
            return
        try:
            opened = os.open(name, FOLDER, dir_fd=parent)
            try:
                names = os.listdir(opened)
                if entry.zone != PathKind.HISTORY and _is_bare_repository(opened, names):
                    if old and old.zone != PathKind.HISTORY and not self._scan.is_first:
                        entry, self._stamps = entry._replace(rules=_HELD), None
                    else:
                        entry = entry._replace(zone=PathKind.HISTORY)
                if why := self._budget.reason_not_to_list(names, entry, old):
                    outer.entries[key] = entry._replace(omitted=why)
                    return
                digest = old.digest if old else b""
                earlier = self._store.folder_entries(digest) if digest else {}
                folder = _Folder(prefix, {}, earlier, digest, [], {})
                self._list(opened, names, folder, entry.zone, rules, is_ignored)
            finally:
                os.close(opened)
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            outer.entries[key] = entry._replace(omitted=Omitted.UNREADABLE)
            return
        outer.entries[key] = entry
        if folder.unread or folder.unfinished:
            outer.unfinished[key] = folder
        else:
            self._close(outer, key, folder)

    def _close(self, outer: _Folder, name: str, folder: _Folder) -> None:
        digest = self._finish(folder)
        outer.entries[name] = outer.entries[name]._replace(digest=digest)
        if not folder.entries and outer.prefix + name in self._scan.leases:
            self._note(outer.prefix, {name: outer.entries.pop(name)})

    def _finish(self, folder: _Folder) -> bytes:
        for name in folder.unread:
            self._store_file(folder, name)
        for name, inner in folder.unfinished.items():
            self._close(folder, name, inner)
        self._note(folder.prefix, folder.entries)
        self._count(folder)
        if folder.earlier_digest and folder.entries == folder.earlier:
            return folder.earlier_digest
        return self._store.add_folder(folder.entries)

    def _store_file(self, folder: _Folder, name: str) -> None:
        path, entry = folder.prefix + name, folder.entries.pop(name)
        if path in self._no_room:
            folder.entries[name] = entry._replace(omitted=Omitted.NO_ROOM)
            return None
        try:
            entry = record(self._store, self._folders.open(folder.prefix[:-1]), name, entry)
        except (FileNotFoundError, NotADirectoryError):
            self._stamps = None
            return None
        except OSError:
            entry = entry._replace(omitted=Omitted.UNREADABLE)
        if (lease := self._scan.leases.get(path)) and entry.digest and not entry.is_link:
            theirs = markers.remove_all(self._store.read(entry), map(str.encode, lease.blocks))
            if lease.created and not theirs:
                return self._note(folder.prefix, {name: entry})
            digest, size = self._store.add_bytes(theirs)
            entry = entry._replace(digest=digest, size=size)
        folder.entries[name] = entry
        self._read += 1
        if self._read % 1000 == 0:
            print(f"{self._read:,} of {len(self._unread):,} files", file=sys.stderr)

    def _note(self, prefix: str, entries: Mapping[str, Entry]) -> None:
        if self._stamps is None:
            return
        if len(self._stamps) + len(entries) > MAX_STAMPS or any(
            not each.rules or time_to_settle(each.ctime, self._began) for each in entries.values()
        ):
            self._stamps = None
        else:
            self._stamps |= {
                prefix + name: [*entry.stamp]
                for name, entry in entries.items()
                if entry.omitted != Omitted.SPECIAL
            }

    def _count(self, folder: _Folder) -> None:
        holds_refs = "/refs/" in folder.prefix
        files, last_change = 0, self._last_change
        for name, (mode, _, _, _, _, ctime, _, zone, omitted) in folder.entries.items():
            # Even `git status` writes in .git, so only the refs there count as a change.
            if ctime > last_change and (zone != PathKind.HISTORY or holds_refs or name in _REFS):
                last_change = ctime
            if not omitted:
                files += zone != PathKind.HISTORY and not stat.S_ISDIR(mode)
            elif zone != PathKind.IGNORED:
                self._omitted.setdefault(omitted, []).append(folder.prefix + name)
        self._files, self._last_change = self._files + files, last_change


def _entry(info: os.stat_result, rules: int, zone: int) -> Entry:
    times = clamped(info.st_mtime_ns), clamped(info.st_ctime_ns)
    return Entry(info.st_mode, b"", info.st_size, info.st_ino, *times, rules, zone)


def _is_bare_repository(folder: int, names: list[str]) -> bool:
    """Strictly: no patch shows what is in one, whereas any folder can come back as plain files."""
    if "HEAD" not in names or not all(map(_GITS_NAME.fullmatch, names)):
        return False
    try:
        modes = [os.lstat(name, dir_fd=folder).st_mode for name in ("objects", "refs")]
        with closing(os.open("HEAD", FILE, dir_fd=folder)) as head:
            return all(map(stat.S_ISDIR, modes)) and bool(_VALID_HEAD.match(os.read(head, 40)))
    except OSError:
        return False
