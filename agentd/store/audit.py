"""The audit log: lines of JSON, each holding the hash of the one before.

The chain shows an edit or a gap. It can't show that its own end was cut off, so the last number
and hash are also kept beside it, in `head`. Nor could it tell old files that retention removed
from old files that somebody deleted, so each removal is itself a record.
"""

import errno
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

from agentd.errors import Unavailable
from agentd.kernel.beneath import closing

SYSTEM = "(agentd)"  # The actor of the daemon's own actions. No person can have this name.
PRUNED = "audit.pruned"
HEAD_LOST = "audit.head_lost"

FILES = 16  # The log is split into about this many files. Retention deletes whole files.
HEAD_SIZE = 128

# ASCII, with control characters escaped: even `cat` can't be made to drive a terminal.
as_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


def as_time(moment: datetime) -> str:
    """In this form, times sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Mark:
    """A position in the chain. A copy kept elsewhere lets you verify every record up to it."""

    number: int = 0
    hash: str = "0" * 64

    @classmethod
    def parse(cls, text: str) -> Self:
        number, digest = text.strip().split(":")
        return cls(int(number), digest)

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"


@dataclass(frozen=True)
class ChainRecord:
    number: int
    time: str
    actor: str
    acting_as: str | None
    action: str
    details: dict[str, Any]
    previous: str
    hash: str = ""

    def sealed(self) -> tuple[bytes, Mark]:
        """The record's line and position. The hash covers the line with an empty `hash` field."""
        start, end = as_json(vars(self) | {"hash": ""}).removesuffix('"}'), '"}\n'
        digest = hashlib.sha256(f"{start}{end}".encode()).hexdigest()
        return f"{start}{digest}{end}".encode(), Mark(self.number, digest)


@dataclass(frozen=True)
class Verification:
    records: int
    head: Mark
    problems: list[str] = field(default_factory=list)


class AuditLog:
    def __init__(self, folder: Path, max_bytes: int, max_age: timedelta) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        self._head_file = folder / "head"
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._today = datetime.now(UTC).date()
        saved, found = self._saved_head(), self._found_head()
        # After a crash the log may be one record ahead of the head file. If it is behind, it was
        # truncated, and continuing from the head file leaves a gap that `verify` always finds.
        self.head = saved if saved and saved.number >= found.number else found
        self._file: Path | None = None
        self._file_size = 0
        if saved is None and found.number:
            with suppress(Unavailable):
                self.append(HEAD_LOST, SYSTEM)

    def append(
        self,
        action: str,
        actor: str,
        acting_as: str | None = None,
        details: Mapping[str, object] | None = None,
    ) -> int:
        """Record an action that is about to happen, or raise so that it doesn't. Returns bytes."""
        try:
            if self._needs_new_file():
                self._file = self._folder / f"{self.head.number + 1:012}.jsonl"
                self._today, self._file_size = datetime.now(UTC).date(), 0
                self._prune()
            return self._write(action, actor, acting_as, details or {})
        except OSError as error:
            raise Unavailable(
                "audit_unwritable",
                f"{_why_unwritable(error)}, so nothing was done",
                f"make room on the disk of {self._folder.parent}; stopping and revoking still work",
            ) from error

    def files(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 12 + ".jsonl"))

    def newest_first(self) -> Iterator[ChainRecord]:
        for path in reversed(self.files()):
            yield from filter(None, map(parse_record, reversed(_lines(path))))

    def verify(self, head: Mark, expected: Mark | None = None) -> Verification:
        """Check the chain as far as `head`. It only reads files, so it may run in a thread."""
        chain = _Chain([mark for mark in (head, expected) if mark and mark.number])
        for path in self.files():
            for position, line in enumerate(_lines(path), 1):
                # What follows the head was written since we began, and may be half there.
                if chain.last != head or not chain.records:
                    chain.add(parse_record(line), line, f"{path.name} line {position}")
        return Verification(chain.records, head, chain.close())

    def _write(
        self, action: str, actor: str, acting_as: str | None, details: Mapping[str, object]
    ) -> int:
        now = as_time(datetime.now(UTC))
        number = self.head.number + 1
        record = ChainRecord(number, now, actor, acting_as, action, dict(details), self.head.hash)
        line, head = record.sealed()
        assert self._file
        # Opened for each record, so that nothing is written to a file that has been deleted.
        with open(self._file, "ab", buffering=0, opener=_private) as log:
            size = log.tell()
            try:
                rest = line
                while rest:
                    rest = rest[log.write(rest) :]
                self._save_head(head)
            except OSError:
                log.truncate(size)
                raise
        self.head, self._file_size = head, size + len(line)
        return len(line)

    def _save_head(self, head: Mark) -> None:
        """Overwrite the head file at a fixed length, which needs no new block on a full disk."""
        with closing(_private(self._head_file, os.O_WRONLY | os.O_CREAT)) as file:
            os.write(file, f"{head!s:<{HEAD_SIZE - 1}}\n".encode())

    def _needs_new_file(self) -> bool:
        """Also daily, for retention by age, and at startup, since the last line may be torn."""
        is_full = self._file_size >= self._max_bytes // FILES
        return self._file is None or is_full or datetime.now(UTC).date() != self._today

    def _prune(self) -> None:
        kept = [(path, path.stat()) for path in self.files() if path != self._file]
        size = sum(status.st_size for _, status in kept) + self._max_bytes // FILES
        oldest = (datetime.now(UTC) - self._max_age).timestamp()
        expired = []
        while kept and (size > self._max_bytes or kept[0][1].st_mtime < oldest):
            path, status = kept.pop(0)
            size -= status.st_size
            expired.append(path)
        if expired:
            first_kept = int(kept[0][0].stem) if kept else self.head.number + 1
            removed = {"from": int(expired[0].stem), "to": first_kept - 1}
            self._write(PRUNED, SYSTEM, None, removed)
            for path in expired:
                path.unlink()

    def _saved_head(self) -> Mark | None:
        try:
            return Mark.parse(self._head_file.read_text())
        except (FileNotFoundError, ValueError):
            return None

    def _found_head(self) -> Mark:
        last = next(self.newest_first(), None)
        return Mark(last.number, last.hash) if last else Mark()


class _Chain:
    """Follows the records from the oldest on, and collects what is wrong with them."""

    def __init__(self, marks: list[Mark]) -> None:
        self.records = 0
        self.last = Mark()
        self._marks = marks
        self._first = 0
        self._pruned_to = 0
        self._problems: list[str] = []

    def add(self, record: ChainRecord | None, line: bytes, where: str) -> None:
        if record is None:
            self._problems.append(f"{where} is not a record")
            return
        number, due = record.number, self.last.number + 1
        if record.sealed()[0] != line:
            self._problems.append(f"record {number} was edited")
        elif record.action == PRUNED:
            self._pruned_to = max(self._pruned_to, record.details["to"])
        elif record.action == HEAD_LOST:
            self._problems.append(f"the head was lost before record {number}: the end may be too")
        if not self.records:
            self._first = number
        elif number > due:
            self._problems.append(_missing(due, number - 1))
        elif number < due or record.previous != self.last.hash:
            self._problems.append(f"record {number} does not follow from the one before it")
        self.records += 1
        self.last = Mark(number, record.hash)
        if any(mark.number == number and mark != self.last for mark in self._marks):
            self._problems.append(f"record {number} has another hash: the log was rewritten")

    def close(self) -> list[str]:
        if self._first > self._pruned_to + 1:
            self._problems.insert(0, _missing(self._pruned_to + 1, self._first - 1))
        end = max((mark.number for mark in self._marks), default=0)
        if self.last.number < end:
            self._problems.append(f"the end was cut off: {_missing(self.last.number + 1, end)}")
        for mark in self._marks:
            if mark.number < self._first:
                self._problems.append(f"record {mark.number} is no longer kept, so is unchecked")
        return self._problems


def _missing(first: int, last: int) -> str:
    if first == last:
        return f"record {first} is missing"
    return f"records {first} to {last} are missing"


def _lines(path: Path) -> list[bytes]:
    try:
        with path.open("rb") as file:
            return file.readlines()
    except FileNotFoundError:  # Retention took it while we were reading the others.
        return []


def parse_record(line: bytes | str) -> ChainRecord | None:
    try:
        record = ChainRecord(**json.loads(line))
    except (ValueError, TypeError):
        return None
    return record if isinstance(record.number, int) and isinstance(record.details, dict) else None


def _why_unwritable(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "the daemon's disk is full"
    return f"the audit log can't be written ({error.strerror})"


def _private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)
