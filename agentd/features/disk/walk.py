"""Adding up allocated blocks. A program of its own, since people decide how long that takes.

It reads a JSON array of groups of places, and writes a Count for each group. Unlike `du -x`, it
makes no call to a file system that is mounted inside a place, so one that hangs cannot stop it.
"""

import errno
import json
import os
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from agentd.kernel import beneath
from agentd.kernel.beneath import FOLDER, closing, path_of

TIMEOUT = 300.0
"""For each group: a session can make folders for as long as we walk them."""
MAX_MOUNTS = 10
_MAX_OPEN_LEVELS = 64
_NICENESS = 10
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_IN_THIS_MOUNT = beneath.RESOLVE_NO_XDEV | beneath.RESOLVE_NO_SYMLINKS

_Inode = tuple[int, int]


class Place(NamedTuple):
    top: str
    """A path that only the daemon controls."""
    inside: str = "."
    """A path beneath it, which anybody may control."""


@dataclass
class Count:
    size: int = 0
    mounts: list[str] = field(default_factory=list)
    unread: int = 0
    """How many files and folders could not be read, or moved meanwhile."""
    timed_out: bool = False


@dataclass
class _Level:
    """A folder on the way down."""

    inode: _Inode
    descriptor: int | None
    subfolders: list[str] = field(default_factory=list)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


class Walk:
    """A place inside another counts only for itself, and a file only where it is first met."""

    def __init__(self, places: Sequence[Place]) -> None:
        self._places: set[_Inode] = set()
        self._paths: set[str] = set()
        self._counted: set[_Inode] = set()
        """Of places, and of files with several links."""
        self._deadline = 0.0
        for place in places:
            with suppress(OSError), _opened(place) as handle:
                self._places.add(_inode(os.fstat(handle)))
                self._paths.add(path_of(handle))

    def count(self, places: Sequence[Place], timeout: float = TIMEOUT) -> Count:
        count, self._deadline = Count(), time.monotonic() + timeout
        for place in places:
            with _noting_errors(count), _opened(place) as handle:
                info = os.fstat(handle)
                if self._is_new(info):
                    count.size += 512 * info.st_blocks
                    if stat.S_ISDIR(info.st_mode):
                        self._descend(_open(handle, ".", FOLDER), count)
        return count

    def _descend(self, top: int, count: Count) -> None:
        """With no recursion and few descriptors, as a tree may be of any depth."""
        way = [self._enter(top, count)]
        while way and self._has_time():
            here = way[-1]
            if here.descriptor is None:  # the way back to it was lost
                count.unread += len(way.pop().subfolders)
            elif here.subfolders:
                with _noting_errors(count):
                    below = _open(here.descriptor, here.subfolders.pop(), FOLDER)
                    way.append(self._enter(below, count))
                    if len(way) > _MAX_OPEN_LEVELS:
                        here.close()
            else:
                way.pop()
                if way and way[-1].descriptor is None:
                    way[-1].descriptor = _parent(here.descriptor, way[-1].inode)
                here.close()
        count.timed_out |= bool(way)
        for level in way:
            level.close()

    def _enter(self, folder: int, count: Count) -> _Level:
        level = _Level(_inode(os.fstat(folder)), folder)
        with _noting_errors(count), os.scandir(folder) as entries:
            for entry in takewhile(lambda _: self._has_time(), entries):
                try:
                    with closing(_open(folder, entry.name, os.O_PATH)) as handle:
                        info = os.fstat(handle)
                except OSError as error:
                    if error.errno == errno.EXDEV:
                        self._note_mount(folder, entry.name, count)
                    elif error.errno not in _GONE:
                        count.unread += 1
                    continue
                if _inode(info) in self._places:
                    continue
                if is_folder := stat.S_ISDIR(info.st_mode):
                    level.subfolders.append(entry.name)
                if is_folder or info.st_nlink == 1 or self._is_new(info):
                    count.size += 512 * info.st_blocks
        return level

    def _is_new(self, info: os.stat_result) -> bool:
        is_new = _inode(info) not in self._counted
        self._counted.add(_inode(info))
        return is_new

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _note_mount(self, folder: int, name: str, count: Count) -> None:
        try:
            path = f"{path_of(folder)}/{name}"
        except OSError:  # longer than PATH_MAX
            path = f".../{name}"
        if path in self._paths:
            return
        if len(count.mounts) < MAX_MOUNTS:
            count.mounts.append(os.fsencode(path).decode(errors="replace"))
        else:
            count.unread += 1


def _open(folder: int, path: str, flags: int) -> int:
    return beneath.openat2(folder, path, flags | os.O_NOFOLLOW, resolve=_IN_THIS_MOUNT)


@contextmanager
def _opened(place: Place) -> Iterator[int]:
    with closing(os.open(place.top, os.O_PATH)) as top:
        if place.inside == ".":  # it may be a file
            yield top
        else:
            with closing(_open(top, place.inside, os.O_PATH)) as handle:
                yield handle


@contextmanager
def _noting_errors(count: Count) -> Iterator[None]:
    """What is gone takes no room, and a mount is noted by the walk of the folder that holds it."""
    try:
        yield
    except OSError as error:
        count.unread += error.errno not in (*_GONE, errno.EXDEV)


def _parent(folder: int, expected: _Inode) -> int | None:
    """None if the folder has been moved, since `..` may then lead anywhere."""
    with suppress(OSError), closing(_open(folder, "..", FOLDER)) as parent:
        return os.dup(parent) if _inode(os.fstat(parent)) == expected else None
    return None


def _inode(info: os.stat_result) -> _Inode:
    return info.st_dev, info.st_ino


def main() -> None:
    os.nice(_NICENESS)
    groups = [[Place(*place) for place in group] for group in json.load(sys.stdin)]
    walk = Walk([place for group in groups for place in group])
    json.dump([vars(walk.count(group)) for group in groups], sys.stdout)


if __name__ == "__main__":
    main()
