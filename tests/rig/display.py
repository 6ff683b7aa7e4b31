"""A program on a real terminal emulator, so that a test can read the screen as a person sees it."""

import shlex
import subprocess

from tests.rig.daemon import eventually, unique


class Display:
    """In a tmux server of the test's own, which has nothing to do with the daemon's."""

    def __init__(self, daemon, argv, *, size=(80, 24), env=None):
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", daemon.base / unique("display")]
        self._env = daemon.env | (env or {})
        command = f"{shlex.join(map(str, argv))}; echo EXIT $?; exec cat"
        options = "set", "-g", "status", "off", ";", "set", "-s", "escape-time", "0", ";"
        self._ask(*options, "new-session", "-d", "-x", size[0], "-y", size[1], "sh", "-c", command)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ask("kill-server")

    def text(self, *, colours=False):
        return self._ask("capture-pane", "-p", *(["-e", "-N"] if colours else []))

    def until(self, condition):
        """The screen, once the condition holds of it."""
        try:
            return eventually(lambda: condition(shown := self.text()) and shown)
        except AssertionError:
            raise AssertionError(f"the screen stayed:\n{self.text()}") from None

    def shows(self, *texts):
        return self.until(lambda shown: all(text in shown for text in texts))

    def press(self, *keys):
        self._ask("send-keys", *keys)

    def type(self, text):
        self._ask("send-keys", "-l", "--", text)

    def resize(self, columns, rows):
        self._ask("resize-window", "-x", columns, "-y", rows)

    def _ask(self, *arguments):
        argv = [*self._tmux, *map(str, arguments)]
        return subprocess.run(
            argv, env=self._env, cwd="/", capture_output=True, text=True, check=True
        ).stdout
