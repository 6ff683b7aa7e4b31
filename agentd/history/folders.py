"""Reaching a path in a project one name at a time: no link is followed, and no path is too long."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from agentd.history.manifest import REPOSITORY, Entry, Omitted
from agentd.history.store import CHUNK, Store
from agentd.kernel.files import has_writers

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# O_NONBLOCK: the name may be a FIFO's by now, or its owner may hold a lease on the file.
FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
MAX_DEPTH = 500

_SECOND = 10**9
_CLOCK_TICK = 20_000_000


class OpenFolders:
    """Keeps the way to the last folder open, so sorted paths cost one `open` for each folder."""

    def __init__(self, top: str | None, repository: str | None) -> None:
        self.top = None if top is None else os.open(top, os.O_RDONLY)
        self.repository = None if repository is None else os.open(repository, FOLDER)
        self._way: list[tuple[str, int]] = []
        self._path: str | None = None

    def open(self, path: str) -> int:
        """The descriptor is good until the next call."""
        if self._way and path == self._path:
            return self._way[-1][1]
        names, self._path = path.split("/") if path else [], None
        root = self.top
        if names[:1] == [REPOSITORY]:
            root = self.repository
        if root is None:
            raise FileNotFoundError(path)
        shared = 0
        while shared < min(len(names), len(self._way)) and self._way[shared][0] == names[shared]:
            shared += 1
        while len(self._way) > shared:
            os.close(self._way.pop()[1])
        for name in names[shared:]:
            parent = self._way[-1][1] if self._way else root
            self._way.append((name, os.open(_local(name), FOLDER, dir_fd=parent)))
        self._path = path
        return self._way[-1][1] if names else root

    def locate(self, path: str) -> tuple[int, str]:
        """The folder that holds a path, and its name there."""
        if path == REPOSITORY:
            return self.open(path), _local(path)
        folder, _, name = path.rpartition("/")
        return self.open(folder), name

    def change_times(self, path: str) -> Iterator[int]:
        """The ctime of a folder and of all beneath it. A removal shows in its folder's."""
        pending = [path]
        while pending:
            folder = pending.pop()
            with suppress(OSError):
                opened = self.open(folder)
                yield os.fstat(opened).st_ctime_ns
                for name in os.listdir(opened):
                    info = os.lstat(name, dir_fd=opened)
                    yield info.st_ctime_ns
                    if stat.S_ISDIR(info.st_mode) and folder.count("/") < MAX_DEPTH:
                        pending.append(f"{folder}/{name}")


def _local(name: str) -> str:
    return "." if name == REPOSITORY else name


def time_to_settle(ctime: int, now: int) -> float:
    """For this many seconds from `now`, the file could change again and keep its ctime."""
    tick = _CLOCK_TICK if ctime % _SECOND else 2 * _SECOND  # some file systems count in seconds
    age = now - ctime
    return (tick - age) / _SECOND if abs(age) < tick else 0.0


def record(store: Store, folder: int, name: str, entry: Entry) -> Entry:
    """Store a file or a link as it is now, and return its entry with that content."""
    if entry.is_link:  # which can be replaced, but never changes
        digest, size = store.add_bytes(os.readlink(os.fsencode(name), dir_fd=folder))
        return entry._replace(digest=digest, size=size, omitted=Omitted.NO)
    file = os.open(name, FILE, dir_fd=folder)
    try:
        info = os.fstat(file)
        if not stat.S_ISREG(info.st_mode):
            raise FileNotFoundError(name)
        # A write through a shared mapping need not change the ctime.
        is_settled = not (time_to_settle(info.st_ctime_ns, time.time_ns()) or has_writers(file))
        digest, size = store.add_file(_chunks(file, info.st_size))
        is_settled &= os.fstat(file).st_ctime_ns == info.st_ctime_ns
    finally:
        os.close(file)
    times = clamped(info.st_mtime_ns), clamped(info.st_ctime_ns)
    rules = entry.rules if is_settled else 0
    return Entry(info.st_mode, digest, size, info.st_ino, *times, rules, entry.zone)


def _chunks(file: int, size: int) -> Iterator[bytes]:
    while size > 0 and (chunk := os.read(file, min(size, CHUNK))):
        yield chunk
        size = size - CHUNK if len(chunk) == CHUNK else 0


def clamped(nanoseconds: int) -> int:
    """Anybody can set an mtime that 64 bits do not hold."""
    return nanoseconds if abs(nanoseconds) < 2**63 else 0
