"""The state database: one connection, brought up to date by numbered migrations."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib import resources
from pathlib import Path

from agentd.errors import Conflict, Unavailable

FILE_NAME = "agentd.db"

# Twice the size at which SQLite checkpoints its write-ahead log and restarts it.
_LOG_RESERVE = 8 * 2**20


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


def open_database(path: Path) -> sqlite3.Connection:
    """Write inside `with database:`, which commits or rolls back, and never await in there."""
    refuse_newer(path)
    with _opening(path):
        database = sqlite3.connect(path)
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
