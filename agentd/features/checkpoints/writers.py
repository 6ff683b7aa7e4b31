"""Who else could have written to a folder in a stretch of time. The folder itself does not say."""

import json
import math
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio

from agentd.features.checkpoints.snapshots import Subject
from agentd.features.workspace.checkout import Checkout
from agentd.history.attribution import Overlap
from agentd.history.index import Checkpoint, CheckpointIndex
from agentd.history.worktrees import FOLDER
from agentd.people.slots import People
from agentd.projects.folders import within
from agentd.projects.registry import Projects
from agentd.protocol.history import Occasion
from agentd.sessions.grants import LENDER
from agentd.sessions.records import Purpose, Record
from agentd.sessions.registry import Sessions

MAX_OVERLAPS = 100

# Sessions that differ only in their times make one row, as there may be tens of thousands.
_ENDED = """
    SELECT
        json_extract(
            record, '$.person', '$.project', '$.project_id', '$.read_only',
            '$.request.write', '$.notes.place', '$.notes.repository_of', '$.purpose'
        ) AS access,
        json_group_array(json_array(id, name, started_at, ended_at))
            FILTER (WHERE last_changes.at IS NULL OR last_changes.at >= max(started_at, :since))
    FROM sessions LEFT JOIN last_changes ON session = id
    WHERE ended_at >= :since AND started_at <= :until AND id != :own
        AND json_extract(record, '$.purpose') != :internal
    GROUP BY access
"""


class Writer(NamedTuple):
    person: str
    in_folder: bool
    """Otherwise it could write only to the repository, from another checkout."""
    overlaps: tuple[Overlap, ...] = ()
    """Only what changed in these is in doubt. Without them, everything is."""


class _Access(NamedTuple):
    """What a session's record says of where it could write."""

    person: str
    project: str
    project_id: int | None
    read_only: bool
    grants: tuple[str, ...] | None
    checkout: str | None
    lender: int | None
    purpose: str

    @classmethod
    def of(cls, record: Record) -> "_Access":
        checkout = Checkout.used_by(record)
        where = record.request.write, checkout.key if checkout else None, LENDER.get(record)
        return cls(
            record.person,
            record.project,
            record.project_id,
            record.read_only,
            *where,
            record.purpose,
        )


_Runs = tuple[_Access, dict[str, Overlap]]
"""With those of its sessions, by id, during which something may have changed."""


@dataclass(frozen=True)
class Writers:
    database: Path
    index: CheckpointIndex
    people: People
    projects: Projects
    sessions: Sessions

    async def besides(
        self, subject: Subject, first: Checkpoint, until: float, last_change: float
    ) -> set[Writer]:
        """Other sessions and undos, from a checkpoint until then.

        Nothing changed between `last_change` and `until`.
        """
        folder = self._path(subject.checkout, subject.project)
        repository = subject.link.common if subject.link else f"{folder}/.git"
        writers = set()
        until_quiet = min(until, last_change)
        for access, by_id in await self._sessions(first, until_quiet):
            is_own = access.person == subject.person.name
            runs = [
                run
                for session, run in by_id.items()
                if access.purpose != Purpose.CHAT
                or not self._had_no_turn(session, first.began_at, until_quiet, is_own=is_own)
            ]
            paths = self._writable(access)
            in_folder = any(_intersect(path, folder) for path in paths if path != repository)
            # What it saw is its own checkout, and the repository.
            is_innocent = not runs and (not in_folder or access.checkout == subject.checkout.key)
            if not is_innocent and (in_folder or any(_intersect(p, repository) for p in paths)):
                overlaps = _overlaps(subject, access, runs) if in_folder else ()
                writers.add(Writer(access.person, in_folder, overlaps))
            await anyio.lowlevel.checkpoint()
        for undo in self.index.undos(first.project, first.began_at, until):
            if undo.origin != first.origin:
                person = self.people.by_uid(undo.person)
                name = person.name if person else str(undo.person)
                writers.add(Writer(name, undo.place == first.place))
        return writers

    async def _sessions(self, first: Checkpoint, until: float) -> list[_Runs]:
        """Those that ran in that time."""
        if until < first.began_at:
            return []
        live = [
            (_Access.of(each.record), self._run_with_changes(each.record, first.began_at))
            for each in self.sessions.listed()
            if each.record.started_at <= until and each.id != first.session
        ]
        return live + await anyio.to_thread.run_sync(self._ended, first, until)

    def _had_no_turn(self, session: str, since: float, until: float, *, is_own: bool) -> bool:
        """A colleague's must have had none before either, as that may have left a program."""
        taken = self.index.of_session(session)
        own = (each for each in taken[::-1] if each.session == session and each.began_at <= until)
        last = next(
            (each for each in own if each.occasion in (Occasion.START, Occasion.TURN)), None
        )
        if not (last and last.idle_after):
            return False
        if sum(each.number > last.number for each in taken) < taken[-1].number - last.number:
            return False  # a later turn's checkpoint has been dropped
        return last.occasion is Occasion.START or (is_own and (last.ended_at or math.inf) <= since)

    def _run_with_changes(self, record: Record, since: float) -> dict[str, Overlap]:
        at = self.index.last_change(record.id)
        run = Overlap(record.name, record.started_at, record.ended_at or math.inf)
        return {record.id: run} if at is None or at >= max(record.started_at, since) else {}

    def _ended(self, first: Checkpoint, until: float) -> list[_Runs]:
        """On a connection of its own, so that it can run in a thread."""
        times = {"since": first.began_at, "until": until}
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute(
                _ENDED, {"own": first.session, "internal": Purpose.INTERNAL, **times}
            )
            return [
                (_Access(*json.loads(access)), {id: Overlap(*run) for id, *run in json.loads(runs)})
                for access, runs in rows
            ]

    def _writable(self, access: _Access) -> list[str]:
        paths = list(access.grants or ())
        if not access.read_only and access.project_id is not None:
            checkout = Checkout.called(access.checkout or access.project)
            paths.append(self._path(checkout, access.project_id))
            if lender := self.projects.by_id(access.lender or 0):
                paths.append(f"{lender.path}/.git")
        return [path for path in paths if path]

    def _path(self, checkout: Checkout, project_id: int) -> str:
        project = self.projects.by_id(project_id)
        return checkout.worktree or (project.path if project else "")


def _overlaps(subject: Subject, access: _Access, runs: list[Overlap]) -> tuple[Overlap, ...]:
    if len(runs) > MAX_OVERLAPS:
        return ()
    if access.person == subject.person.name:
        return tuple(runs)
    if access.purpose == Purpose.EXEC:  # a later change may lie on top of the colleague's
        return tuple(run._replace(until=math.inf) for run in runs)
    return ()


def _intersect(one: str, other: str) -> bool:
    """A worktree of ours lies inside its project, but is out of view there."""
    outer, inner = sorted((one, other), key=len)
    return within(inner, outer) and not within(inner, f"{outer}/{FOLDER}")
