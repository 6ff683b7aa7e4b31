"""Bringing a folder from one snapshot to another, without losing a write that comes between.

A new version is made under a draft's name and exchanged with the old one, so that a path is always
one or the other, whole. The old one is thrown away only if it is still what the first snapshot
has. If it is not, it is put back.
"""

import errno
import os
import re
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from agentd.history.folders import FILE, OpenFolders, clamped
from agentd.history.manifest import (
    Entry,
    Manifest,
    PathKind,
    differing,
    parents,
    same_content,
    shown,
)
from agentd.history.store import Store
from agentd.kernel.beneath import closing
from agentd.kernel.files import RENAME_EXCHANGE, RENAME_NOREPLACE, has_writers, renameat2
from agentd.protocol.history import Reason

DRAFT = re.compile(r"(?:.*/)?\.agentd-undo-[0-9a-f]{12}", re.DOTALL)
"""Left behind only by an undo that was killed. The next one keeps them, and then removes them."""

# No session may set the setuid or setgid bit, and neither does an undo.
_PERMISSIONS = 0o1777
# An open() that looked the name up just before the exchange has long finished after this.
_GRACE = 0.05
_CHANGED = (errno.EEXIST, errno.ENOENT, errno.ENOTEMPTY, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True)
class Failure:
    path: str
    reason: Reason
    detail: str | None


class _Left(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class _Displaced(NamedTuple):
    """A file that is now under a draft's name."""

    path: str
    draft: str
    expected: os.stat_result
    successor: os.stat_result | None
    since: float
    may_return: bool = True


class Restorer:
    def __init__(
        self, store: Store, folders: OpenFolders, before: Manifest, after: Manifest
    ) -> None:
        self._store, self._folders, self._before, self._after = store, folders, before, after
        self._failures: dict[str, tuple[Reason, str | None]] = {}
        self._displaced = deque[_Displaced]()
        self._renamed: set[int] = set()
        """A rename changes the ctime of all of an inode's names."""

    def run(self) -> list[Failure]:
        """One path's failure does not stop the others."""
        before, after = self._before, self._after
        os.umask(0)
        paths = differing(before, after)
        old_folders = {path for path in paths if path in before and before[path].is_folder}
        new_folders = {path for path in paths if path in after and after[path].is_folder}
        files = [path for path in paths if path not in old_folders and path not in new_folders]
        above = {"."} | {folder for path in paths for folder in parents(path)}
        closed = {p for p in above if p in before and before[p].is_folder and _is_closed(before[p])}

        self._each(sorted(closed), lambda path: self._chmod(path, before[path].mode | stat.S_IRWXU))
        self._each((path for path in files if path not in after), self._swap)  # first, for room
        self._each(sorted(new_folders - old_folders), self._swap)
        # A ref may point only at objects that are there, and move only once its commit is kept.
        written = [path for path in files if path in after]
        first = {path for path in written if self._is_needed_by_refs(path)}
        self._each(sorted(first), self._swap)
        cause = next((self._failures[path] for path in first if path in self._failures), None)
        rest = [path for path in written if path not in first]
        if cause:
            self._failures |= {path: cause for path in rest if after[path].zone == PathKind.HISTORY}
        self._each(rest, self._swap)
        self._each(sorted(old_folders - new_folders, reverse=True), self._remove_folder)
        final = (p for p in closed | new_folders if p in after and after[p].is_folder)
        self._each(sorted(final, reverse=True), lambda path: self._chmod(path, after[path].mode))
        return [Failure(path, *why) for path, why in self._failures.items()]

    def _is_needed_by_refs(self, path: str) -> bool:
        is_history = self._after[path].zone == PathKind.HISTORY
        return is_history and ("/objects/" in path or "/refs/agentd/" in path)

    def _each(self, paths: Iterable[str], action: Callable[[str], None]) -> None:
        for path in paths:
            failed = next((each for each in (path, *parents(path)) if each in self._failures), None)
            if failed:
                self._failures[path] = self._failures[failed]
            else:
                self._attempt(path, lambda: action(path))  # noqa: B023
            while self._displaced and self._displaced[0].since < time.monotonic() - _GRACE:
                self._dispose_of_oldest()
        while self._displaced:
            self._dispose_of_oldest()

    def _attempt(self, path: str, action: Callable[[], None]) -> None:
        try:
            action()
        except _Left as left:
            self._failures[path] = left.reason, None
        except OSError as error:
            if error.errno in _CHANGED:
                self._failures[path] = Reason.CHANGED_LATER, None
            else:
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                self._failures[path] = (
                    Reason.NO_SPACE if is_full else Reason.FAILED,
                    error.strerror,
                )

    def _swap(self, path: str) -> None:
        """Make, replace or remove a file, or put a folder where there is none."""
        old, new = self._before.get(path), self._after.get(path)
        folder, name = self._folders.locate(path)
        if old and new and same_content(old, new):
            self._check(folder, name, old)
            return self._chmod(path, new.mode)
        if not old and new and new.is_folder:
            with suppress(FileExistsError):
                self._make(folder, name, new)
            return None
        draft = _draft_name()
        made = self._make(folder, draft, new) if new else None
        try:
            if not old:
                return _rename(folder, draft, name, RENAME_NOREPLACE)
            expected = self._check(folder, name, old)
            if made:
                _rename(folder, draft, name, RENAME_EXCHANGE)
            else:
                _rename(folder, name, draft, RENAME_NOREPLACE)
        except (OSError, _Left):
            if made:
                _remove(folder, draft, made)
            raise
        self._renamed.add(expected.st_ino)
        self._displaced.append(_Displaced(path, draft, expected, made, time.monotonic()))

    def _make(self, folder: int, name: str, entry: Entry) -> os.stat_result:
        mode = entry.mode & _PERMISSIONS
        if entry.is_folder:
            os.mkdir(name, mode | stat.S_IRWXU, dir_fd=folder)
        elif entry.is_link:
            os.symlink(self._store.read(entry), os.fsencode(name), dir_fd=folder)
        else:
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    file.writelines(self._store.chunks(entry))
                    os.fchmod(descriptor, mode)  # a default ACL may have narrowed it
            except BaseException:
                os.unlink(name, dir_fd=folder)
                raise
        return os.lstat(name, dir_fd=folder)

    def _check(self, folder: int, name: str, entry: Entry) -> os.stat_result:
        """That the file is still as the snapshot has it, and nobody is about to change it."""
        info = os.lstat(name, dir_fd=folder)
        is_same = (info.st_ino, clamped(info.st_mtime_ns)) == (entry.inode, entry.mtime)
        is_same &= info.st_ctime_ns == entry.ctime or info.st_ino in self._renamed
        if is_same and _is_being_written(folder, name, info):
            raise _Left(Reason.IN_USE)
        if not (is_same and entry.rules):
            raise _Left(Reason.CHANGED_LATER)
        return info

    def _dispose_of_oldest(self) -> None:
        displaced = self._displaced.popleft()
        time.sleep(max(0.0, displaced.since + _GRACE - time.monotonic()))
        self._attempt(displaced.path, lambda: self._dispose(displaced))

    def _dispose(self, displaced: _Displaced) -> None:
        path, draft, expected, successor, _, may_return = displaced
        folder, name = self._folders.locate(path)
        is_open = _is_being_written(folder, draft, expected)
        if not is_open and _version(os.lstat(draft, dir_fd=folder)) == _version(expected):
            return _remove(folder, draft, expected)
        if may_return:
            with suppress(FileExistsError, FileNotFoundError):
                _rename(folder, draft, name, RENAME_EXCHANGE if successor else RENAME_NOREPLACE)
                if successor:  # which may have been written to in its turn
                    back = _Displaced(path, draft, successor, None, time.monotonic(), False)
                    self._displaced.append(back)
                raise _Left(Reason.CHANGED_LATER)
        rescued = f"{name[:50]}.rescued-{os.urandom(4).hex()}"
        _rename(folder, draft, rescued, RENAME_NOREPLACE)
        self._failures[path] = (
            Reason.CHANGED_LATER,
            f"another version is beside it as {shown(rescued)}",
        )

    def _remove_folder(self, path: str) -> None:
        """Never recursively: whatever has turned up in it since the snapshot keeps it there."""
        folder, name = self._folders.locate(path)
        if (new := self._after.get(path)) is None:
            return os.rmdir(name, dir_fd=folder)
        draft = _draft_name()
        made = self._make(folder, draft, new)
        try:
            _rename(folder, draft, name, RENAME_EXCHANGE)
            try:
                return os.rmdir(draft, dir_fd=folder)
            except OSError:
                _rename(folder, draft, name, RENAME_EXCHANGE)
                raise
        except OSError:
            self._displaced.append(_Displaced(path, draft, made, None, time.monotonic(), False))
            raise

    def _chmod(self, path: str, mode: int) -> None:
        folder, name = self._folders.locate(path)
        with closing(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)) as handle:
            info = os.fstat(handle)
            if stat.S_IFMT(info.st_mode) != stat.S_IFMT(mode):
                raise _Left(Reason.CHANGED_LATER)
            if (info.st_mode ^ mode) & _PERMISSIONS:
                inherited = info.st_mode & stat.S_ISGID if stat.S_ISDIR(mode) else 0
                os.chmod(f"/proc/self/fd/{handle}", mode & _PERMISSIONS | inherited)
                self._renamed.add(info.st_ino)


def _is_closed(folder: Entry) -> bool:
    return folder.mode & stat.S_IRWXU != stat.S_IRWXU


def _draft_name() -> str:
    return f".agentd-undo-{os.urandom(6).hex()}"


def _version(info: os.stat_result) -> tuple[int, ...]:
    return info.st_ino, info.st_mode, info.st_size, info.st_mtime_ns


def _is_being_written(folder: int, name: str, info: os.stat_result) -> bool:
    if not stat.S_ISREG(info.st_mode):
        return False
    with suppress(OSError), closing(os.open(name, FILE, dir_fd=folder)) as file:
        return has_writers(file)
    return False


def _remove(folder: int, name: str, info: os.stat_result) -> None:
    (os.rmdir if stat.S_ISDIR(info.st_mode) else os.unlink)(name, dir_fd=folder)


def _rename(folder: int, old: str, new: str, flags: int) -> None:
    try:
        renameat2(folder, old, new, flags)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        # NFS has neither flag. There, the name is missing for an instant.
        aside = _draft_name()
        if flags == RENAME_EXCHANGE:
            renameat2(folder, new, aside, 0)
        elif os.access(new, os.F_OK, dir_fd=folder, follow_symlinks=False):
            raise FileExistsError(errno.EEXIST, new) from None
        renameat2(folder, old, new, 0)
        if flags == RENAME_EXCHANGE:
            renameat2(folder, aside, old, 0)
