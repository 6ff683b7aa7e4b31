"""One end of a pty, read and written without blocking."""

import fcntl
import os
import termios

MAX_BACKLOG = 2**16
"""Past this, whatever feeds an end is no longer read."""
_WINSIZE = bytes(8)


class End:
    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.outgoing = bytearray()

    @property
    def has_room(self) -> bool:
        return len(self.outgoing) < MAX_BACKLOG

    def read(self) -> bytes:
        """What has come. EOFError once the other end is closed."""
        try:
            if data := os.read(self.descriptor, MAX_BACKLOG):
                return data
        except BlockingIOError:
            return b""
        except OSError:  # a pty reports its end as EIO
            pass
        raise EOFError

    def flush(self) -> None:
        """Write as much as the pty takes now."""
        try:
            if self.outgoing:
                del self.outgoing[: os.write(self.descriptor, self.outgoing)]
        except BlockingIOError:
            pass
        except OSError:  # `read` learns of it too
            self.outgoing.clear()

    def size(self) -> tuple[int, int]:
        """Rows and columns."""
        return termios.tcgetwinsize(self.descriptor)

    def resize_like(self, other: "End") -> None:
        """The kernel signals only a change, and only to a process that the pty controls."""
        try:
            size = fcntl.ioctl(other.descriptor, termios.TIOCGWINSZ, _WINSIZE)
            fcntl.ioctl(self.descriptor, termios.TIOCSWINSZ, size)
        except OSError:  # hung up, which `read` learns of too
            pass
