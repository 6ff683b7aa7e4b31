"""The daemon's latest events, numbered, for clients that resume a stream.

They have a database of their own. So storing one never commits another change that is under way,
nor uses the room that the state database keeps for a full disk, and a restore turns no id back.
"""

import os
import sqlite3
import time
from collections import deque
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import structlog

from agentd.kernel import processes
from agentd.kernel.folders import converge

FOLDER = "events"
MAX_SIZE = 32 * 2**20
"""Of the events that are kept, in bytes."""
MAX_UNSAVED = 4096
MAX_PAGE = 64 * 1024

_PRUNE_EVERY = MAX_SIZE // 256
_RETRY_INTERVAL = 1.0
_LOST_IN_POWER_CUT = 10**6
"""More ids than can have been given out since the last write that reached the disk."""
_CLOSED = "closed"
_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS events (
        id INTEGER PRIMARY KEY,
        uid INTEGER,
        json TEXT NOT NULL,
        total INTEGER NOT NULL  -- the size of this event and of all before it
    );
"""

log = structlog.get_logger()


class LoggedEvent(NamedTuple):
    id: int
    uid: int | None
    """Of the person whom it is for. Unlike a name, a uid is never given to another."""
    json: str


class EventLog:
    """Ids count up by one and are never used twice, so a jump between two means lost events.

    No method fails on a full disk. Events then wait in memory, and only the last id is written,
    over the one before.
    """

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / FOLDER
        self._database: sqlite3.Connection | None = None
        self._mark: int | None = None
        self._boot = processes.boot_id()
        self._unsaved: deque[LoggedEvent] = deque(maxlen=MAX_UNSAVED)
        self._total = self._pruned_at = 0
        self._retry_at = 0.0
        self.last = 0
        with suppress(OSError, ValueError):
            converge(self._folder, 0o700)
            self._mark = os.open(self._folder / "last", os.O_RDWR | os.O_CREAT, 0o600)
            last, boot = os.read(self._mark, 100).decode().split()
            self.last = int(last) + (0 if boot in (self._boot, _CLOSED) else _LOST_IN_POWER_CUT)
        self._save()
        self._write_mark(self._boot, sync=True)

    def append(self, uid: int | None, json: str) -> None:
        """Its id is one more than `last` was."""
        self.last += 1
        self._write_mark(self._boot)
        self._unsaved.append(LoggedEvent(self.last, uid, json))
        if time.monotonic() >= self._retry_at:
            self._save()

    def read(self, after: int) -> list[LoggedEvent]:
        """The next few that are kept."""
        query = "SELECT id, uid, json FROM events WHERE id > ? ORDER BY id"
        saved = self._database.execute(query, (after,)) if self._database else ()
        page, size = [], 0
        for row in chain(saved, (event for event in self._unsaved if event.id > after)):
            page.append(LoggedEvent(*row))
            if (size := size + len(page[-1].json)) > MAX_PAGE:
                break
        return page

    def clear(self) -> None:
        """Forget them all, and skip an id: even a client that had the latest sees a gap."""
        self._discard()
        self._unsaved.clear()
        self.last += 1

    def close(self) -> None:
        self._save()
        if self._database:
            self._database.close()
        self._write_mark(_CLOSED)
        if self._mark is not None:
            os.close(self._mark)
        self._database, self._mark, self._retry_at = None, None, float("inf")

    def _save(self) -> None:
        try:
            self._database = self._database or self._open()
            self._insert(self._database)
        except (OSError, sqlite3.DatabaseError) as error:
            if not self._retry_at:
                log.warning("events are kept only in memory for now", cause=str(error))
            self._retry_at = time.monotonic() + _RETRY_INTERVAL
            if type(error) is sqlite3.DatabaseError:  # it is damaged
                self._discard()
        else:
            self._unsaved.clear()
            self._retry_at = 0

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(converge(self._folder, 0o700) / "events.db")
        try:
            database.executescript(_SCHEMA)
            query = "SELECT id, total FROM events ORDER BY id DESC LIMIT 1"
            last, self._total = database.execute(query).fetchone() or (0, 0)
        except BaseException:
            database.close()
            raise
        self.last, self._pruned_at = max(self.last, last), self._total - _PRUNE_EVERY
        return database

    def _insert(self, database: sqlite3.Connection) -> None:
        total = self._total
        with database:
            for event in self._unsaved:
                total += len(event.json)
                database.execute("REPLACE INTO events VALUES (?, ?, ?, ?)", (*event, total))
            if total - self._pruned_at >= _PRUNE_EVERY:
                oldest = "SELECT id FROM events WHERE total > ? ORDER BY id LIMIT 1"
                database.execute(f"DELETE FROM events WHERE id < ({oldest})", (total - MAX_SIZE,))
                self._pruned_at = total
        self._total = total

    def _discard(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
        for file in self._folder.glob("events.db*"):
            with suppress(OSError):
                file.unlink()

    def _write_mark(self, boot: str, *, sync: bool = False) -> None:
        if self._mark is not None:
            with suppress(OSError):
                os.pwrite(self._mark, f"{self.last:20} {boot:40}".encode(), 0)
                if sync:
                    os.fdatasync(self._mark)
