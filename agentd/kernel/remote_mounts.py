"""Mounts that a process or another host serves, so that any call on them can wait for ever.

A thread is no way out: once a FUSE server has read a request, not even SIGKILL ends the wait, and
the daemon could never exit. So a child process asks whether such a mount answers, and the daemon
enters it only then. A FUSE mount of another user's could answer that and nothing more, and is
never entered. The kernel keeps root out of those too, unless they have `allow_other`.
"""

import errno
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from agentd.errors import AgentdError, TimedOut
from agentd.kernel.mounts import MountTable

TIMEOUT = 5.0
_ANSWER_LIFETIME = 2.0
_POLL_INTERVAL = 0.005
_FUSE = ("fuse", "fuseblk")
_NETWORK = (
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "ceph",
    "9p",
    "afs",
    "lustre",
    "gpfs",
    "beegfs",
    "virtiofs",
)


@dataclass(frozen=True)
class RemoteMount:
    id: int
    path: str
    kind: str
    mounted_by: int

    @property
    def is_foreign(self) -> bool:
        return self.mounted_by not in (0, os.geteuid())

    def __str__(self) -> str:
        return f"the {self.kind} mount at {self.path}"


class _Probe:
    """One statfs call, which these file systems never answer from a cache."""

    def __init__(self, mount: RemoteMount) -> None:
        self.began = time.monotonic()
        null = subprocess.DEVNULL
        self.process = subprocess.Popen(
            ["stat", "-f", mount.path], stdin=null, stdout=null, stderr=null, cwd="/", env={}
        )

    def is_answered(self) -> bool:
        return self.process.poll() is not None

    def time_left(self, timeout: float) -> float:
        return max(self.began + timeout - time.monotonic(), 0)


class RemoteMounts:
    def __init__(self, *, private: bool) -> None:
        # Other people wait while `admit` does. That happens once for each time a mount hangs.
        self._blocking_timeout = TIMEOUT if private else 1.0
        self._table = MountTable()
        self._lock = threading.RLock()
        self._version: int | None = None
        self._mounts: dict[int, RemoteMount | None] = {}
        self._probes: dict[RemoteMount, _Probe] = {}

    def all(self) -> list[RemoteMount]:
        return list(filter(None, self._current().values()))

    def admit(self, mount_id: int) -> None:
        """Raise unless it is safe to enter that mount. Hold it open, or its id may be reused."""
        mounts = self._current()
        if mount_id not in mounts:
            raise OSError(errno.ENOENT, "it has just been unmounted")
        if not (mount := mounts[mount_id]):
            return
        if mount.is_foreign:
            raise OSError(errno.EACCES, f"agentd does not enter {mount}, which is a user's own")
        probe = self._probe(mount)
        with suppress(subprocess.TimeoutExpired):
            probe.process.wait(probe.time_left(self._blocking_timeout))
        if not probe.is_answered():
            raise not_answering(mount)

    async def hung(self, mounts: Sequence[RemoteMount]) -> list[RemoteMount]:
        """Those that do not answer in time. Only the caller waits."""
        probes = {mount: self._probe(mount) for mount in mounts}
        for probe in probes.values():
            while not probe.is_answered() and probe.time_left(TIMEOUT):
                await anyio.sleep(_POLL_INTERVAL)
        return [mount for mount, probe in probes.items() if not probe.is_answered()]

    def _probe(self, mount: RemoteMount) -> _Probe:
        """A hung mount keeps its one probe, whose end says that it is back."""
        with self._lock:
            last = self._probes.get(mount)
            if last is None or (last.is_answered() and not last.time_left(_ANSWER_LIFETIME)):
                self._probes[mount] = _Probe(mount)
            return self._probes[mount]

    def _current(self) -> dict[int, RemoteMount | None]:
        with self._lock:
            if (version := self._table.changes()) != self._version:
                self._version, self._mounts = version, dict(_read_table())
                for gone in self._probes.keys() - self._mounts.values():
                    self._probes.pop(gone).process.kill()
            return self._mounts


def not_answering(mount: RemoteMount) -> AgentdError:
    remedy = "bring its server back, or remove it with `umount --lazy`"
    return TimedOut("mount_hung", f"{mount} does not answer", remedy)


def _read_table() -> Iterator[tuple[int, RemoteMount | None]]:
    for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]:
        mount, _, filesystem = (os.fsdecode(part).split(" ") for part in line.partition(b" - "))
        number, kind = int(mount[0]), filesystem[0].partition(".")[0]
        if kind in _FUSE + _NETWORK:
            path = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), mount[4])
            user = re.search(r"(?:^|,)user_id=(\d+)", filesystem[-1])
            name = "FUSE" if kind in _FUSE else kind
            yield number, RemoteMount(number, path, name, int(user[1]) if user else 0)
        else:
            yield number, None
