"""What a snapshot leaves out, and what is too large to have one at all."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from agentd.errors import TooLarge
from agentd.history.folders import MAX_DEPTH
from agentd.history.manifest import Entry, Omitted, PathKind

MAX_IGNORED_TREE = 5000
MAX_IGNORED = 50_000
"""How many names are recorded in one ignored folder, and in all of them."""

REBUILDABLE = frozenset(
    {"node_modules", "bower_components", "__pycache__", ".venv", ".tox", ".nox", ".gradle"}
    | {".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".cache"}
)
MARKS_REBUILDABLE = ("CACHEDIR.TAG", "pyvenv.cfg")


class CheckpointLimits(NamedTuple):
    """As in the settings."""

    max_files: int
    max_file_size: int
    max_project_size: int
    max_ignored_size: int
    max_history_size: int


class Budget:
    """What one scan has left of the limits. `old` is a folder's entry in the earlier snapshot."""

    def __init__(self, limits: CheckpointLimits, *, is_first: bool) -> None:
        self._limits = limits
        self._is_first = is_first
        self._files = limits.max_files
        self._ignored = MAX_IGNORED
        self._in_tree = 0
        self.sizes = Counter[int]()
        """The bytes of each zone."""
        self.is_exceeded = False
        """A session's first snapshot would have been refused."""

    def begin_ignored_tree(self) -> None:
        self._in_tree = MAX_IGNORED_TREE

    def count_files(self, count: int) -> None:
        self._files -= count
        if self._files < 0:
            self._exceed(f"the project has over {self._limits.max_files} files", "max_files")

    def reason_not_to_open(self, path: str, entry: Entry, old: Entry | None) -> int:
        if path.count("/") + 1 >= MAX_DEPTH:
            return Omitted.UNREADABLE
        if entry.zone != PathKind.IGNORED or self._is_held_open(old):
            return Omitted.NO
        if path.rpartition("/")[2] in REBUILDABLE:
            return Omitted.REBUILDABLE
        if old and old.omitted == Omitted.TOO_MANY and old.stamp == entry.stamp:
            return Omitted.TOO_MANY
        return Omitted.NO

    def reason_not_to_list(self, names: list[str], entry: Entry, old: Entry | None) -> int:
        if entry.zone == PathKind.HISTORY:
            return Omitted.NO
        may_skip = not self._is_held_open(old)
        # Virtualenvs and caches often ignore themselves, by a .gitignore of their own.
        is_ignored = entry.zone == PathKind.IGNORED or ".gitignore" in names
        if may_skip and is_ignored and any(mark in names for mark in MARKS_REBUILDABLE):
            return Omitted.REBUILDABLE
        if entry.zone == PathKind.IGNORED:
            if may_skip and len(names) > min(self._in_tree, self._ignored):
                return Omitted.TOO_MANY
            self._in_tree -= len(names)
            self._ignored -= len(names)
        elif may_skip and not self._is_first and len(names) > self._files:
            self.is_exceeded = True
            return Omitted.TOO_MANY
        return Omitted.NO

    def without_room(self, unread: Iterable[tuple[int, int, str]]) -> set[str]:
        """Of these sizes, zones and paths: the largest, where a zone has no room for them all."""
        room = {
            PathKind.FILES: self._limits.max_project_size,
            PathKind.IGNORED: self._limits.max_ignored_size,
            PathKind.HISTORY: self._limits.max_history_size,
        }
        left_out = set()
        for size, zone, path in sorted(unread):
            self.sizes[zone] += size
            if self.sizes[zone] > room[zone]:
                left_out.add(path)
        if (size := self.sizes[PathKind.FILES]) > room[PathKind.FILES]:
            self._exceed(f"the project's files take {size / 2**20:.0f} MiB", "max_project_size")
        return left_out

    def _is_held_open(self, old: Entry | None) -> bool:
        """Once a session's snapshots have a folder's contents, they go on having them."""
        return old is not None and not old.omitted and not self._is_first

    def _exceed(self, cause: str, setting: str) -> None:
        if self._is_first:
            remedy = f"list what is generated in .gitignore, or raise checkpoints.{setting}"
            raise TooLarge("project_too_large", cause, remedy)
        self.is_exceeded = True
