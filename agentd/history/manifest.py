"""What a snapshot says of a folder. Paths are bytes, as the kernel has them, from the top."""

import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from agentd.protocol.history import Omission


class Entry(NamedTuple):
    """A tuple, because there may be a hundred thousand to make and compare."""

    mode: int
    """Kind and permissions, as in st_mode."""
    blob: bytes = b""
    """Git's name for a file's content or a link's target."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def git_mode(self) -> int:
        """The nearest that a git tree can say."""
        if self.is_link:
            return stat.S_IFLNK
        return stat.S_IFREG | (0o755 if self.mode & stat.S_IXUSR else 0o644)


@dataclass(frozen=True)
class Manifest:
    entries: Mapping[bytes, Entry] = field(default_factory=dict)
    omitted: Mapping[bytes, Omission] = field(default_factory=dict)
    """What was there but not recorded, nor anything beneath it.

    Without this, a file that was ignored would pass for new once its .gitignore was deleted, and
    an undo would remove it.
    """

    def omission(self, path: bytes) -> Omission | None:
        return next((self.omitted[step] for step in lineage(path) if step in self.omitted), None)

    def with_entries(self, changed: Mapping[bytes, Entry | None]) -> "Manifest":
        entries = {**self.entries, **changed}
        return Manifest({path: entry for path, entry in entries.items() if entry}, self.omitted)


def lineage(path: bytes) -> Iterator[bytes]:
    """The path, and then each folder above it, the top excepted."""
    while path:
        yield path
        path = path.rpartition(b"/")[0]


def differing(one: Manifest, other: Manifest) -> list[bytes]:
    """In order, so that a folder comes before what it holds."""
    return sorted({path for path, _ in one.entries.items() ^ other.entries.items()})


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")
