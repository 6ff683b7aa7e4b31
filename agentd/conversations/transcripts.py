"""The numbered events of each conversation or session, stored where no session can reach.

Readers read from the database at their own pace, so a slow one holds up nobody and misses nothing.
"""

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import anyio
import anyio.lowlevel

from agentd.protocol import wire
from agentd.protocol.transcript import AnyEvent

MAX_PAGE = 2**20
"""One read stops at the event that takes it past this many bytes."""
_DROP_AT_ONCE = 1000
_MAX_TITLE = 80


class StoredEvent(NamedTuple):
    number: int
    type: str
    json: str

    def decoded(self) -> AnyEvent:
        return wire.decode(AnyEvent, json.loads(self.json))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Head:
    last: int = 0
    size: int = 0
    received: int = 0
    updated_at: float = 0


class Transcripts:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._changed: dict[str, anyio.Event] = {}

    def append(
        self, transcript: str, uid: int, events: Sequence[AnyEvent], *, received: int | None = None
    ) -> list[AnyEvent]:
        """Number and store the events. It commits what the caller has changed along with them."""
        head, now = self.head(transcript), time.time()
        numbered = [
            replace(event, number=number, time=now)
            for number, event in enumerate(events, head.last + 1)
        ]
        rows = [(transcript, e.number, now, e.type, json.dumps(wire.encode(e))) for e in numbered]
        size = head.size + sum(len(row[-1]) for row in rows)
        received = head.received if received is None else received
        with self._database:
            self._database.executemany("INSERT INTO transcript_events VALUES (?, ?, ?, ?, ?)", rows)
            self._database.execute(
                "INSERT INTO transcripts VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id) DO UPDATE"
                " SET last = ?3, size = ?4, received = ?5, updated_at = ?6",
                (transcript, uid, head.last + len(rows), size, received, now),
            )
        self.wake(transcript)
        return numbered

    def head(self, transcript: str) -> Head:
        query = "SELECT last, size, received, updated_at FROM transcripts WHERE id = ?"
        return Head(*self._database.execute(query, (transcript,)).fetchone() or ())

    def uid_of(self, transcript: str) -> int | None:
        query = "SELECT uid FROM transcripts WHERE id = ?"
        return next((uid for (uid,) in self._database.execute(query, (transcript,))), None)

    def size_for(self, uid: int) -> int:
        query = "SELECT total(size) FROM transcripts WHERE uid = ?"
        return int(self._database.execute(query, (uid,)).fetchone()[0])

    def read(self, transcript: str, after: int, most: int) -> list[StoredEvent]:
        rows = self._database.execute(
            "SELECT number, type, event FROM transcript_events"
            " WHERE transcript = ? AND number > ? ORDER BY number LIMIT ?",
            (transcript, after, most),
        )
        page, size = [], 0
        for row in rows:
            page.append(StoredEvent(*row))
            if (size := size + len(page[-1].json)) > MAX_PAGE:
                break
        rows.close()
        return page

    def event(self, transcript: str, number: int) -> AnyEvent | None:
        found = self.read(transcript, number - 1, 1)
        return found[0].decoded() if found and found[0].number == number else None

    def latest_turn(self, transcript: str) -> int:
        """That of its latest message."""
        row = self._database.execute(
            "SELECT json_extract(event, '$.turn') FROM transcript_events INDEXED BY messages"
            " WHERE transcript = ? AND type = 'message' ORDER BY number DESC LIMIT 1",
            (transcript,),
        ).fetchone()
        return int(row[0]) if row else 0

    def title(self, transcript: str) -> str:
        """The start of the first message that it still has, on one line."""
        row = self._database.execute(
            "SELECT CAST(substr(json_extract(event, '$.text'), 1, 1000) AS BLOB)"
            " FROM transcript_events INDEXED BY messages"
            " WHERE transcript = ? AND type = 'message' ORDER BY number LIMIT 1",
            (transcript,),
        ).fetchone()
        words = " ".join(row[0].decode(errors="replace").split()) if row else ""
        return words if len(words) <= _MAX_TITLE else f"{words[: _MAX_TITLE - 1]}…"

    async def changed(self, transcript: str) -> None:
        """Wait for its next event, or for `wake`."""
        await self._changed.setdefault(transcript, anyio.Event()).wait()

    def wake(self, transcript: str) -> None:
        """Have its readers look again, at its events and at their right to read them."""
        if changed := self._changed.pop(transcript, None):
            changed.set()

    def all(self) -> list[str]:
        return [each for (each,) in self._database.execute("SELECT id FROM transcripts")]

    async def drop_before(self, transcript: str, moment: float) -> None:
        """Delete its oldest events, a page at a time. The others keep their numbers."""
        first = "SELECT time FROM transcript_events WHERE transcript = ? ORDER BY number LIMIT 1"
        while (row := self._database.execute(first, (transcript,)).fetchone()) and row[0] < moment:
            last = self.read(transcript, 0, _DROP_AT_ONCE)[-1].number
            with self._database:
                sizes = self._database.execute(
                    "DELETE FROM transcript_events WHERE transcript = ? AND number <= ?"
                    " AND time < ? RETURNING length(event)",
                    (transcript, last, moment),
                ).fetchall()
                statement = "UPDATE transcripts SET size = size - ? WHERE id = ?"
                self._database.execute(statement, (sum(size for (size,) in sizes), transcript))
            await anyio.lowlevel.checkpoint()

    async def remove(self, transcript: str) -> None:
        self.wake(transcript)
        await self.drop_before(transcript, float("inf"))
        with self._database:
            self._database.execute("DELETE FROM transcripts WHERE id = ?", (transcript,))
