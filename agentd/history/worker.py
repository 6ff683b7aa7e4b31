"""The confined process that reads a project and its store, and writes them.

It does one job: a pickled `Job` comes on standard input, and the answer goes out as JSON. Most jobs
are scans that a start is waiting for, so the others import what they need only when they run.
"""

import fcntl
import gc
import json
import os
import pickle
import sqlite3
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from agentd.errors import AgentdError, Unavailable
from agentd.history.folders import MAX_DEPTH, OpenFolders
from agentd.history.scan import Scan, Scanner
from agentd.history.store import Missing, Store

if TYPE_CHECKING:
    from agentd.history.compare import CompareRequest


class Job(NamedTuple):
    method: str
    """Of `Worker`."""
    arguments: tuple[Any, ...]
    has_folder: bool = True
    """Whether the current folder is the project's."""
    repository: str | None = None


class Worker(NamedTuple):
    store: Store
    folders: OpenFolders

    def scan(self, scan: Scan) -> object:
        return Scanner(self.store, self.folders, scan).run()

    def diff(self, question: "CompareRequest", patch: bool, stat: bool, binary: bool) -> object:
        from agentd.history.compare import Comparer

        comparer = Comparer(self.store, self.folders, question)
        return comparer.diff(patch=patch, stat=stat, binary=binary)

    def plan(self, question: "CompareRequest", room: int, dry_run: bool) -> object:
        from agentd.history.compare import Comparer

        return Comparer(self.store, self.folders, question).plan(room, dry_run=dry_run)

    def restore(self, before: str, after: str) -> object:
        from agentd.history.restore import Restorer

        return Restorer(self.store, self.folders, *map(self.store.load, (before, after))).run()

    def convert(self, repository: str, trees: list[str]) -> object:
        from agentd.history.released import convert

        return convert(self.store, repository, trees)

    def keep_only(self, groups: list[list[str]]) -> object:
        """Drop every other snapshot. Returns the size of each group of them."""
        needed, sizes = set[bytes](), []
        for trees in groups:
            reachable = self.store.reachable(trees)
            needed.update(reachable)
            sizes.append(sum(reachable.values()))
        self.store.keep_only(needed)
        return sizes


def answer(job: Job, store_folder: str) -> dict[str, object]:
    try:
        store = Store(store_folder)
        folders = OpenFolders("." if job.has_folder else None, job.repository)
        result = getattr(Worker(store, folders), job.method)(*job.arguments)
        store.commit()
        return {"result": result}
    except AgentdError as error:
        failure = error
    except (sqlite3.DatabaseError, Missing) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            cause = "the disk that holds agentd's state folder is full"
            failure = Unavailable("disk_full", cause, "free some room there, and try again")
        else:
            cause = f"the project's checkpoints cannot be read or written ({error!r})"
            failure = Unavailable("store_failed", cause, "check the disk of agentd's state folder")
    return {"error": (failure.status, failure.code, failure.cause, failure.remedy)}


def main(store_folder: str) -> None:
    gc.disable()  # it makes no cycles, and a million tuples
    sys.setrecursionlimit(10 * MAX_DEPTH)
    # A worker of a daemon that was killed may still be finishing its job.
    fcntl.flock(os.open(store_folder, os.O_RDONLY), fcntl.LOCK_EX)
    job = pickle.load(sys.stdin.buffer)
    print(json.dumps(answer(job, store_folder), default=vars), flush=True)
    os._exit(0)  # without freeing them one by one
