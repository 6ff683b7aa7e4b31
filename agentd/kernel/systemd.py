"""What a service says to systemd, and gets from it. Without systemd there is nothing of either."""

import os
import socket
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress

_FIRST_LISTENER = 3
_JOURNAL = "/run/systemd/journal/socket"


def notify(state: str) -> None:
    """As sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError):
            _send(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_interval() -> float | None:
    """How many seconds of silence systemd takes for a hang."""
    if os.environ.get("WATCHDOG_PID") != str(os.getpid()):
        return None
    return int(os.environ["WATCHDOG_USEC"]) / 1e6


def inherited_listener(index: int) -> socket.socket | None:
    """One of the socket unit's sockets, in the order in which that lists them."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()) or index >= int(os.environ["LISTEN_FDS"]):
        return None
    os.set_inheritable(_FIRST_LISTENER + index, False)
    return socket.socket(fileno=_FIRST_LISTENER + index)


def stderr_is_journal() -> bool:
    # The variable alone may have been inherited from a terminal that runs as a service.
    info = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{info.st_dev}:{info.st_ino}"


def send_to_journal(fields: Mapping[str, str]) -> None:
    """One entry. Each value goes with its length, so that a newline in it starts no new field."""
    entry = bytearray()
    for name, text in fields.items():
        value = text.encode(errors="backslashreplace")
        entry += name.encode() + b"\n" + struct.pack("<Q", len(value)) + value + b"\n"
    _send(bytes(entry), _JOURNAL)


def _send(datagram: bytes, address: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(datagram, socket.MSG_DONTWAIT, address)
