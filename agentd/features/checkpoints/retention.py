"""Keeping each person's checkpoints within their age and size."""

import sqlite3
import time
from collections import defaultdict

import anyio
import structlog

from agentd.errors import AgentdError
from agentd.features.checkpoints.snapshots import Snapshots
from agentd.history.index import Checkpoint, CheckpointIndex
from agentd.history.released import is_released
from agentd.history.worker import Job
from agentd.kernel.folders import remove_tree
from agentd.people.slots import People, Person
from agentd.projects.registry import Projects
from agentd.protocol.history import Occasion
from agentd.sessions.hooks import Service
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session

log = structlog.get_logger()

_MAX_PAUSE = 3600.0
_MIN_PAUSE = 1.0


class Retention(Service):
    def __init__(
        self,
        snapshots: Snapshots,
        index: CheckpointIndex,
        people: People,
        projects: Projects,
        sessions: Sessions,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._snapshots = snapshots
        self._stores = snapshots.stores
        self._index = index
        self._people = people
        self._projects = projects
        self._sessions = sessions
        self._tasks = tasks
        self._within_limit: dict[int, int] = {}
        """For each store, the size up to which nobody's part of it can be too large."""
        self._overfull = anyio.Event()

    async def recovered(self, live: list[Session]) -> None:
        self._tasks.start_soon(self._run)

    def grew(self, project: int) -> None:
        if self._may_be_overfull(project):
            self._overfull.set()

    def _may_be_overfull(self, project: int) -> bool:
        limit = self._stores.config.settings.checkpoints.max_store_size
        return self._stores.size(project) > self._within_limit.get(project, limit)

    async def _run(self) -> None:
        while True:
            self._overfull = anyio.Event()
            names = (folder.name.partition("-")[0] for folder in self._stores.top.glob("[0-9]*"))
            for project in sorted({int(name) for name in names if name.isdigit()}):
                lock = self._stores.locks[project]
                if lock.locked():  # one busy store must not hold up the others
                    self.grew(project)
                    continue
                try:
                    async with lock:
                        await self._tidy(project)
                except (AgentdError, OSError, sqlite3.OperationalError) as error:
                    log.warning("cannot tidy checkpoints", project=project, cause=str(error))
            await anyio.sleep(_MIN_PAUSE)
            keep = self._stores.config.settings.checkpoints.keep
            with anyio.move_on_after(min(keep, _MAX_PAUSE)):
                await self._overfull.wait()

    async def _tidy(self, project_id: int) -> None:
        oldest = time.time() - self._stores.config.settings.checkpoints.keep
        project = self._projects.by_id(project_id)
        owner = self._people.by_uid(project.owner) if project else None
        kept = self._index.of_project(project_id)
        away = self._people.away_since(oldest)
        wanted = {each.origin for each in kept if each.taken_at >= oldest or each.person in away}
        wanted |= self._live(kept)
        going = [each for each in kept if not (project and each.origin in wanted)]
        self._index.drop(going)
        if owner and len(going) < len(kept) and (going or self._may_be_overfull(project_id)):
            await self._shrink(project_id, owner)

        kept = self._index.of_project(project_id)
        released = (each.person for each in kept if is_released(each.tree))
        needed = {self._stores.released_folder(project_id, uid) for uid in released}
        unused = set(self._stores.top.glob(f"{project_id}-*.git")) - needed
        if not kept:
            self._snapshots.forget(project_id)
            self._within_limit.pop(project_id, None)
            unused.add(self._stores.folder(project_id))
        for folder in unused:
            await anyio.to_thread.run_sync(remove_tree, folder)

    async def _shrink(self, project: int, owner: Person) -> None:
        """What one person stores never costs another a checkpoint."""
        limit = self._stores.config.settings.checkpoints.max_store_size
        self._snapshots.forget(project)
        while True:
            by_person = defaultdict(list)
            for each in self._index.of_project(project):
                if not is_released(each.tree):
                    by_person[each.person].append(each)
            groups = [[tree for each in own for tree in each.trees] for own in by_person.values()]
            job = Job("keep_only", (groups,), has_folder=False)
            sizes = await self._stores.run(list[int], job, project, owner)
            full = (
                own for own, size in zip(by_person.values(), sizes, strict=True) if size > limit
            )
            if not (going := [each for own in full for each in self._older_half(own)]):
                break
            self._index.drop(going)
        room = max(limit - max(sizes, default=0), limit // 16)
        self._within_limit[project] = self._stores.size(project) + room

    def _older_half(self, own: list[Checkpoint]) -> list[Checkpoint]:
        """The way back is never taken from a live session, nor from the person's latest."""
        current = self._live(own) | {own[-1].origin}
        # The latest stays, or its number would be given again, and a turn would link to another.
        latest = {each.origin: each for each in own}
        spare = [
            each
            for each in own
            if each.origin not in current
            or (each.occasion is Occasion.TURN and each is not latest[each.origin])
        ]
        return spare[: (len(spare) + 1) // 2]

    def _live(self, checkpoints: list[Checkpoint]) -> set[str]:
        return {each.origin for each in checkpoints if each.session in self._sessions.live}
