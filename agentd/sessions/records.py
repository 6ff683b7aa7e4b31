"""What is remembered of each session: a row in the database, and a folder beside it."""

import json
import os
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, TypeVar

from agentd.confine.requests import LAUNCHED, STATUS_SIZE
from agentd.kernel import processes
from agentd.kernel.folders import converge, remove_tree
from agentd.protocol import wire
from agentd.protocol.sessions import StartSession

T = TypeVar("T")


class Purpose(StrEnum):
    RUN = "run"
    EXEC = "exec"
    ASK = "ask"
    CHAT = "chat"
    """A conversation's, whose agent speaks the Agent Client Protocol on its pipes."""
    INTERNAL = "errand"
    """The daemon's own use of a person's or project's code. Not listed, counted or remembered."""


@dataclass
class Record:
    """Stored as JSON, so a field that is added later needs a default."""

    id: str
    name: str
    purpose: Purpose
    person: str
    uid: int
    gid: int
    actor: str
    project: str
    project_id: int | None
    request: StartSession
    read_only: bool
    cwd: str
    pid: int
    born: str
    started_at: float
    cgroups: list[str]
    namespaces: bool = True
    hostname: str = ""
    may_set_gid: bool = False
    one_shot: bool = False
    """It is for one command only, and starts faster for having no spawner."""
    deadline: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    ended_by: str | None = None
    resumable: bool = False
    """It has left a conversation that `resume` can go on with."""
    limits_hit: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    """Guarded paths to which its person holds changes."""
    asked: StartSession | None = None
    """The request before the project's defaults were added to it, if any were."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What features need again later. Use a `Note` to read or write one."""
    housekeeping: bool = False
    """It is internal, and runs only agentd's own commands."""
    stopped_by: str | None = None
    """Who asked for its end, if not its own person."""
    owner_reads_since: float | None = None
    """The project's value at its start, if its person was told that the owner could read it."""
    token: str | None = None
    """The id of the token that started it, or its conversation."""
    token_projects: tuple[int, ...] | None = None
    """The ids that this token was limited to, if it was."""

    @property
    def channel(self) -> bool:
        """As `audience` has noted it."""
        return self.notes.get("turn") == "channel"

    @property
    def why_ended(self) -> str | None:
        asked = f", at the request of {self.stopped_by}" if self.stopped_by else ""
        return self.ended_by and self.ended_by + asked


@dataclass(frozen=True)
class Note(Generic[T]):
    """A typed key of `Record.notes`. Records outlive an upgrade, so keep each key and its JSON."""

    key: str
    kind: type[T]

    def get(self, record: Record) -> T | None:
        stored = record.notes.get(self.key)
        return None if stored is None else wire.decode(self.kind, stored)

    def set(self, record: Record, value: T) -> None:
        record.notes[self.key] = wire.encode(value)

    def clear(self, record: Record) -> None:
        record.notes.pop(self.key, None)


@dataclass(frozen=True)
class Exit:
    exit_code: int
    at: float


class Records:
    def __init__(self, database: sqlite3.Connection, state_dir: Path) -> None:
        self._database = database
        self._folders = converge(state_dir / "sessions", 0o700)

    def save(self, record: Record) -> None:
        with self._database:
            self.stage(record)

    def stage(self, record: Record) -> None:
        """Like `save`, as a part of the transaction that the caller commits next."""
        keys = record.id, record.name, record.uid, record.started_at, record.ended_at
        self._database.execute(
            "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET ended_at = excluded.ended_at, record = excluded.record",
            (*keys, json.dumps(wire.encode(record))),
        )

    def forget(self, session_id: str) -> None:
        remove_tree(self.folder(session_id))
        with self._database:
            self._database.execute("DELETE FROM sessions WHERE id = ?", (session_id,))

    def forget_ended_before(self, moment: float, spared: Collection[int]) -> None:
        """Not those of the `spared` uids, nor a conversation's latest, which its next one needs."""
        query = """SELECT id FROM sessions WHERE ended_at < ?
            AND uid IN (SELECT uid FROM people EXCEPT SELECT value FROM json_each(?))
            AND id NOT IN (SELECT session FROM conversations)"""
        values = moment, json.dumps([*spared])
        for (session_id,) in self._database.execute(query, values).fetchall():
            self.forget(session_id)

    def unfinished(self) -> list[Record]:
        return self._select("ended_at IS NULL ORDER BY started_at")

    def ended(self, uid: int | None, most: int) -> list[Record]:
        """The latest to have ended, of one person or of all."""
        condition = "ended_at IS NOT NULL AND uid = coalesce(?, uid) ORDER BY ended_at DESC LIMIT ?"
        return self._select(condition, uid, most)

    def ended_in(self, project: int, uid: int | None, most: int) -> list[Record]:
        """The same, in one project."""
        condition = "json_extract(record, '$.project_id') = ? AND ended_at IS NOT NULL"
        condition += " AND uid = coalesce(?, uid) ORDER BY ended_at DESC LIMIT ?"
        return self._select(condition, project, uid, most)

    def get(self, session_id: str) -> Record | None:
        return next(iter(self._select("id = ?", session_id)), None)

    def called(self, id_or_name: str) -> list[Record]:
        """For each person, the latest session that answers to this."""
        latest = "rowid IN (SELECT max(rowid) FROM sessions WHERE id = ? OR name = ? GROUP BY uid)"
        return self._select(latest, id_or_name, id_or_name)

    def noted(self, uid: int, note: Note[str], value: str) -> str | None:
        """The id of that person's latest session with this note. It reads all their records."""
        query = "SELECT id FROM sessions WHERE uid = ? AND json_extract(record, ?) = ?"
        values = uid, f"$.notes.{note.key}", value
        row = self._database.execute(f"{query} ORDER BY rowid DESC", values).fetchone()
        return row and str(row[0])

    def namesakes(self, record: Record) -> list[Record]:
        """For each project, the latest session of that person's with that name."""
        project = "json_extract(record, '$.project_id')"
        latest = f"SELECT max(rowid) FROM sessions WHERE name = ? AND uid = ? GROUP BY {project}"
        return self._select(f"rowid IN ({latest})", record.name, record.uid)

    def _select(self, condition: str, *values: object) -> list[Record]:
        rows = self._database.execute(f"SELECT record FROM sessions WHERE {condition}", values)
        return [wire.decode(Record, json.loads(text)) for (text,) in rows]

    def folder(self, session_id: str) -> Path:
        return self._folders / session_id

    def open_status(self, session_id: str) -> int:
        """The file for init's last word, with its room taken now, while the disk still has some."""
        path = converge(self.folder(session_id), 0o700) / "status"
        path.write_bytes(b" " * (STATUS_SIZE + len(LAUNCHED)))
        return os.open(path, os.O_WRONLY)

    def exit_of(self, session_id: str) -> Exit | None:
        """What init recorded, unless it was killed before it could."""
        try:
            return Exit(**json.loads(self._status(session_id)[:STATUS_SIZE]))
        except (OSError, ValueError):
            return None

    def may_have_run(self, record: Record) -> bool:
        """False for an ended session whose start a crash cut short. A reboot may lose the mark."""
        is_marked = self._status(record.id).endswith(LAUNCHED)
        return is_marked or not record.born.startswith(processes.boot_id())

    def _status(self, session_id: str) -> bytes:
        path = self.folder(session_id) / "status"
        return path.read_bytes() if path.exists() else b""

    def save_output(self, session_id: str, text: str) -> None:
        (self.folder(session_id) / "output").write_text(text, encoding="utf-8")

    def output(self, session_id: str) -> str:
        path = self.folder(session_id) / "output"
        return path.read_text(encoding="utf-8") if path.exists() else ""
