"""The state database: one connection, brought up to date by numbered migrations."""

import sqlite3
from contextlib import closing
from importlib import resources
from pathlib import Path

from agentd.errors import Conflict, Unavailable

FILE_NAME = "agentd.db"


def migrations() -> dict[int, str]:
    """The scripts by number. One that has been released is never edited: add another."""
    files = resources.files(__package__).joinpath("migrations").iterdir()
    return {int(file.name[:4]): file.read_text() for file in files if file.name.endswith(".sql")}


def open_database(path: Path) -> sqlite3.Connection:
    """Write inside `with database:`, which commits or rolls back, and never await in there."""
    try:
        database = sqlite3.connect(path)
        try:
            _migrate(database, path)
        except BaseException:
            database.close()
            raise
    except sqlite3.DatabaseError as error:
        raise Unavailable(
            "bad_database",
            f"cannot open {path}: {error}",
            "free some disk space, or restore the file from a backup",
        ) from error
    database.row_factory = sqlite3.Row
    database.execute("PRAGMA foreign_keys = ON")
    return database


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    scripts = migrations()
    with closing(database.execute("PRAGMA user_version")) as cursor:
        (version,) = cursor.fetchone()
    if version > max(scripts):
        raise Conflict(
            "newer_state",
            f"{path} has schema {version}, from a newer agentd; this one knows {max(scripts)}",
            "install that version again, or restore a backup made with this one",
        )
    # NORMAL survives any crash of ours. A power cut may lose the last commits, and never the file.
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
    for number, script in sorted(scripts.items()):
        if number > version:
            database.executescript(f"BEGIN; {script}\nPRAGMA user_version = {number}; COMMIT")
