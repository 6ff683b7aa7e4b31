"""Who else could have written to a folder in a stretch of time. The folder itself does not say."""

import json
import sqlite3
from dataclasses import dataclass

from agentd.features.workspace.checkout import Checkout
from agentd.history.index import Checkpoint, CheckpointIndex
from agentd.history.worktrees import FOLDER
from agentd.people.slots import People
from agentd.projects.folders import within
from agentd.projects.registry import Projects
from agentd.protocol import wire
from agentd.sessions.records import Purpose, Record
from agentd.sessions.registry import Sessions


@dataclass(frozen=True)
class Writers:
    database: sqlite3.Connection
    ledger: CheckpointIndex
    people: People
    projects: Projects
    sessions: Sessions

    def besides(self, first: Checkpoint, until: float) -> tuple[str, ...]:
        """The people behind every other session and undo, from a checkpoint until then."""
        folder = self._path(Checkout.called(first.place), first.project)
        query = "SELECT record FROM sessions WHERE ended_at >= ? AND started_at <= ?"
        rows = self.database.execute(query, (first.began_at, until))
        ended = [wire.decode(Record, json.loads(text)) for (text,) in rows]
        live = [s.record for s in self.sessions.live.values() if s.record.started_at <= until]
        names = {
            record.person
            for record in (*ended, *live)
            if record.id != first.session
            and record.purpose is not Purpose.INTERNAL
            and any(_overlap(path, folder) for path in self._writable(record))
        }
        for undo in self.ledger.undos(first.project, first.began_at, until):
            if undo.place == first.place and undo.session != first.session:
                person = self.people.by_uid(undo.person)
                names.add(person.name if person else str(undo.person))
        return tuple(sorted(names))

    def _writable(self, record: Record) -> list[str]:
        paths = list(record.request.write)
        if not record.read_only and record.project_id is not None:
            place = Checkout.used_by(record) or Checkout(record.project)
            paths.append(self._path(place, record.project_id))
        return [path for path in paths if path]

    def _path(self, place: Checkout, project_id: int) -> str:
        project = self.projects.by_id(project_id)
        return place.worktree or (project.path if project else "")


def _overlap(one: str, other: str) -> bool:
    """A worktree of ours lies inside its project, but is guarded and ignored there."""
    outer, inner = sorted((one, other), key=len)
    return within(inner, outer) and not within(inner, f"{outer}/{FOLDER}")
