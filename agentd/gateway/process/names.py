"""The addresses that a session's resolver has handed out, and the name that each stands for."""

import errno
import os
from ipaddress import IPv4Address

from agentd.protocol.hosts import Address

# In 198.18.0.0/15, which is set aside for benchmarks (RFC 2544) and so is no real host's.
FIRST_ADDRESS = IPv4Address("198.19.128.1")
MAX_NAMES = 10_000


class NameTable:
    """Programs cache addresses, so none is ever given to another name.

    The names are lines in a file that lasts as long as the session, for the next gateway to read.
    """

    def __init__(self) -> None:
        self._file = -1
        self._size = 0
        self._names: list[str] = []
        self._addresses: dict[str, IPv4Address] = {}

    def load(self, file: int) -> None:
        """The descriptor is now the table's to close."""
        self.close()
        self._file = file
        lines = os.pread(file, os.fstat(file).st_size, self._size).split(b"\n")
        for line in lines[:-1]:  # What follows the last newline is left from a failed write.
            self._add(line.decode("latin-1"))

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._file = -1

    def __contains__(self, name: str) -> bool:
        return name in self._addresses

    def address_of(self, name: str) -> IPv4Address:
        """OSError if the name is new and can't be stored."""
        if name not in self._addresses:
            line = f"{name}\n".encode()
            if len(self._names) >= MAX_NAMES or os.pwrite(self._file, line, self._size) < len(line):
                raise OSError(errno.ENOSPC, "no room for another name")
            self._add(name)
        return self._addresses[name]

    def name_at(self, address: Address) -> str | None:
        index = int(address) - int(FIRST_ADDRESS)
        return (
            self._names[index] if address.version == 4 and 0 <= index < len(self._names) else None
        )

    def _add(self, name: str) -> None:
        self._addresses[name] = FIRST_ADDRESS + len(self._names)
        self._names.append(name)
        self._size += len(name) + 1
