"""Taking stock of a folder: `find` lists it, and git stores whatever is new.

Git's own index would do for contents, but it records no exact mode, no empty folder and no file of
an inner repository, and it reads a file before anybody can say that it is too large.
"""

import re
import stat
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import anyio

from agentd.errors import TooLarge
from agentd.history import ignoring, listing
from agentd.history.ignoring import OUR_WORKTREES, IgnoreSet
from agentd.history.listing import Line, Listing
from agentd.history.manifest import Entry, Manifest, lineage
from agentd.history.shell import Overflow, Shell
from agentd.history.store import Store
from agentd.protocol.history import Omission
from agentd.settings import CheckpointSettings

_ROOM_PER_LINE = 400
# A file as young as this could change again within the same tick of its file system's clock.
_SETTLED_AFTER = 1.0
_OUR_DRAFT = re.compile(rb"\.agentd-[0-9a-f]{12}")


class Seen(NamedTuple):
    """What one line of the listing came to."""

    path: bytes
    mode: int
    size: int
    omission: Omission | None
    changed_at: float

    @property
    def name(self) -> bytes:
        return self.path + b"/" if stat.S_ISDIR(self.mode) else self.path


@dataclass(frozen=True)
class Scan:
    manifest: Manifest = field(default_factory=Manifest)
    listing: Listing = field(default_factory=Listing)
    known: Mapping[bytes, Seen] = field(default_factory=dict)
    """By line. While a line stays the same, the next survey need not look at that file."""
    unknown: frozenset[bytes] = frozenset()
    """The other lines."""
    doubtful: Sequence[Seen] = ()
    """The rest of what the manifest was made of."""
    ignored: frozenset[bytes] = frozenset()
    """Those that exist. A folder's path ends in a slash here."""
    ruling: IgnoreSet | None = None
    half: Sequence[bytes] = ()
    """The folders to give to a second find."""
    files: int = 0
    size: int = 0
    bytes_read: int = 0

    def doubting_all(self) -> "Scan":
        doubtful = [*self.known.values(), *self.doubtful]
        return replace(self, known={}, unknown=self.unknown.union(self.known), doubtful=doubtful)


@dataclass(frozen=True)
class _Look:
    """A listing, beside an earlier survey. Only the difference costs any more work."""

    listing: Listing
    gone: set[bytes]
    new: dict[bytes, Line]
    """The lines that the survey does not know."""

    @classmethod
    def of(cls, listed: Listing, earlier: Scan) -> "_Look":
        come, gone = listed.since(earlier.listing)
        new = come | (earlier.unknown - gone)
        return cls(listed, gone, {line: Line.parse(line) for line in new})


@dataclass(frozen=True)
class _News:
    listing: Listing
    unknown: frozenset[bytes]
    stale: set[bytes]
    fresh: dict[bytes, Seen]
    omitted: dict[bytes, Omission]
    ignored: frozenset[bytes]
    size: int


@dataclass(frozen=True)
class Scanner:
    shell: Shell
    store: Store
    bounds: CheckpointSettings

    async def survey(self, earlier: Scan, *, hold_on: bool) -> Scan:
        """With `hold_on`, a change to the ignore rules applies only to paths that are new.

        Otherwise a session could put its changes out of sight by adding to .gitignore, or make the
        project too large to undo by deleting it.
        """
        settled_before = time.time() - _SETTLED_AFTER
        try:
            look, ruling = await self._look(earlier, hold_on, settled_before)
        except Overflow:
            raise self._too_many() from None
        to_skip = _to_skip(ruling.ignored, earlier, hold_on)
        news = await anyio.to_thread.run_sync(self._compare, earlier, look, to_skip)
        if len(earlier.known) - len(news.stale) + len(news.fresh) > self.bounds.max_files:
            raise self._too_many()
        if news.size > self.bounds.max_project_size:
            cause = f"the project's files take {news.size / 2**20:.0f} MiB"
            raise _too_large(cause, "max_project_size")
        unread = (item for item in news.fresh.values() if not item.omission)
        blobs = await self.store.add([item.path for item in unread if not stat.S_ISDIR(item.mode)])
        conclusion = earlier, news, blobs, ruling, settled_before
        return await anyio.to_thread.run_sync(_conclude, *conclusion)

    async def _look(self, earlier: Scan, hold_on: bool, settled: float) -> tuple[_Look, IgnoreSet]:
        """Git is asked after find, so that its answer covers every name that find came to."""
        most = self.bounds.max_files * _ROOM_PER_LINE

        async def look_without(ignored: frozenset[bytes]) -> _Look:
            to_skip = _to_skip(ignored, earlier, hold_on)
            listed = await listing.take(self.shell, to_skip, earlier.half, most)
            return await anyio.to_thread.run_sync(_Look.of, listed, earlier)

        async def ask(listed: Listing) -> frozenset[bytes]:
            return await ignoring.ask(self.store, listed, earlier.manifest, most)

        look = None
        if earlier.ruling:
            with suppress(Overflow):  # what has grown so large may well be ignored
                look = await look_without(earlier.ruling.ignored)
            if look and _holds(earlier.ruling, earlier, look):
                return look, earlier.ruling
        look = look or await look_without(await ask(Listing()))
        ignored = await ask(look.listing)
        if look.listing.pruned <= _to_skip(ignored, earlier, hold_on):
            return look, IgnoreSet(ignored, ignoring.grounds(look.listing, settled))
        # A folder that find passed by is no longer ignored, and may hold a repository.
        look = await look_without(ignored)
        passed_by = look.listing.pruned - {OUR_WORKTREES}
        return look, IgnoreSet(await ask(look.listing) | passed_by)

    def _compare(self, earlier: Scan, look: _Look, to_skip: set[bytes]) -> _News:
        ignored = {path.rstrip(b"/") for path in to_skip}
        known, new = earlier.known, look.new
        stale = look.gone - earlier.unknown
        if any(_was_looked_at(path, earlier.manifest) for path in ignored):
            hit = {line for line in known if not ignored.isdisjoint(lineage(known[line].path))}
            stale, new = stale | hit, new | {line: Line.parse(line) for line in hit - stale}
        present = [line for line in new.values() if line.path in ignored]
        ignored = {line.path for line in present}
        fresh = {
            text: self._judge(line, look.listing.owner)
            for text, line in new.items()
            if ignored.isdisjoint(lineage(line.path)) and line.path != listing.EXCLUDE
        }

        gone = [*(known[line] for line in stale), *earlier.doubtful]
        replaced = {item.path for item in gone}
        omitted = dict.fromkeys(ignored, Omission.IGNORED)
        for path, why in earlier.manifest.omitted.items():
            if why is not Omission.IGNORED and path not in replaced:
                omitted.setdefault(path, why)
        omitted |= {item.path: item.omission for item in fresh.values() if item.omission}
        growth = sum(item.size for item in fresh.values()) - sum(item.size for item in gone)
        names = frozenset(line.name for line in present)
        return _News(
            look.listing, frozenset(new), stale, fresh, omitted, names, earlier.size + growth
        )

    def _judge(self, line: Line, owner: int) -> Seen:
        kind, permissions = line.kind, line.permissions
        name = line.path.rpartition(b"/")[2].lower()
        needed = 0o5 if kind == stat.S_IFDIR else 0o4
        omission = None
        if name == b".git" or (name == b".gitmodules" and kind == stat.S_IFLNK):
            omission = Omission.GIT
        elif not kind or _OUR_DRAFT.fullmatch(name):
            omission = Omission.SPECIAL
        elif (permissions >> 6 if line.owner == owner else permissions) & needed != needed:
            omission = Omission.UNREADABLE
        elif kind == stat.S_IFREG and line.size > self.bounds.max_file_size:
            omission = Omission.TOO_LARGE
        elif kind == stat.S_IFDIR and line.path.count(b"/") + 1 >= listing.MAX_DEPTH:
            omission = Omission.UNREADABLE  # find went no further
        counted = line.size if kind == stat.S_IFREG and not omission else 0
        mode = kind if kind == stat.S_IFLNK else kind | permissions
        return Seen(line.path, mode, counted, omission, line.changed_at)

    def _too_many(self) -> TooLarge:
        return _too_large(f"the project has over {self.bounds.max_files} files", "max_files")


def _too_large(cause: str, setting: str) -> TooLarge:
    remedy = f"list what is generated in .gitignore, or raise checkpoints.{setting}"
    return TooLarge("project_too_large", cause, remedy)


def _to_skip(ignored: frozenset[bytes], earlier: Scan, hold_on: bool) -> set[bytes]:
    if not hold_on:
        return {OUR_WORKTREES, *ignored}
    recorded = earlier.manifest.entries
    new = (path for path in (OUR_WORKTREES, *ignored) if path.rstrip(b"/") not in recorded)
    return {*new, *earlier.ignored}


def _holds(ruling: IgnoreSet, earlier: Scan, look: _Look) -> bool:
    """Git would say the same, as the rules have not changed and no name is new to it."""
    before = (*(earlier.known[line] for line in look.gone - earlier.unknown), *earlier.doubtful)
    ruled_on = {*earlier.ignored, *(item.name for item in before)}
    if ruling.grounds is None or not ruling.grounds.isdisjoint(look.gone):
        return False
    return all(
        text in ruling.grounds if ignoring.holds_rules(line.path) else line.name in ruled_on
        for text, line in look.new.items()
    )


def _conclude(
    earlier: Scan, news: _News, blobs: Mapping[bytes, bytes], ruling: IgnoreSet, settled: float
) -> Scan:
    entries, known, doubtful = dict(earlier.manifest.entries), dict(earlier.known), []
    files = earlier.files + len(blobs)
    for item in (*map(known.pop, news.stale), *earlier.doubtful):
        if (entry := entries.pop(item.path, None)) and entry.blob:
            files -= 1
    for line, item in news.fresh.items():
        vanished = not (item.omission or stat.S_ISDIR(item.mode) or item.path in blobs)
        if not (item.omission or vanished):
            entries[item.path] = Entry(item.mode, blobs.get(item.path, b""))
        if vanished or item.changed_at > settled:
            doubtful.append(item)
        else:
            known[line] = item
    return Scan(
        manifest=Manifest(entries, news.omitted),
        listing=news.listing,
        known=known,
        unknown=frozenset(line for line in news.unknown if line not in known),
        doubtful=doubtful,
        ignored=news.ignored,
        ruling=ruling,
        half=earlier.half if ruling is earlier.ruling else listing.half_of(entries),
        files=files,
        size=news.size,
        bytes_read=sum(item.size for item in news.fresh.values()),
    )


def _was_looked_at(path: bytes, manifest: Manifest) -> bool:
    return path in manifest.entries or manifest.omitted.get(path) not in (None, Omission.IGNORED)
