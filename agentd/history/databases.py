"""An SQLite database is up to four files, and only versions from the same moment fit together.

A commit may change only the WAL, and whoever closes the database last folds that into the main
file. So a change to one of them counts for all, and they are taken back together or not at all.
"""

import stat
from collections.abc import Iterable

from agentd.history.changes import Span, Step
from agentd.history.manifest import Entry, PathKind
from agentd.history.store import Store
from agentd.protocol.history import Reason

_SUFFIXES = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"


class Databases:
    def __init__(self, store: Store, span: Span) -> None:
        self._span = span
        moments = vars(span).values()
        mains = {p.rpartition("-")[0] for each in moments for p in each if p.endswith(_SUFFIXES)}
        self._groups = [
            {main, *(main + suffix for suffix in _SUFFIXES)}
            for main in mains
            if any(_may_be_database(store, each[main]) for each in moments if main in each)
        ]

    def with_companions(self, paths: Iterable[str]) -> set[str]:
        given = set(paths)
        return given.union(*(group for group in self._groups if not group.isdisjoint(given)))

    def leave_together(self, steps: list[Step]) -> None:
        by_path, now = {step.path: step for step in steps}, self._span.now
        for group in self._groups:
            own = [by_path[path] for path in sorted(group) if path in by_path]
            is_open = any(now[path].is_being_written for path in group if path in now)
            left = next((step for step in own if step.reason), None)
            for step in (step for step in own if not step.reason):
                if left:
                    step.reason, step.detail = left.reason, f"it belongs with {left.path}"
                elif is_open:
                    step.reason = Reason.IN_USE


def _may_be_database(store: Store, entry: Entry) -> bool:
    if not stat.S_ISREG(entry.mode) or entry.zone == PathKind.HISTORY:
        return False
    return not (entry.digest and entry.size) or next(store.chunks(entry)).startswith(_HEADER)
