"""Reading lines from a terminal, with editing and history, while other things go on."""

import fcntl
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Callable
from contextlib import suppress

_POLL_INTERVAL = 0.1


class Overtaken(Exception):
    """The prompt was taken away, as something else has happened."""


def _typed_ahead() -> bytes:
    """Take all of it. In its usual mode, a terminal holds back a line that is not finished."""
    usual, unbuffered = termios.tcgetattr(0), termios.tcgetattr(0)
    unbuffered[tty.LFLAG] &= ~termios.ICANON
    unbuffered[tty.CC][termios.VMIN] = unbuffered[tty.CC][termios.VTIME] = 0
    try:
        termios.tcsetattr(0, termios.TCSANOW, unbuffered)
        return b"".join(iter(lambda: os.read(0, 4096), b""))
    finally:
        termios.tcsetattr(0, termios.TCSANOW, usual)


class Keyboard:
    def __init__(self) -> None:
        sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
        self._editor = None
        with suppress(ImportError):  # some builds of Python lack it
            import readline

            if os.isatty(1):
                readline.set_auto_history(False)
                # Python turns it off. With it, a paste of several lines is one message.
                readline.parse_and_bind("set enable-bracketed-paste on")
                self._editor = readline

    def message(self, has_news: Callable[[], bool]) -> str:
        """Gives way to news, unless the person has begun to type."""
        editor = self._editor
        line = self._read("> ", lambda: has_news() and not (editor and editor.get_line_buffer()))
        while line.endswith("\\"):
            line = f"{line[:-1]}\n{self._read('  ', lambda: False)}"
        if editor and line.strip():
            editor.add_history(line)
        return line

    def answer(self, prompt: str, is_closed: Callable[[], bool]) -> str:
        return self._read(prompt, is_closed)

    def discard(self, is_closed: Callable[[], bool]) -> None:
        """What was typed before a request must not answer it, nor may the rest of its line."""
        if _typed_ahead()[-1:] not in (b"", b"\n", b"\r"):
            self._read("What you were typing is dropped. Press Enter> ", is_closed)
            self.discard(is_closed)

    def has_ended(self) -> bool:
        """Whether Ctrl-D was pressed, away from a prompt. A line stays for the next one."""
        if not select.select([0], [], [], 0)[0]:
            return False
        return not any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))) and not os.read(0, 1)

    def _read(self, prompt: str, gives_way: Callable[[], bool]) -> str:
        typed: list[str] = []

        def check(*_: object) -> None:
            if not typed and gives_way():
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise Overtaken

        if not self._editor:
            print(prompt, end="", file=sys.stderr, flush=True)
        signal.signal(signal.SIGALRM, check)
        try:
            signal.setitimer(signal.ITIMER_REAL, _POLL_INTERVAL, _POLL_INTERVAL)
            # In one call, so that no signal handler runs between reading a line and keeping it.
            typed.extend(map(input, [prompt if self._editor else ""]))
        except Overtaken:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            raise
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            signal.setitimer(signal.ITIMER_REAL, 0)
        return typed[0]
