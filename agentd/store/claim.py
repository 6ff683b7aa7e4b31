"""Locks a folder, so that only one daemon uses it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentd.errors import Conflict, Forbidden
from agentd.kernel.beneath import closing

# What agentctl, systemd or our other claim may have put into a new folder before us.
_EXPECTED_IN_NEW_FOLDER = ("agentd-*.lock", "daemon.log", "control.sock", "tokens")
_OURS = b"This folder was empty when agentd first took it.\n"
_LOCK_TIMEOUT = 2.0


@contextmanager
def claim(folder: Path, mode: int, lock_name: str) -> Iterator[None]:
    """Make the folder if need be, and hold its lock. The kernel releases it when we exit."""
    folder.mkdir(mode, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.geteuid():
        raise _foreign(f"{folder} belongs to uid {folder.stat().st_uid}, not to the daemon's user")
    # /tmp or a home may have been named by mistake: its mode is not ours to change.
    is_new = all(any(map(entry.match, _EXPECTED_IN_NEW_FOLDER)) for entry in folder.iterdir())
    if is_new or _was_new(folder / lock_name):
        folder.chmod(mode)
    elif folder.stat().st_mode & 0o022:
        raise _foreign(f"{folder} has other things in it, and other users can write it")
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    with closing(os.open(folder / lock_name, flags, 0o600)) as lock:
        if not _acquire(lock):
            raise Conflict(
                "already_running",
                f"another agentd is already using {folder}",
                "stop it with `agentctl shutdown`, or set AGENTD_STATE_DIR and AGENTD_RUNTIME_DIR",
            )
        if is_new:
            os.write(lock, _OURS)
        yield


def _acquire(lock: int) -> bool:
    """A child that a killed daemon has just forked shares its lock, until that child's `exec`."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
        time.sleep(0.02)


def _was_new(lock: Path) -> bool:
    try:
        info = lock.lstat()
    except FileNotFoundError:
        return False
    return (info.st_uid, info.st_size, info.st_nlink) == (os.geteuid(), len(_OURS), 1)


def _foreign(cause: str) -> Forbidden:
    remedy = "name a folder that does not exist yet, and the daemon will make it"
    return Forbidden("foreign_folder", cause, remedy)
