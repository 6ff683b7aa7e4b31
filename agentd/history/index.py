"""Which snapshot is whose checkpoint, and when it was taken."""

import sqlite3
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace

from agentd.protocol.history import CheckpointInfo, Occasion

MAX_TURNS = 200

_SAME_ORIGIN = "origin = (SELECT origin FROM checkpoints WHERE session = ? LIMIT 1)"


@dataclass(frozen=True)
class Checkpoint:
    session: str
    number: int
    project: int
    person: int
    place: str
    occasion: Occasion
    began_at: float
    taken_at: float
    files: int
    tree: str
    outcome: str | None
    """The snapshot that an undo set out to leave, or that a conversation's turn left."""
    origin: str
    """The first session of those that `resume` has strung together. They share their numbers."""
    git_dir: str | None
    """Of a linked worktree."""
    ended_at: float | None = None
    last_change: float | None = None
    """Of a turn's outcome: when it was taken, and the latest ctime in it."""
    idle_after: bool = False
    """A conversation's agent had no turn from `last_seen` until the next checkpoint."""

    @property
    def last_seen(self) -> str:
        """The later of its snapshots that were taken of the folder. An undo's outcome is a plan."""
        return self.outcome if self.outcome and self.occasion is Occasion.TURN else self.tree

    @property
    def trees(self) -> tuple[str, ...]:
        return (self.tree, self.outcome) if self.outcome else (self.tree,)

    def info(self) -> CheckpointInfo:
        return CheckpointInfo(self.number, self.occasion, self.taken_at, self.files)


class CheckpointIndex:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, checkpoint: Checkpoint) -> Checkpoint:
        """Gives it the session's next number."""
        earlier = self._select("origin = ? ORDER BY number", checkpoint.origin)
        numbered = replace(checkpoint, number=earlier[-1].number + 1 if earlier else 1)
        self.save(numbered)
        self.drop([each for each in earlier if each.occasion is Occasion.TURN][:-MAX_TURNS])
        return numbered

    def save(self, checkpoint: Checkpoint) -> None:
        values = astuple(checkpoint)
        marks = ", ".join("?" * len(values))
        with self._database:
            self._database.execute(f"INSERT OR REPLACE INTO checkpoints VALUES ({marks})", values)

    def drop(self, checkpoints: Iterable[Checkpoint]) -> None:
        keys = [(each.session, each.number) for each in checkpoints]
        with self._database:
            statement = "DELETE FROM checkpoints WHERE session = ? AND number = ?"
            self._database.executemany(statement, keys)

    def of_session(self, session: str) -> list[Checkpoint]:
        """With those of the sessions that it resumes, or that resume it."""
        return self._select(f"{_SAME_ORIGIN} ORDER BY number", session)

    def latest(self, session: str) -> Checkpoint | None:
        return next(
            iter(self._select(f"{_SAME_ORIGIN} ORDER BY number DESC LIMIT 1", session)), None
        )

    def of_project(self, project: int) -> list[Checkpoint]:
        return self._select("project = ? ORDER BY taken_at", project)

    def latest_tree(self, project: int, place: str, person: int | None) -> str | None:
        """Of that folder: one person's, or anybody's."""
        condition = "project = ? AND place = ? AND person = coalesce(?, person)"
        found = self._select(f"{condition} ORDER BY taken_at DESC LIMIT 1", project, place, person)
        return found[0].last_seen if found else None

    def save_last_change(self, session: str, at: float) -> None:
        with self._database:
            self._database.execute(
                "INSERT OR REPLACE INTO last_changes VALUES (?, ?)", (session, at)
            )

    def last_change(self, session: str) -> float | None:
        """From this time until the session ended, nothing changed in its checkout."""
        rows = self._database.execute("SELECT at FROM last_changes WHERE session = ?", (session,))
        return next((at for (at,) in rows), None)

    def undos(self, project: int, since: float, until: float) -> list[Checkpoint]:
        condition = "project = ? AND occasion = 'undo' AND taken_at BETWEEN ? AND ?"
        return self._select(condition, project, since, until)

    def _select(self, condition: str, *values: object) -> list[Checkpoint]:
        rows = self._database.execute(f"SELECT * FROM checkpoints WHERE {condition}", values)
        return [Checkpoint(**{**row, "occasion": Occasion(row["occasion"])}) for row in rows]
