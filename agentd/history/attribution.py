"""Which changes between two snapshots are the session's own. A folder does not say. Pure."""

import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from agentd.history.changes import Span
from agentd.history.folders import time_to_settle
from agentd.history.manifest import TOP, Entry, Manifest, PathKind, differing, parents, put, same


class Overlap(NamedTuple):
    """A stretch of time whose changes may be another session's."""

    session: str
    since: float
    until: float

    def has(self, ctime: int) -> bool:
        if not ctime:  # version 0.1 recorded none
            return True
        is_after_start = ctime >= self.since * 1e9 or time_to_settle(ctime, int(self.since * 1e9))
        return bool(is_after_start) and ctime <= self.until * 1e9


class Pause(NamedTuple):
    """The snapshots on both sides of a time whose changes are not the session's work."""

    stopped: str
    resumed: str
    between_turns: bool
    """It was alive, so a process that an earlier turn had left could still write."""
    undos: tuple[tuple[str, str], ...]
    """The session's own, in that time."""


Undos = Sequence[tuple[Manifest, Manifest]]
"""What each undo found, and what it set out to leave."""


def in_doubt(span: Span, overlaps: Sequence[Overlap]) -> dict[str, str]:
    """The paths that last changed during an overlap, each with the other session's name."""
    then, end = span.then, span.end
    changed = differing(then, end) if overlaps else []
    found = {}
    for path in changed:
        # A removal shows in its folder's ctime.
        ctime = next((end[each].ctime for each in (path, *parents(path), TOP) if each in end), 0)
        if overlap := next((each for each in overlaps if each.has(ctime)), None):
            found[path] = overlap.session

    # What moves with its folder keeps its ctime, and both ends of a move must share one fate.
    gone = {then[path].identity: path for path in changed if path in then}
    for path in changed:
        source = gone.get(end[path].identity) if path in end else None
        if source and (session := found.get(source) or found.get(path)):
            found[source] = found[path] = session
    return found


def changed_by_others(stopped: Manifest, resumed: Manifest, undos: Undos) -> Iterator[str]:
    """The paths that changed in a pause, other than by the session's undos in that pause."""
    for path in differing(stopped, resumed):
        own = [stopped.get(path)]
        for before, after in undos:
            if any(same(before.get(path), each) for each in own):
                own.append(after.get(path))
        if not any(same(resumed.get(path), each) for each in own):
            yield path


def leave_out_pause(
    then: Manifest, end: Manifest, stopped: Manifest, resumed: Manifest, paths: Iterable[str]
) -> set[str]:
    """What changed in a pause is not the session's work. Returns the paths that it changed too."""
    contested = set()
    for path in paths:
        old = then.get(path)
        if old and old.zone == PathKind.HISTORY and "/objects/" in path and path not in resumed:
            continue  # what is restored may still need it
        if same(old, stopped.get(path)):
            put(then, path, resumed.get(path))
        elif not same(old, resumed.get(path)):  # both changed it, so it counts as changed later
            put(end, path, stopped.get(path))
            contested.add(path)
    return contested


def count_in_undos(span: Span, undos: Undos, contested: Collection[str]) -> None:
    """An earlier undo's work, finished or not, is no later change that must be left alone.

    But a later change that one undo replaced, and another brought back, still is. So is one that
    was made in a pause.
    """
    own: defaultdict[str, list[Entry | None]] = defaultdict(list)
    later: defaultdict[str, list[Entry | None]] = defaultdict(list)
    for before, after in undos:
        for path in (path for path in differing(before, after) if path not in contested):
            old, left, present = (each.get(path) for each in vars(span).values())
            found, made = before.get(path), after.get(path)
            own[path] += old, left
            if not any(same(found, each) for each in own[path]):
                later[path].append(found)
            if any(same(made, each) for each in later[path]):
                continue
            own[path].append(made)
            if same(made, present) and not (same(old, left) or same(old, present)):
                put(span.end, path, present)


def count_in_opened_folders(span: Span, before: Manifest, after: Manifest) -> None:
    """Those that a killed undo had made writable."""
    for path, entry in span.now.items():
        if entry.is_folder and not same(entry, span.end.get(path)):
            modes = (each[path].mode for each in (before, after) if path in each)
            if any(mode != entry.mode == mode | stat.S_IRWXU for mode in modes):
                span.end[path] = entry
