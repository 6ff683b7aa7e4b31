"""Who else could have written to a folder in a stretch of time. The folder itself does not say."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agentd.features.checkpoints.snapshots import Subject
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.linked_worktree import LENDER
from agentd.history.index import Checkpoint, CheckpointIndex
from agentd.history.worktrees import FOLDER
from agentd.people.slots import People
from agentd.projects.folders import within
from agentd.projects.registry import Projects
from agentd.protocol import wire
from agentd.sessions.records import Purpose, Record
from agentd.sessions.registry import Sessions


class Writer(NamedTuple):
    person: str
    in_folder: bool
    """Otherwise it could write only to the repository, from another checkout."""


@dataclass(frozen=True)
class Writers:
    database: sqlite3.Connection
    index: CheckpointIndex
    people: People
    projects: Projects
    sessions: Sessions

    def besides(
        self, subject: Subject, first: Checkpoint, until: float, last_change: float
    ) -> Iterator[Writer]:
        """Other sessions and undos, from a checkpoint until then.

        Nothing changed between `last_change` and `until`.
        """
        folder = self._path(subject.checkout, subject.project)
        repository = subject.link.common if subject.link else f"{folder}/.git"
        query = "SELECT record FROM sessions WHERE ended_at >= ? AND started_at <= ?"
        rows = self.database.execute(query, (first.began_at, until))
        ended = [wire.decode(Record, json.loads(text)) for (text,) in rows]
        live = [s.record for s in self.sessions.live.values() if s.record.started_at <= until]
        for record in (*ended, *live):
            if record.id == first.session or record.purpose is Purpose.INTERNAL:
                continue
            paths, met_at = self._writable(record), max(record.started_at, first.began_at)
            in_folder = any(_overlap(path, folder) for path in paths if path != repository)
            if not (in_folder or any(_overlap(path, repository) for path in paths)):
                continue
            # Its own last change speaks of its own checkout, and of the repository.
            is_known = not in_folder or Checkout.used_by(record) == subject.checkout
            its_last = self.index.last_change(record.id) if is_known else None
            if min(last_change, until if its_last is None else its_last) >= met_at:
                yield Writer(record.person, in_folder)
        for undo in self.index.undos(first.project, first.began_at, until):
            if undo.origin != first.origin:
                person = self.people.by_uid(undo.person)
                yield Writer(person.name if person else str(undo.person), undo.place == first.place)

    def _writable(self, record: Record) -> list[str]:
        paths = list(record.request.write)
        if not record.read_only and record.project_id is not None:
            checkout = Checkout.used_by(record) or Checkout(record.project)
            paths.append(self._path(checkout, record.project_id))
            if lender := self.projects.by_id(LENDER.get(record) or 0):
                paths.append(f"{lender.path}/.git")
        return [path for path in paths if path]

    def _path(self, checkout: Checkout, project_id: int) -> str:
        project = self.projects.by_id(project_id)
        return checkout.worktree or (project.path if project else "")


def _overlap(one: str, other: str) -> bool:
    """A worktree of ours lies inside its project, but is out of view there."""
    outer, inner = sorted((one, other), key=len)
    return within(inner, outer) and not within(inner, f"{outer}/{FOLDER}")
