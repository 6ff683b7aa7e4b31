"""A person's terminal: a program on a pty that the test types into and reads."""

import fcntl
import os
import select
import subprocess
import termios
import time

from tests.rig.daemon import TIMEOUT


class Viewer:
    def __init__(self, argv, env, *, size=(24, 80), cwd="/"):
        self.master, slave = os.openpty()
        termios.tcsetwinsize(slave, size)
        self.seen = b""
        self.process = subprocess.Popen(
            argv,
            env=env | {"TERM": "xterm-256color"},
            cwd=cwd,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.master)
        self.process.kill()
        self.process.wait()

    def type(self, keys):
        os.write(self.master, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def expect(self, text):
        """Read until that text has come, and forget all up to its end."""
        deadline = time.monotonic() + TIMEOUT
        while text.encode() not in self.seen:
            assert self._read(deadline), f"no {text!r} in {self.seen[-3000:]!r}"
        self.seen = self.seen.partition(text.encode())[2]

    def finish(self):
        """Read to the end. Returns the exit status."""
        deadline = time.monotonic() + TIMEOUT
        while self._read(deadline):
            pass
        return self.process.wait(5)

    def _read(self, deadline):
        if not select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0]:
            return False
        try:
            self.seen += os.read(self.master, 65536)
        except OSError:
            return False
        return True
