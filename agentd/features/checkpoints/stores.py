"""The stores on disk: one for each person in each project, kept within its size and age.

Not one for the project, because people's views of a folder differ, and so that what runs as one
person never writes what is later restored as another.
"""

import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import structlog

from agentd.confine.plan import Access, Bind
from agentd.errors import AgentdError
from agentd.features.workspace.sandbox_shell import SandboxShells
from agentd.history import store
from agentd.history.index import Checkpoint, CheckpointIndex
from agentd.kernel.beneath import FOLDER, closing, make_folders, write_file
from agentd.kernel.folders import converge, remove_tree
from agentd.people.slots import People, Person
from agentd.projects.folders import Opened
from agentd.projects.registry import Projects
from agentd.protocol.history import Occasion
from agentd.sessions.registry import Sessions
from agentd.settings import Config

log = structlog.get_logger()

_MAX_PAUSE = 3600.0
_MIN_PAUSE = 1.0


@dataclass
class CheckpointStore:
    """One store. Hold `lock` to use it."""

    lock: anyio.Lock = field(default_factory=anyio.Lock)
    size: int = 0
    """At most. Additions are counted before compression."""
    generation: int = 0
    """Goes up whenever objects are removed, after which none may be taken for granted."""


class CheckpointStores:
    def __init__(
        self,
        config: Config,
        ledger: CheckpointIndex,
        shells: SandboxShells,
        people: People,
        projects: Projects,
        sessions: Sessions,
    ) -> None:
        self._config = config
        self._ledger = ledger
        self._shells = shells
        self._people = people
        self._projects = projects
        self._sessions = sessions
        self._top = config.settings.state_dir / "checkpoints"
        self._shelves: defaultdict[tuple[int, int], CheckpointStore] = defaultdict(CheckpointStore)
        self._overfull = anyio.Event()

    def of(self, project: int, uid: int) -> CheckpointStore:
        return self._shelves[project, uid]

    def grew(self, shelf: CheckpointStore, by: int) -> None:
        shelf.size += by
        if shelf.size > self._config.settings.checkpoints.max_store_size:
            self._overfull.set()

    @contextmanager
    def mount(self, project: int, person: Person, access: Access) -> Iterator[Bind]:
        with ExitStack() as opened:
            source = Opened.trusted(self._prepare(project, person), opened).source
            yield Bind(store.MOUNT, source, access, "the checkpoints")

    async def keep_tidy(self) -> None:
        while True:
            self._overfull = anyio.Event()
            for folder in sorted(self._top.glob("*-*.git")):
                project, uid = map(int, folder.stem.split("-"))
                shelf = self.of(project, uid)
                if shelf.lock.locked():  # one busy store must not hold up the others
                    self.grew(shelf, 0)
                    continue
                try:
                    async with shelf.lock:
                        await self._tidy(project, uid)
                except (AgentdError, OSError, sqlite3.OperationalError) as error:
                    log.warning("cannot tidy checkpoints", store=folder.name, cause=str(error))
            await anyio.sleep(_MIN_PAUSE)
            with anyio.move_on_after(min(self._config.settings.checkpoints.keep, _MAX_PAUSE)):
                await self._overfull.wait()

    async def _tidy(self, project: int, uid: int) -> None:
        bounds = self._config.settings.checkpoints
        shelf, folder = self.of(project, uid), self._folder(project, uid)
        kept, person = self._ledger.of_store(project, uid), self._people.by_uid(uid)
        latest = {each.session: each.taken_at for each in kept}
        going = [
            each
            for each in kept
            if latest[each.session] < time.time() - bounds.keep
            and each.session not in self._sessions.live
        ]
        if person is None or self._projects.by_id(project) is None:
            going = kept
        if not shelf.size:
            shelf.size = await anyio.to_thread.run_sync(store.size_of, folder)
        while going or not kept or shelf.size > bounds.max_store_size:
            self._ledger.drop(going)
            kept = self._ledger.of_store(project, uid)
            shelf.generation += 1
            if not (kept and person):
                await anyio.to_thread.run_sync(remove_tree, folder)
                shelf.size = 0
                return
            await self._pack(project, person, kept)
            shelf.size = await anyio.to_thread.run_sync(store.size_of, folder)
            going = self._older_half(kept) if shelf.size > bounds.max_store_size else []
            if not going:
                return

    def _older_half(self, kept: list[Checkpoint]) -> list[Checkpoint]:
        """The way back to its start is never taken from a live session."""
        spare = [
            each
            for each in kept
            if each.occasion is not Occasion.START or each.session not in self._sessions.live
        ]
        return spare[: (len(spare) + 1) // 2]

    async def _pack(self, project: int, person: Person, kept: list[Checkpoint]) -> None:
        trees = {tree for each in kept for tree in (each.tree, each.outcome) if tree}
        with self.mount(project, person, Access.WRITE) as mount:
            async with self._shells.open(person, None, [mount], store.ENVIRONMENT) as shell:
                await store.Store(shell).keep_only(trees)

    def _folder(self, project: int, uid: int) -> Path:
        return self._top / f"{project}-{uid}.git"

    def _prepare(self, project: int, person: Person) -> Path:
        owner = person.uid, person.gid
        converge(self._top, self._config.parent_dir_mode)
        path = converge(self._folder(project, person.uid), 0o700, owner)
        with closing(os.open(path, FOLDER)) as folder:
            if not os.access("HEAD", os.F_OK, dir_fd=folder, follow_symlinks=False):
                for name in store.FOLDERS:
                    os.close(make_folders(folder, name, owner))
                for name, content in store.SKELETON.items():
                    write_file(folder, name, content.encode(), owner)
        return path
