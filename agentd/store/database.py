"""The state database: one connection, brought up to date by numbered migrations."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib import resources
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

from agentd.errors import Conflict, Unavailable

FILE_NAME = "agentd.db"

# Twice the size at which SQLite checkpoints its write-ahead log and restarts it.
_LOG_RESERVE = 8 * 2**20

Effect = Callable[[], object]


class Database(sqlite3.Connection):
    """Write inside `with database:`, and never await in there.

    The outermost block commits or rolls back. One inside it is a savepoint: if it raises, only its
    own writes are undone.
    """

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self._effects: list[list[Effect]] = []
        """For each open block, what is to follow the commit."""

    def __enter__(self) -> Self:
        if self._effects:
            self._require_transaction()
            self.execute("SAVEPOINT block")
        elif not self.in_transaction:
            self.execute("BEGIN IMMEDIATE")
        self._effects.append([])
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> Literal[False]:
        effects = self._effects.pop()
        if error is None:
            self._require_transaction()
        if not self._effects:
            super().__exit__(kind, error, traceback)
        elif self.in_transaction:
            if error is not None:
                self.execute("ROLLBACK TO block")
            self.execute("RELEASE block")
        for effect in effects if error is None else ():
            self.on_commit(effect)
        return False

    def on_commit(self, effect: Effect) -> None:
        """Call `effect` once what has been written is committed: now, outside of any block."""
        if self._effects:
            self._effects[-1].append(effect)
        else:
            effect()

    def _require_transaction(self) -> None:
        """After some errors, such as a full disk, SQLite rolls back every block by itself."""
        if not self.in_transaction:
            raise sqlite3.OperationalError("an earlier error has rolled the transaction back")


def migrations() -> dict[int, str]:
    """The scripts by number. One that has been released is never edited: add another."""
    files = resources.files(__package__).joinpath("migrations").iterdir()
    return {int(file.name[:4]): file.read_text() for file in files if file.name.endswith(".sql")}


def refuse_newer(path: Path) -> None:
    """Raise if a later agentd wrote this database, and leave it as it is."""
    if not path.exists():
        return
    # Opening for writing would checkpoint a log left by a crash. Read-only would leave a new log.
    mode = "ro" if _log_of(path).exists() else "rw"
    with _opening(path), closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)) as peek:
        version = _version(peek)
    if version > (known := max(migrations())):
        raise Conflict(
            "newer_state",
            f"{path} has schema {version}, from a newer agentd; this one knows {known}",
            "install that version again, or `agentd --restore` a backup made with this one",
        )


def open_database(path: Path) -> Database:
    refuse_newer(path)
    with _opening(path):
        database = Database(path)
        try:
            path.chmod(0o600)  # which SQLite's files beside it take over
            _migrate(database)
        except BaseException:
            database.close()
            raise
    _reserve_log(path)
    database.row_factory = sqlite3.Row
    database.execute("PRAGMA foreign_keys = ON")
    return database


def _migrate(database: sqlite3.Connection) -> None:
    # NORMAL survives any crash of ours. A power cut may lose the last commits, and never the file.
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
    version = _version(database)
    for number, script in sorted(migrations().items()):
        if number > version:
            database.executescript(f"BEGIN; {script}\nPRAGMA user_version = {number}; COMMIT")


def _reserve_log(path: Path) -> None:
    """Allocate the write-ahead log now, so that access can still be revoked on a full disk.

    SQLite ignores zeros at the log's end. It holds no lock on the log that our close could drop.
    """
    with suppress(OSError), _log_of(path).open("r+b") as log:
        os.posix_fallocate(log.fileno(), 0, _LOG_RESERVE)


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchall()[0][0])


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        remedy = "free some disk space, or bring back a backup with `agentd --restore FILE`"
        raise Unavailable("bad_database", f"cannot open {path}: {error}", remedy) from error
