"""Which snapshot is whose checkpoint, and when it was taken."""

import sqlite3
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace

from agentd.protocol.history import CheckpointInfo, Occasion

MAX_TURNS = 200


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
    outcome: str | None = None

    def info(self) -> CheckpointInfo:
        return CheckpointInfo(self.number, self.occasion, self.taken_at, self.files)


class CheckpointIndex:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, checkpoint: Checkpoint) -> Checkpoint:
        """Gives it the session's next number."""
        earlier = self.of_session(checkpoint.session)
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
        return self._select("session = ? ORDER BY number", session)

    def of_store(self, project: int, person: int) -> list[Checkpoint]:
        return self._select("project = ? AND person = ? ORDER BY taken_at", project, person)

    def undos(self, project: int, since: float, until: float) -> list[Checkpoint]:
        condition = "project = ? AND occasion = 'undo' AND taken_at BETWEEN ? AND ?"
        return self._select(condition, project, since, until)

    def _select(self, condition: str, *values: object) -> list[Checkpoint]:
        rows = self._database.execute(f"SELECT * FROM checkpoints WHERE {condition}", values)
        return [Checkpoint(**{**row, "occasion": Occasion(row["occasion"])}) for row in rows]
