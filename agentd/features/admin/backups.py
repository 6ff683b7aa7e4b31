"""Making and restoring backups while the daemon serves."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import anyio

from agentd.errors import Conflict, Forbidden, Invalid
from agentd.kernel.beneath import FOLDER, closing, path_of
from agentd.people.callers import Caller
from agentd.projects.folders import within
from agentd.protocol.service import BackupInfo, MakeBackup, Restore
from agentd.sessions.events import Events
from agentd.sessions.registry import Sessions
from agentd.settings import Config
from agentd.store import archives

_MAX_REMARKS = 20


class Backups:
    def __init__(self, config: Config, sessions: Sessions, events: Events) -> None:
        self._state_dir = config.settings.state_dir
        self._runtime_dir = config.settings.runtime_dir
        self._sessions = sessions
        self._events = events
        self._lock = anyio.Lock()

    async def make(self, caller: Caller, request: MakeBackup) -> BackupInfo:
        _require_owner(caller, "make a backup")
        async with self._lock:
            with self._atomic_file(_absolute(request.path), replace=request.replace) as file:
                remarks = await archives.write(
                    self._state_dir, file, self._runtime_dir, homes=request.homes
                )
                await anyio.to_thread.run_sync(os.fsync, file.fileno())
                size = os.fstat(file.fileno()).st_size
        self._events.publish("daemon.backed_up", path=request.path, actor=caller.actor)
        return BackupInfo(request.path, size, request.homes, tuple(remarks[:_MAX_REMARKS]))

    async def stage(self, caller: Caller, request: Restore) -> None:
        """Unpack and check the backup. The daemon swaps it in after it has stopped serving."""
        _require_owner(caller, "restore a backup")
        async with self._lock:
            if archives.is_staged(self._state_dir):
                raise Conflict("restoring", "a restore is already under way", "wait for its end")
            if (live := len(self._sessions.listed())) and not request.stop_sessions:
                cause = f"a restore ends every session, and {live} are live"
                raise Conflict("sessions_live", cause, "stop them, or add --stop-sessions")
            with open_backup(_absolute(request.path)) as archive:
                await archives.stage(self._state_dir, archive)
        self._events.publish("daemon.restoring", path=request.path, actor=caller.actor)

    @contextmanager
    def _atomic_file(self, path: Path, *, replace: bool) -> Iterator[BinaryIO]:
        """A file with mode 600, which is renamed to `path` only once it is complete."""
        draft = f".agentd-backup-{secrets.token_hex(6)}"
        with _explained(path), closing(os.open(path.parent, FOLDER)) as folder:
            if within(path_of(folder), str(self._state_dir)):
                cause = f"{path} lies in the state folder that it would be a backup of"
                raise Invalid("bad_path", cause, "name another place, best on another disk")
            if os.path.lexists(path) and not (replace and path.is_file()):
                remedy = "choose another name, or add --replace for an older backup"
                raise Conflict("file_exists", f"{path} exists", remedy)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                try:
                    yield file
                    os.rename(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
                finally:
                    with suppress(FileNotFoundError):
                        os.unlink(draft, dir_fd=folder)


def open_backup(path: Path) -> BinaryIO:
    with _explained(path), closing(os.open(path, os.O_PATH)) as handle:
        if not os.path.isfile(reopened := f"/proc/self/fd/{handle}"):
            raise Invalid("bad_path", f"{path} is not a regular file", "name the backup's file")
        # Whoever could write it would choose the administrators, and what root unpacks.
        info = os.fstat(handle)
        if info.st_uid != os.geteuid() or info.st_mode & 0o022:
            cause = f"somebody other than the daemon's user could have changed {path}"
            remedy = f"if you trust it, give it to uid {os.geteuid()} with mode 600"
            raise Forbidden("untrusted_backup", cause, remedy)
        return open(reopened, "rb")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"the daemon cannot use {path}: {error.strerror}"
        raise Invalid("bad_path", cause, "check the path, and the free space there") from error


def _absolute(path: str) -> Path:
    if not os.path.isabs(path):
        raise Invalid("bad_path", f"{path!r} is not an absolute path", "start it with /")
    return Path(path)


def _require_owner(caller: Caller, to: str) -> None:
    """An administrator's rights are not enough: a backup holds every secret, and names any path."""
    if caller.acting or caller.login_uid != os.geteuid():
        cause = f"only the user that the daemon runs as may {to}"
        raise Forbidden("not_owner", cause, "run the command with sudo, and without --as")
