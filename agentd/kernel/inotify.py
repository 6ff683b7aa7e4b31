"""inotify(7), on folders that are already open."""

import os
import struct
from dataclasses import dataclass
from enum import IntFlag

from agentd.kernel.syscall import checked, libc

_HEADER = struct.Struct("iIII")


class InotifyMask(IntFlag):
    ATTRIB = 0x4
    CLOSE_WRITE = 0x8
    MOVED_FROM = 0x40
    MOVED_TO = 0x80
    CREATE = 0x100
    DELETE = 0x200
    Q_OVERFLOW = 0x4000
    IGNORED = 0x8000
    ONLYDIR = 0x1000000


@dataclass(frozen=True)
class InotifyEvent:
    watch: int
    change: InotifyMask
    name: str


def create() -> int:
    return checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "inotify_init1")


def watch(inotify: int, folder: int, changes: InotifyMask) -> int:
    """Watch an open folder. Watching the same one again gives the same number."""
    path = f"/proc/self/fd/{folder}".encode()
    mask = int(changes | InotifyMask.ONLYDIR)
    return checked(libc.inotify_add_watch(inotify, path, mask), "inotify_add_watch")


def unwatch(inotify: int, number: int) -> None:
    """A watch that the kernel dropped with its folder is no error."""
    libc.inotify_rm_watch(inotify, number)


def parse(data: bytes) -> list[InotifyEvent]:
    """The events in one read, which never ends inside an event."""
    events = []
    offset = 0
    while offset < len(data):
        number, mask, _cookie, length = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size
        name = data[offset : offset + length].rstrip(b"\0")
        offset += length
        events.append(InotifyEvent(number, InotifyMask(mask), os.fsdecode(name)))
    return events
