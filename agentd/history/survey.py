"""Taking stock of a folder: `find` lists it, and git stores whatever is new.

Git's own index would do for contents, but it records no exact mode, no empty folder and no file of
an inner repository, and it reads a file before anybody can say that it is too large.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from agentd.errors import TooLarge, Unavailable
from agentd.history.manifest import Entry, Manifest, lineage
from agentd.history.shell import Overflow, Shell, records
from agentd.history.store import Store
from agentd.protocol.history import Omission
from agentd.settings import CheckpointSettings

# With the inode and the ctime, which no program can set, an unchanged line is an unchanged file.
_FORMAT = r"%y %m %U %s %i %C@ %P\0"
_KINDS = {b"f": stat.S_IFREG, b"d": stat.S_IFDIR, b"l": stat.S_IFLNK}
_ROOM_PER_LINE = 400
# find tries each pattern on each folder. What is not pruned is walked, and dropped afterwards.
_MOST_PRUNED = 200
# A file as young as this could change again within the same tick of its file system's clock.
_SETTLED_AFTER = 1.0
_OUR_DRAFT = re.compile(rb"\.agentd-[0-9a-f]{12}")


class Seen(NamedTuple):
    """What one line of the listing came to."""

    path: bytes
    entry: Entry
    size: int
    omission: Omission | None
    changed_at: float


@dataclass(frozen=True)
class Survey:
    manifest: Manifest = field(default_factory=Manifest)
    ignored: frozenset[bytes] = frozenset()
    repositories: frozenset[bytes] = frozenset()
    """The folders beneath the top that have a .git of their own."""
    known: Mapping[bytes, Seen] = field(default_factory=dict)
    """By line. The next survey need not read these files again."""
    bytes_read: int = 0


@dataclass(frozen=True)
class Surveyor:
    shell: Shell
    store: Store
    bounds: CheckpointSettings

    async def survey(self, earlier: Survey, *, hold_on: bool) -> Survey:
        """With `hold_on`, what was recorded earlier still is, even if it has since been ignored."""
        began = time.time()
        repositories = earlier.repositories
        try:
            ignored = await self._ignored(repositories, earlier, hold_on)
            seen = await self._list(ignored, earlier)
            if (found := _repositories(seen)) != repositories:
                repositories = found
                ignored = await self._ignored(repositories, earlier, hold_on)
                seen = await self._list(ignored, earlier)
        except Overflow:
            raise self._too_many() from None
        self._check_bounds(seen.values())
        unread = [
            item
            for item in seen.values()
            if not (item.entry.blob or item.omission or item.entry.is_folder)
        ]
        blobs = await self.store.add([item.path for item in unread])
        manifest, known = await anyio.to_thread.run_sync(_conclude, seen, blobs, ignored, began)
        return Survey(manifest, ignored, repositories, known, sum(item.size for item in unread))

    async def _ignored(
        self, repositories: Collection[bytes], earlier: Survey, hold_on: bool
    ) -> frozenset[bytes]:
        paths = await self.store.ignored(repositories, self.bounds.max_files * _ROOM_PER_LINE)
        held = earlier.manifest.entries if hold_on else {}
        return frozenset(path for path in paths if path.rstrip(b"/") not in held)

    async def _list(self, ignored: frozenset[bytes], earlier: Survey) -> dict[bytes, Seen]:
        folders = sorted((path for path in ignored if path.endswith(b"/")), key=_depth)
        pruned = [word for path in folders[:_MOST_PRUNED] for word in ("-o", "-path", _glob(path))]
        outcome = await self.shell.run(
            *("find", ".", "-type", "d", "(", "-false", *pruned, ")", "-prune", "-o"),
            *("-printf", _FORMAT, "-iname", ".git", "-prune"),
            most=self.bounds.max_files * _ROOM_PER_LINE,
        )
        # Status 1 only says that some folder was closed to us, which its own line shows too.
        if outcome.status > 1 or not outcome.output:
            cause = f"cannot list the project: {outcome.complaint}"
            raise Unavailable("cannot_list", cause, "check that GNU find is installed")
        return await anyio.to_thread.run_sync(self._read, outcome.output, ignored, earlier)

    def _read(
        self, listing: bytes, ignored: frozenset[bytes], earlier: Survey
    ) -> dict[bytes, Seen]:
        top, *lines = records(listing)
        owner = top.split()[2]
        known = earlier.known
        bare = {path.rstrip(b"/") for path in ignored}
        still_wanted = ignored <= earlier.ignored
        seen = {}
        for line in lines:
            item = known.get(line)
            if item and still_wanted:
                seen[line] = item
                continue
            item = item or self._parse(line, owner)
            if bare.isdisjoint(lineage(item.path)):
                seen[line] = item
        return seen

    def _parse(self, line: bytes, owner: bytes) -> Seen:
        letter, permissions, uid, size, _, changed_at, path = line.split(b" ", 6)
        kind, mode = _KINDS.get(letter, 0), int(permissions, 8)
        name = path.rpartition(b"/")[2].lower()
        needed = 0o5 if kind == stat.S_IFDIR else 0o4
        omission = None
        if name == b".git" or (name == b".gitmodules" and kind == stat.S_IFLNK):
            omission = Omission.GIT
        elif not kind or _OUR_DRAFT.fullmatch(name):
            omission = Omission.SPECIAL
        elif (mode >> 6 if uid == owner else mode) & needed != needed:
            omission = Omission.UNREADABLE
        elif kind == stat.S_IFREG and int(size) > self.bounds.max_file_size:
            omission = Omission.TOO_LARGE
        counted = int(size) if kind == stat.S_IFREG and not omission else 0
        entry = Entry(kind if kind == stat.S_IFLNK else kind | mode)
        return Seen(path, entry, counted, omission, float(changed_at))

    def _check_bounds(self, seen: Collection[Seen]) -> None:
        if len(seen) > self.bounds.max_files:
            raise self._too_many()
        if (size := sum(item.size for item in seen)) > self.bounds.max_project_size:
            cause = f"the project's files take {size / 2**20:.0f} MiB"
            raise _too_large(cause, "max_project_size")

    def _too_many(self) -> TooLarge:
        return _too_large(f"the project has over {self.bounds.max_files} files", "max_files")


def _too_large(cause: str, setting: str) -> TooLarge:
    remedy = f"list what is generated in .gitignore, or raise checkpoints.{setting}"
    return TooLarge("project_too_large", cause, remedy)


def _conclude(
    seen: Mapping[bytes, Seen],
    blobs: Mapping[bytes, bytes],
    ignored: Collection[bytes],
    began: float,
) -> tuple[Manifest, dict[bytes, Seen]]:
    omitted = {path.rstrip(b"/"): Omission.IGNORED for path in sorted(ignored)}
    entries, known = {}, {}
    settled = began - _SETTLED_AFTER
    for line, listed in seen.items():
        item = listed
        if item.path in blobs:
            item = item._replace(entry=Entry(item.entry.mode, blobs[item.path]))
        if item.omission:
            omitted[item.path] = item.omission
            continue
        if item.entry.blob or item.entry.is_folder:  # or else it vanished before it was read
            entries[item.path] = item.entry
            if item.changed_at < settled:
                known[line] = item
    return Manifest(entries, omitted), known


def _repositories(seen: Mapping[bytes, Seen]) -> frozenset[bytes]:
    def inner() -> Iterator[bytes]:
        for item in seen.values():
            if item.omission and item.path.endswith(b"/.git"):
                yield item.path.removesuffix(b"/.git")

    return frozenset(inner())


def _depth(path: bytes) -> tuple[int, bytes]:
    return path.count(b"/"), path


def _glob(folder: bytes) -> str:
    return "./" + re.sub(r"([][*?\\])", r"\\\1", os.fsdecode(folder.rstrip(b"/")))
