"""Moving bytes between the caller's descriptors and a session's."""

import fcntl
import os
import select
import signal
import stat
import termios
import threading
import tty
from collections.abc import Callable
from contextlib import suppress

from agentd.protocol.signals import FORWARDED

_BULK = 2**20
# What the viewer had no time to undo: a link, the modes of the keyboard and the mouse, the
# alternate screen, the cursor and the title. Each screen has its own kitty flags, so they go first.
_RESTORE = (
    b"\x1b]8;;\x1b\\\x1b[<u\x1b[>4m\x1b>\x1b[?1;1000;1002;1003;1004;1006;2004;2031l"
    b"\x1b[?1049l\x1b[?25h\x1b[0 q\x1b[23;0t"
)


def join_stdio(
    stdin: int,
    stdout: int,
    stderr: int,
    pass_on: Callable[[int, object], None],
    relay_errors: Callable[[int], None] | None = None,
) -> None:
    """Join our stdio to a command's pipes until its output ends. Signals go to `pass_on`."""
    for number in FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, pass_on)
    # In the background of a terminal, let reading it fail rather than stop us.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    threading.Thread(target=_pump, args=(0, stdin, stdin), daemon=True).start()
    if relay_errors:
        errors = threading.Thread(target=relay_errors, args=(stderr,))
    else:
        errors = threading.Thread(target=_pump, args=(stderr, 2, stderr))
    errors.start()
    _pump(stdout, 1, stdout)
    errors.join()


def _pump(source: int, sink: int, ours: int) -> None:
    """Copy until either end closes, then close ours so that the session learns of it."""
    with suppress(OSError):
        copy(source, sink)
    os.close(ours)


def copy(source: int, sink: int) -> None:
    """Until the source ends. Each write blocks, so a slow reader holds the writer back."""
    pipes = [end for end in (source, sink) if stat.S_ISFIFO(os.fstat(end).st_mode)]
    enlarged = False
    while True:
        try:
            if len(pipes) == 2:
                moved = os.splice(source, sink, _BULK)
            else:
                moved = write_all(sink, os.read(source, _BULK))
        except BlockingIOError:  # the caller's own descriptor is non-blocking, as Node's are
            select.select([source], [], [])
            select.select([], [sink], [])
            continue
        if not moved:
            return
        if moved >= 2**15 and not enlarged:
            enlarged = True
            for pipe in pipes:
                with suppress(PermissionError):  # over this user's allowance
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _BULK)


def write_all(sink: int, data: bytes) -> int:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(sink, rest) :]
        except BlockingIOError:
            select.select([], [sink], [])
    return len(data)


def show_terminal(master: int) -> None:
    """Join our terminal to a viewer's pty, until the viewer ends."""

    def resize(*_: object) -> None:
        termios.tcsetwinsize(master, termios.tcgetwinsize(0))

    def leave(number: int, _: object) -> None:
        write_all(1, _RESTORE)
        raise SystemExit(128 + number)

    saved = termios.tcgetattr(0)
    previous = {
        signal.SIGWINCH: signal.signal(signal.SIGWINCH, resize),
        signal.SIGTERM: signal.signal(signal.SIGTERM, leave),
    }
    try:
        tty.setraw(0, termios.TCSANOW)
        os.set_blocking(master, False)
        with suppress(OSError):  # a pty's master reports its end as EIO
            _exchange(master)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
        os.close(master)


def _exchange(master: int) -> None:
    typed = b""
    while True:
        # Never block on writing keys: the viewer may be waiting for us to read its output.
        readable, _, _ = select.select(
            [master] if typed else [master, 0], [master] if typed else [], []
        )
        if 0 in readable and not (typed := os.read(0, 4096)):
            return
        with suppress(BlockingIOError):
            if typed:
                typed = typed[os.write(master, typed) :]
        with suppress(BlockingIOError):
            if master in readable and not write_all(1, os.read(master, 2**16)):
                return
