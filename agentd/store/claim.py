"""One daemon to a folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentd.errors import Conflict, Forbidden
from agentd.kernel.beneath import closing


@contextmanager
def claim(folder: Path, mode: int, lock_name: str) -> Iterator[None]:
    """Make the folder if need be, and hold its lock. The kernel lets go when we die."""
    folder.mkdir(mode, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.geteuid():
        raise Forbidden(
            "foreign_folder",
            f"{folder} belongs to uid {folder.stat().st_uid}, not to the daemon's user",
            "name a folder that does not exist yet, and the daemon will make it",
        )
    # A folder such as /tmp or a home was named by mistake: its mode is not ours to change.
    names = {entry.name for entry in folder.iterdir()}
    if not names or any(name.endswith(".lock") and name.startswith("agentd") for name in names):
        folder.chmod(mode)
    elif folder.stat().st_mode & 0o022:
        raise Forbidden(
            "foreign_folder",
            f"{folder} has other things in it, and other users can write it",
            "name a folder that does not exist yet, and the daemon will make it",
        )
    with closing(
        os.open(folder / lock_name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    ) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                "already_running",
                f"another agentd is already using {folder}",
                "stop it with `agentctl shutdown`, or set AGENTD_STATE_DIR and AGENTD_RUNTIME_DIR",
            ) from None
        yield
