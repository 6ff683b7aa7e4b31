"""Measuring what a caller may know about, and summing it by person and project."""

import json
import shutil
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

import anyio

from agentd.errors import AgentdError, Unavailable
from agentd.features.checkpoints.stores import Stores
from agentd.features.disk import walk
from agentd.features.disk.items import Inventory, Item
from agentd.features.disk.walk import Count
from agentd.features.worktrees.service import WorktreeService
from agentd.kernel.remote_mounts import RemoteMounts
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.people.slots import People, Person
from agentd.projects.folders import within
from agentd.projects.registry import Project, Projects
from agentd.protocol.disk import (
    DAEMON_PARTS,
    PERSON_PARTS,
    PROJECT_PARTS,
    DiskReport,
    DiskUse,
    Freeable,
)
from agentd.protocol.history import WorktreeInfo
from agentd.sessions.records import Records
from agentd.settings import Config
from agentd.store.database import FILE_NAME


@dataclass
class _Row:
    name: str
    parts: Sequence[str]
    items: list[Item] = field(default_factory=list)
    counts: list[Count] = field(default_factory=list)
    """One for each item."""
    not_counted: list[str] = field(default_factory=list)

    def use(self) -> DiskUse:
        parts = dict.fromkeys(self.parts, 0)
        for item, count in zip(self.items, self.counts, strict=True):
            parts[item.part] += item.stored + count.size
        return DiskUse(self.name, sum(parts.values()), parts, (*self.not_counted, *self._gaps()))

    def freeable(self) -> Iterator[Freeable]:
        for item, count in zip(self.items, self.counts, strict=True):
            if item.what and item.command and count.size:
                yield Freeable(count.size, item.what, item.command)

    def _gaps(self) -> Iterator[str]:
        yield from (f"the mount at {path}" for count in self.counts for path in count.mounts)
        if unread := sum(count.unread for count in self.counts):
            yield f"{unread} of its files and folders, which agentd could not enter or read"
        if any(count.timed_out for count in self.counts):
            yield f"what was not reached in {walk.TIMEOUT:.0f} s"


@dataclass(frozen=True)
class _OpenProject:
    project: Project
    owner: Person
    worktrees: list[WorktreeInfo]
    descriptor: int | None = None
    problem: str | None = None


@dataclass(frozen=True)
class DiskReports:
    config: Config
    people: People
    projects: Projects
    homes: Homes
    records: Records
    stores: Stores
    worktrees: WorktreeService
    remote_mounts: RemoteMounts
    _measuring: defaultdict[str, anyio.Lock] = field(
        default_factory=lambda: defaultdict(anyio.Lock)
    )
    """By actor, so that one person's questions queue behind each other and nobody else's."""

    async def measure(self, caller: Caller) -> DiskReport:
        async with self._measuring[caller.actor]:
            with ExitStack() as opened:
                projects = await self._open_projects(caller, opened)
                people = self.people.all() if caller.admin else [caller.require_person()]
                question = people, projects, self.projects.all(), caller.admin
                rows = await anyio.to_thread.run_sync(self._rows, *question)
                descriptors = [each.descriptor for each in projects if each.descriptor is not None]
                await _count(rows, descriptors)

        def uses(parts: Sequence[str]) -> tuple[DiskUse, ...]:
            found = (row.use() for row in rows if row.parts is parts)
            return tuple(sorted(found, key=lambda use: -use.size))

        freeable = sorted((each for row in rows for each in row.freeable()), key=lambda f: -f.size)
        disk = shutil.disk_usage(self.config.settings.state_dir)
        daemon = next(iter(uses(DAEMON_PARTS)), None)
        return DiskReport(
            uses(PERSON_PARTS), uses(PROJECT_PARTS), daemon, tuple(freeable), disk.free, disk.total
        )

    async def _open_projects(self, caller: Caller, until: ExitStack) -> list[_OpenProject]:
        projects = [it for it in self.projects.all() if caller.admin or it.owner == caller.uid]
        # Only the caller waits here. Opening a folder in a hung mount then fails at once.
        ours = (mount for mount in self.remote_mounts.all() if not mount.is_foreign)
        await self.remote_mounts.hung(
            [mount for mount in ours if any(within(it.path, mount.path) for it in projects)]
        )
        found = []
        for project in projects:
            if owner := self.people.by_uid(project.owner):
                listing = self.worktrees.listing
                worktrees = await listing(caller, [project], with_state=False, only_used=False)
                each = _OpenProject(project, owner, worktrees)
                try:
                    found.append(replace(each, descriptor=project.open(until).descriptor))
                except AgentdError as error:
                    found.append(replace(each, problem=f"its folder: {error.cause}"))
        return found

    def _rows(
        self,
        people: Iterable[Person],
        shown: Iterable[_OpenProject],
        projects: Sequence[Project],
        admin: bool,
    ) -> list[_Row]:
        state = self.config.settings.state_dir
        address = f"{(state / FILE_NAME).as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, uri=True)) as database:
            inventory = Inventory(
                state, database, self.homes, self.records, self.stores, projects, admin
            )
            rows = [_Row(each.name, PERSON_PARTS, [*inventory.of_person(each)]) for each in people]
        for each in shown:
            top = None if each.descriptor is None else f"/proc/self/fd/{each.descriptor}"
            items = [*inventory.of_project(each.project, each.owner, top, each.worktrees)]
            problems = [each.problem] if each.problem else []
            rows.append(_Row(each.project.name, PROJECT_PARTS, items, not_counted=problems))
        if admin:
            transcripts = sum(item.stored for row in rows for item in row.items)
            items = [*inventory.of_daemon(), Item("database", stored=-transcripts)]
            rows.append(_Row("agentd", DAEMON_PARTS, items))
        return rows


async def _count(rows: Sequence[_Row], descriptors: Sequence[int]) -> None:
    groups = [item.places for row in rows for item in row.items]
    question = await anyio.to_thread.run_sync(json.dumps, groups)
    argv = sys.executable, "-P", "-m", walk.__name__
    done = await anyio.run_process(
        argv, input=question.encode(), stderr=None, check=False, cwd="/", pass_fds=descriptors
    )
    if done.returncode:
        cause = f"measuring the disk failed with status {done.returncode}"
        raise Unavailable("worker_failed", cause, "try again; the daemon's log may have the cause")
    counts = (Count(**each) for each in json.loads(done.stdout))
    for row in rows:
        row.counts = [next(counts) for _ in row.items]
