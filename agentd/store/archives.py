"""Backing up and restoring the state folder.

An archive is a gzipped tar of the state folder, with a snapshot in place of the live database.
GNU tar does the walking: it works relative to descriptors, follows no link that a session swaps
in, and keeps owners, hard links and holes.

A restore is staged beside the state, checked there, and only then swapped in by renames, which
the next start finishes if a crash interrupts them.
"""

import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import BinaryIO

import anyio

from agentd.errors import AgentdError, Conflict, Invalid, Unavailable
from agentd.kernel.folders import converge, remove_tree
from agentd.protocol.text import one_line
from agentd.store import database, events

_PEOPLES_FILES = ("homes", "archive", "checkpoints", "held", "jobs")
_REINSTALLABLE = "agents"
_WORK = "restore-work"
_STAGED = "restore-staged"
REPLACED = "replaced"
_DATABASE_FILES = tuple(database.FILE_NAME + suffix for suffix in ("-wal", "-shm", ""))
_TRANSIENT = (
    *("*.lock", "*.log", "*.log.1", "private", "sockets", "spare-homes"),
    *("restore-*", "backup-*", REPLACED, events.FOLDER),
)
_FILES_CHANGED = 1  # tar's status, and to be expected of a home that is in use
_TAR_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}
# tar can pack a path beyond PATH_MAX but not unpack it, so one in a home would spoil the backup.
_TOO_LONG = "?" * 4000 + "*"
# The layers of a live read-only session's home, which hold whiteouts and end with it.
_LIVE = "--exclude=homes/*/read-only/[!s]*"


async def write(state_dir: Path, into: BinaryIO, runtime_dir: Path, *, homes: bool) -> list[str]:
    """Returns tar's remarks on files that changed while it read them."""
    leave_out = (_REINSTALLABLE, *_DATABASE_FILES, *(() if homes else _PEOPLES_FILES))
    names = [
        entry.name
        for entry in sorted(state_dir.iterdir())
        if not (entry.name in leave_out or entry == runtime_dir or _is_transient(entry))
    ]
    async with _scratch_folder(state_dir / "backup-work") as work:
        await anyio.to_thread.run_sync(_snapshot, state_dir / database.FILE_NAME, work, homes)
        options = ("--create", "--sparse", "--warning=no-file-ignored")
        exclusions = ("--anchored", f"--exclude={_TOO_LONG}", "--no-wildcards-match-slash", _LIVE)
        members = ("-C", str(work), database.FILE_NAME, "-C", str(state_dir), "--", *names)
        status, remarks = await _tar(*options, *exclusions, *members, stdout=into)
    if status not in (0, _FILES_CHANGED):
        cause = f"the backup could not be written: {'; '.join(remarks[:3])}"
        raise Unavailable("backup_failed", cause, "free some space, or name another place")
    return remarks


async def stage(state_dir: Path, archive: BinaryIO) -> None:
    """Unpack and check an archive, for `swap_in`. The state itself is not touched."""
    async with _scratch_folder(state_dir / _WORK) as work:
        status, remarks = await _tar("--extract", "-p", "-C", str(work), stdin=archive)
        if status != 0:
            raise _unusable(f"it cannot be unpacked: {'; '.join(remarks[:3])}")
        unpacked = work / database.FILE_NAME
        if unpacked.is_symlink() or not unpacked.is_file() or not unpacked.stat().st_size:
            raise _unusable(f"it has no {database.FILE_NAME}, so it is no backup of agentd's")
        await anyio.to_thread.run_sync(_check, unpacked)
        await anyio.to_thread.run_sync(os.sync)
        work.rename(state_dir / _STAGED)


def is_staged(state_dir: Path) -> bool:
    return (state_dir / _STAGED).exists()


def swap_in(state_dir: Path) -> Path:
    """Put what was staged in place. Returns the folder that now has what it replaced."""
    staged = state_dir / _STAGED
    replaced = converge(state_dir / REPLACED, 0o700)
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=replaced))
    if (staged / database.FILE_NAME).exists():
        # They tell of the replaced state, in which a uid may have been another person's.
        with closing(events.EventLog(state_dir)) as event_log:
            event_log.clear()
        _carry_uids_over(state_dir / database.FILE_NAME, staged / database.FILE_NAME)
        # SQLite must never apply the old write-ahead log to the new database.
        for name in _DATABASE_FILES:
            if (state_dir / name).exists():
                (state_dir / name).rename(aside / name)
    for entry in sorted(staged.iterdir()):
        if _is_transient(entry):
            entry.rename(aside / f"unused-{entry.name}")
            continue
        if os.path.lexists(state_dir / entry.name):
            (state_dir / entry.name).rename(aside / entry.name)
        entry.rename(state_dir / entry.name)
    staged.rmdir()
    return aside


def _snapshot(live: Path, folder: Path, homes: bool) -> None:
    with (
        closing(sqlite3.connect(live)) as source,
        closing(sqlite3.connect(folder / live.name)) as copy,
    ):
        source.backup(copy)
        # Mark live sessions as ended, so that a daemon restored from this does not adopt them.
        with copy:
            copy.execute(
                "UPDATE sessions SET record = json_set(record, '$.born', '',"
                " '$.cgroups', json('[]'), '$.ended_by', 'restore') WHERE ended_at IS NULL"
            )
            if not homes:
                copy.execute("DELETE FROM checkpoints")


def _check(path: Path) -> None:
    try:
        with closing(database.open_database(path)) as restored:
            (verdict,) = restored.execute("PRAGMA integrity_check(1)").fetchone()
    except Conflict:
        cause = "the backup was made by a newer agentd"
        raise Conflict("newer_state", cause, "install that version, and restore it then") from None
    except (AgentdError, sqlite3.DatabaseError) as error:
        verdict = str(error.__cause__ or error)
    if verdict != "ok":
        raise _unusable(f"its database is damaged: {verdict}")


def _carry_uids_over(current: Path, restored: Path) -> None:
    """People added after the backup disappear with the restore. Keep their uids from reuse."""
    try:
        with closing(sqlite3.connect(f"{current.as_uri()}?mode=ro", uri=True)) as old:
            people = old.execute("SELECT uid, gid, name FROM people").fetchall()
    except sqlite3.DatabaseError:  # which may be the very reason for the restore
        return
    with closing(sqlite3.connect(restored)) as new, new:
        new.executemany(
            "INSERT OR IGNORE INTO people (uid, gid, name, admin, git_name, git_email, removed_at)"
            " VALUES (?, ?, ?, 0, '', '', ?)",
            [(*person, time.time()) for person in people],
        )


async def _tar(
    *arguments: str, stdin: BinaryIO | None = None, stdout: BinaryIO | None = None
) -> tuple[int, list[str]]:
    result = await anyio.run_process(
        ["tar", "--file=-", "--gzip", "--numeric-owner", *arguments],
        stdin=stdin or subprocess.DEVNULL,
        stdout=stdout or subprocess.DEVNULL,
        env=_TAR_ENVIRONMENT,
        check=False,
    )
    lines = result.stderr.decode(errors="replace").splitlines()
    return result.returncode, [one_line(line) for line in lines if line]


@asynccontextmanager
async def _scratch_folder(path: Path) -> AsyncIterator[Path]:
    """A scratch folder. It is removed in a thread, because it may hold every home."""
    await anyio.to_thread.run_sync(remove_tree, path)  # a crash may have left it
    try:
        yield converge(path, 0o700)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(remove_tree, path)


def _is_transient(entry: Path) -> bool:
    return any(map(entry.match, _TRANSIENT))


def _unusable(fault: str) -> Invalid:
    remedy = "name a whole file from `agentctl backup`, with room to unpack it; nothing was changed"
    return Invalid("bad_backup", f"the backup cannot be restored: {fault}", remedy)
