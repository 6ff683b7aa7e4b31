"""How daemons on one host find out that they give out the same uids.

Each holds a shared lock on the byte range of the root folder whose offsets are its uids. That needs
no file, hinders nobody, and ends with the daemon.
"""

import fcntl
import os
import struct
from contextlib import suppress

from agentd.kernel.beneath import FOLDER
from agentd.settings import Config

_FLOCK = struct.Struct("hhqqi4x")


class UidRange:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._root = os.open("/", FOLDER)
        self.announce()

    def close(self) -> None:
        os.close(self._root)

    def announce(self) -> None:
        with suppress(OSError):  # a file system without locks is no reason not to start
            self._lock(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, range(0))
            for uids in self._ours():
                self._lock(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, uids)

    def overlap(self) -> range | None:
        """Uids of ours that another running daemon has too."""
        for ours in self._ours():
            kind, theirs = self._lock(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, ours)
            if kind != fcntl.F_UNLCK and theirs:
                return range(max(ours.start, theirs.start), min(ours.stop, theirs.stop))
        return None

    def _ours(self) -> list[range]:
        if self._config.rootless:
            return []
        slots = self._config.settings.slots
        gateway = slots.gateway_uid
        return [range(slots.first_uid, slots.last_uid + 1), range(gateway, gateway + 1)]

    def _lock(self, command: int, kind: int, uids: range) -> tuple[int, range]:
        """An empty range stands for all."""
        request = _FLOCK.pack(kind, os.SEEK_SET, uids.start, len(uids), 0)
        kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(self._root, command, request))
        return kind, range(start, start + length)
