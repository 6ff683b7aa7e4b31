"""The write-ahead journal: who holds what, and what of ours may be in a project's folder.

An entry is written before the folder is touched and dropped after our last trace has gone. So it
may claim too much, never too little, and whoever acts on it checks the folder first.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from agentd.errors import Conflict
from agentd.kernel.beneath import draft_name

FORMAT = 1


class LeaseKind(StrEnum):
    BLOCK = "block"
    CONFIG = "config"
    SKILL = "skill"
    FOLDER = "folder"


@dataclass(frozen=True)
class JournalEntry:
    """Something of ours at `path`: a folder, or else blocks in a file."""

    project: str
    path: str
    is_folder: bool
    # The name, beside `path`, under which its replacement is prepared.
    draft: str = field(default_factory=draft_name)
    # Digests of the contents that a finished draft may be thrown away with.
    disposable: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()
    created: bool = False
    identity: str | None = None


@dataclass(frozen=True)
class Hold:
    """One session's claim on one path. The claims that were made together share a token."""

    token: str
    session: str
    project: str
    path: str
    kind: LeaseKind


class Journal:
    """Each change is one commit."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def write(self, entry: JournalEntry) -> None:
        record = asdict(entry)
        key = [record.pop(column) for column in ("project", "path", "is_folder")]
        self._change(
            "INSERT OR REPLACE INTO lease_journal VALUES (?, ?, ?, ?, ?)",
            *key,
            FORMAT,
            json.dumps(record),
            # A power cut may cost us an empty folder, but never the knowledge of a person's file.
            durably=not entry.is_folder,
        )

    def drop(self, entry: JournalEntry) -> None:
        self._change(
            "DELETE FROM lease_journal WHERE project = ? AND path = ? AND is_folder = ?",
            entry.project,
            entry.path,
            entry.is_folder,
        )

    def find(self, project: str, path: str, *, is_folder: bool) -> JournalEntry | None:
        found = self._read("project = ? AND path = ? AND is_folder = ?", project, path, is_folder)
        return found[0] if found else None

    def entries(self, project: str) -> list[JournalEntry]:
        """What is inside a folder comes before the folder."""
        return self._read("project = ? ORDER BY path DESC", project)

    def projects(self) -> list[str]:
        query = "SELECT project FROM lease_journal UNION SELECT project FROM lease_holds"
        return [project for (project,) in self._connection.execute(query)]

    def projects_of(self, session: str) -> list[str]:
        query = "SELECT DISTINCT project FROM lease_holds WHERE session = ?"
        return [project for (project,) in self._connection.execute(query, (session,))]

    def hold(self, hold: Hold) -> None:
        self._change(
            "INSERT OR IGNORE INTO lease_holds VALUES (?, ?, ?, ?, ?)",
            hold.token,
            hold.session,
            hold.project,
            hold.path,
            hold.kind.value,
        )

    def let_go(self, token: str) -> None:
        self._change("DELETE FROM lease_holds WHERE token = ?", token)

    def forget(self, project: str) -> None:
        """For a folder that is gone for good."""
        self._change("DELETE FROM lease_journal WHERE project = ?", project)
        self._change("DELETE FROM lease_holds WHERE project = ?", project)

    def holds(self, project: str) -> list[Hold]:
        query = (
            "SELECT token, session, path, kind FROM lease_holds WHERE project = ? ORDER BY rowid"
        )
        return [
            Hold(token, session, project, path, LeaseKind(kind))
            for token, session, path, kind in self._connection.execute(query, (project,))
        ]

    def _change(self, statement: str, *values: str | int, durably: bool = False) -> None:
        with self._synchronous() if durably else nullcontext(), self._connection:
            self._connection.execute(statement, values)

    @contextmanager
    def _synchronous(self) -> Iterator[None]:
        (usual,) = self._connection.execute("PRAGMA synchronous").fetchone()
        self._connection.execute("PRAGMA synchronous = FULL")
        try:
            yield
        finally:
            self._connection.execute(f"PRAGMA synchronous = {usual}")

    def _read(self, condition: str, *values: str | int) -> list[JournalEntry]:
        query = (
            f"SELECT project, path, is_folder, format, record FROM lease_journal WHERE {condition}"
        )
        return [_decode(*row) for row in self._connection.execute(query, values)]


def _decode(project: str, path: str, is_folder: int, version: int, text: str) -> JournalEntry:
    if version > FORMAT:
        raise Conflict(
            "journal_too_new",
            f"the lease on {path} in {project} was journalled by a newer agentd (format {version})",
            "run that version until the project's sessions have ended",
        )
    record = json.loads(text)
    for name in ("disposable", "blocks"):
        record[name] = tuple(record[name])
    return JournalEntry(project, path, bool(is_folder), **record)
