"""What a snapshot says of a folder. Paths start at its top, decoded as `os.fsdecode` does."""

import os
import stat
from collections.abc import Collection, Iterator
from typing import NamedTuple

TOP = "."
"""The folder's own entry, which records its mode."""
REPOSITORY = ".."
"""Stands for the repository of a linked worktree, which lies outside the folder."""


class PathKind:
    """Which limits and rules apply to a path. Plain numbers, as they are stored."""

    FILES = 0
    IGNORED = 1
    HISTORY = 2


class Omitted:
    """Why an entry has no content. Plain numbers, as they are stored."""

    NO = 0
    TOO_LARGE = 1
    TOO_MANY = 2
    REBUILDABLE = 3
    UNREADABLE = 4
    SPECIAL = 5
    UNKNOWN = 6
    """Version 0.1 recorded only the name."""
    NO_ROOM = 7
    """The smaller files of its zone had used up the limit."""


class Entry(NamedTuple):
    """One name in a folder. A tuple, because there may be a million to make and compare."""

    mode: int
    digest: bytes = b""
    """Of a file's content, a link's target or a folder's entries."""
    size: int = 0
    inode: int = 0
    mtime: int = 0
    ctime: int = 0
    """No program can set this, so a file with the same inode and ctime has the same content."""
    rules: int = 0
    """A checksum of the rules that classified it. 0 if it was changing, so that ctime may lie."""
    zone: int = PathKind.FILES
    omitted: int = Omitted.NO

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_opaque(self) -> bool:
        """Whether there may be names beneath it that the snapshot does not have."""
        return bool(self.omitted) and (self.is_folder or self.omitted == Omitted.UNKNOWN)

    @property
    def is_being_written(self) -> bool:
        return stat.S_ISREG(self.mode) and not self.rules

    @property
    def stamp(self) -> tuple[int, int]:
        return self.inode, self.ctime

    @property
    def identity(self) -> tuple[int, int, int]:
        """What a rename leaves unchanged."""
        return self.inode, self.size, self.mtime


Manifest = dict[str, Entry]


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether a person would see no difference. What a folder holds has entries of its own."""
    if one is None or other is None:
        return one is other
    if Omitted.UNKNOWN in (one.omitted, other.omitted):
        return True
    return one.mode == other.mode and same_content(one, other)


def same_content(one: Entry, other: Entry) -> bool:
    if stat.S_IFMT(one.mode) != stat.S_IFMT(other.mode):
        return False
    if one.is_folder:
        return True
    if one.omitted == Omitted.SPECIAL:  # a FIFO's times change with all that passes through it
        return one.inode == other.inode
    if one.digest and other.digest:
        return (one.digest, one.size) == (other.digest, other.size)
    return (one.identity, one.ctime) == (other.identity, other.ctime)


def differing(one: Manifest, other: Manifest) -> list[str]:
    """Sorted, so that a folder comes before what it holds."""
    paths = {path for path, _ in one.items() ^ other.items()}
    return sorted(path for path in paths if not same(one.get(path), other.get(path)))


def put(manifest: Manifest, path: str, entry: Entry | None) -> None:
    if entry:
        manifest[path] = entry
    else:
        manifest.pop(path, None)


def parents(path: str) -> Iterator[str]:
    """Each folder above a path, nearest first, the top excepted."""
    while path := path.rpartition("/")[0]:
        yield path


def under_any(path: str, folders: Collection[str]) -> bool:
    """An empty name among the folders means the top."""
    return bool(folders) and (
        "" in folders or path in folders or any(folder in folders for folder in parents(path))
    )


def is_out_of_sight(path: str, manifest: Manifest) -> bool:
    """Whether a folder above the path was left out, so that the manifest cannot speak of it."""
    if path in manifest:
        return False
    return next((manifest[p].is_opaque for p in parents(path) if p in manifest), False)


def shown(path: str | bytes) -> str:
    """As text that is valid Unicode."""
    return os.fsencode(path).decode(errors="backslashreplace")
