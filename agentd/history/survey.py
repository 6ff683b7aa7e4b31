"""Taking stock of a folder: `find` lists it, and git stores whatever is new.

Git's own index would do for contents, but it records no exact mode, no empty folder and no file of
an inner repository, and it reads a file before anybody can say that it is too large.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import anyio

from agentd.errors import TooLarge, Unavailable
from agentd.history import worktrees
from agentd.history.manifest import Entry, Manifest, lineage
from agentd.history.shell import Overflow, Shell, records
from agentd.history.store import Store
from agentd.protocol.history import Omission
from agentd.settings import CheckpointSettings

# With the inode and the ctime, which no program can set, an unchanged line is an unchanged file.
_FORMAT = r"%y %m %U %s %i %C@ %P\0"
_KINDS = {b"f": stat.S_IFREG, b"d": stat.S_IFDIR, b"l": stat.S_IFLNK}
_ROOM_PER_LINE = 400
_DEEPEST = 64
# find tries each pattern on each folder. What is not pruned is walked, and dropped afterwards.
_MOST_PRUNED = 200
# A file as young as this could change again within the same tick of its file system's clock.
_SETTLED_AFTER = 1.0
_OUR_WORKTREES = f"{worktrees.FOLDER}/".encode()
_OUR_DRAFT = re.compile(rb"\.agentd-[0-9a-f]{12}")


class Seen(NamedTuple):
    """What one line of the listing came to."""

    path: bytes
    mode: int
    size: int
    omission: Omission | None
    changed_at: float


@dataclass(frozen=True)
class Survey:
    manifest: Manifest = field(default_factory=Manifest)
    known: Mapping[bytes, Seen] = field(default_factory=dict)
    """By line. While a line stays the same, the next survey need not look at that file."""
    doubtful: Sequence[Seen] = ()
    """The rest of what the manifest was made of."""
    ignored: Collection[bytes] = ()
    """A folder's path ends in a slash here."""
    size: int = 0
    bytes_read: int = 0

    def doubting_all(self) -> "Survey":
        return replace(self, known={}, doubtful=[*self.known.values(), *self.doubtful])


@dataclass(frozen=True)
class _News:
    """How a listing differs from an earlier survey. Only this costs any more work."""

    stale: set[bytes]
    fresh: dict[bytes, Seen]
    omitted: dict[bytes, Omission]
    ignored: list[bytes]
    size: int


@dataclass(frozen=True)
class Surveyor:
    shell: Shell
    store: Store
    bounds: CheckpointSettings

    async def survey(self, earlier: Survey, *, hold_on: bool) -> Survey:
        """With `hold_on`, a change to the ignore rules applies only to paths that are new.

        Otherwise a session could put its changes out of sight by adding to .gitignore, or make the
        project too large to undo by deleting it.
        """
        began = time.time()
        repositories = _repositories(earlier.manifest.omitted)
        news = await self._look(earlier, repositories, hold_on)
        if (found := _repositories(news.omitted)) != repositories:
            news = await self._look(earlier, found, hold_on)
        if len(earlier.known) - len(news.stale) + len(news.fresh) > self.bounds.max_files:
            raise self._too_many()
        if news.size > self.bounds.max_project_size:
            cause = f"the project's files take {news.size / 2**20:.0f} MiB"
            raise _too_large(cause, "max_project_size")
        unread = (item for item in news.fresh.values() if not item.omission)
        blobs = await self.store.add([item.path for item in unread if not stat.S_ISDIR(item.mode)])
        return await anyio.to_thread.run_sync(_conclude, earlier, news, blobs, began)

    async def _look(self, earlier: Survey, repositories: Collection[bytes], hold_on: bool) -> _News:
        most = self.bounds.max_files * _ROOM_PER_LINE
        try:
            ignored = {_OUR_WORKTREES, *await self.store.ignored(repositories, most)}
            if hold_on:
                recorded = earlier.manifest.entries
                ignored = {path for path in ignored if path.rstrip(b"/") not in recorded}
                ignored.update(earlier.ignored)
            listing = await self._list([path for path in ignored if path.endswith(b"/")], most)
        except Overflow:
            raise self._too_many() from None
        return await anyio.to_thread.run_sync(self._compare, earlier, listing, ignored)

    async def _list(self, ignored_folders: list[bytes], most: int) -> bytes:
        outermost = sorted(ignored_folders, key=lambda path: path.count(b"/"))[:_MOST_PRUNED]
        pruned = [word for path in outermost for word in ("-o", "-path", _glob(path))]
        outcome = await self.shell.run(
            *("find", ".", "-maxdepth", str(_DEEPEST), "-printf", _FORMAT, "-type", "d"),
            *("(", "-iname", ".git", *pruned, ")", "-prune"),
            most=most,
        )
        # Status 1 only says that some folder was closed to us, which its own line shows too.
        if outcome.status > 1 or not outcome.output:
            cause = f"cannot list the project: {outcome.complaint}"
            raise Unavailable("cannot_list", cause, "check that GNU find is installed")
        return outcome.output

    def _compare(self, earlier: Survey, listing: bytes, to_skip: set[bytes]) -> _News:
        top, *rest = records(listing)
        ignored = {path.rstrip(b"/") for path in to_skip}
        lines, known = set(rest), earlier.known
        stale = known.keys() - lines
        if any(_was_looked_at(path, earlier.manifest) for path in ignored):
            stale |= {line for line in known if not ignored.isdisjoint(lineage(known[line].path))}
        new = lines.difference(known) | (stale & lines)
        parsed = {line: self._parse(line, top.split()[2]) for line in new}
        ignored &= {item.path for item in parsed.values()}  # those that exist
        fresh = {
            line: item for line, item in parsed.items() if ignored.isdisjoint(lineage(item.path))
        }

        gone = [*(known[line] for line in stale), *earlier.doubtful]
        replaced = {item.path for item in gone}
        omitted = dict.fromkeys(ignored, Omission.IGNORED)
        for path, why in earlier.manifest.omitted.items():
            if why is not Omission.IGNORED and path not in replaced:
                omitted.setdefault(path, why)
        omitted |= {item.path: item.omission for item in fresh.values() if item.omission}
        growth = sum(item.size for item in fresh.values()) - sum(item.size for item in gone)
        present = [path for path in to_skip if path.rstrip(b"/") in ignored]
        return _News(stale, fresh, omitted, present, earlier.size + growth)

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
        elif kind == stat.S_IFDIR and path.count(b"/") + 1 >= _DEEPEST:
            omission = Omission.UNREADABLE  # find went no further
        counted = int(size) if kind == stat.S_IFREG and not omission else 0
        mode = kind if kind == stat.S_IFLNK else kind | mode
        return Seen(path, mode, counted, omission, float(changed_at))

    def _too_many(self) -> TooLarge:
        return _too_large(f"the project has over {self.bounds.max_files} files", "max_files")


def _too_large(cause: str, setting: str) -> TooLarge:
    remedy = f"list what is generated in .gitignore, or raise checkpoints.{setting}"
    return TooLarge("project_too_large", cause, remedy)


def _conclude(earlier: Survey, news: _News, blobs: Mapping[bytes, bytes], began: float) -> Survey:
    entries, known, doubtful = dict(earlier.manifest.entries), dict(earlier.known), []
    for item in (*map(known.pop, news.stale), *earlier.doubtful):
        entries.pop(item.path, None)
    for line, item in news.fresh.items():
        vanished = not (item.omission or stat.S_ISDIR(item.mode) or item.path in blobs)
        if not (item.omission or vanished):
            entries[item.path] = Entry(item.mode, blobs.get(item.path, b""))
        if vanished or item.changed_at > began - _SETTLED_AFTER:
            doubtful.append(item)
        else:
            known[line] = item
    bytes_read = sum(item.size for item in news.fresh.values())
    manifest = Manifest(entries, news.omitted)
    return Survey(manifest, known, doubtful, news.ignored, news.size, bytes_read)


def _was_looked_at(path: bytes, manifest: Manifest) -> bool:
    return path in manifest.entries or manifest.omitted.get(path) not in (None, Omission.IGNORED)


def _repositories(omitted: Collection[bytes]) -> set[bytes]:
    """The folders beneath the top that have a .git of their own."""
    return {path.removesuffix(b"/.git") for path in omitted if path.endswith(b"/.git")}


def _glob(folder: bytes) -> str:
    return "./" + re.sub(r"([][*?\\])", r"\\\1", os.fsdecode(folder.rstrip(b"/")))
