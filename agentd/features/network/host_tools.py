"""Asking the host's own pip and npm a question, as the daemon's user would at a prompt."""

import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack

import anyio

from agentd.confine.launcher import Launcher
from agentd.kernel import processes, waiting
from agentd.kernel.beneath import FOLDER, closing

TIMEOUT = 20
MAX_OUTPUT = 4096

# Asked for a setting, npm would also look for its own update, and write a log.
_QUIETLY = {"npm_config_update_notifier": "false", "npm_config_logs_max": "0"}


async def ask_host_tool(launcher: Launcher, argv: Sequence[str]) -> str:
    """What the program prints. It runs in /, where no project's files can configure it."""
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | _QUIETLY
    with ExitStack() as opened:
        reader, writer = os.pipe()
        os.set_blocking(opened.enter_context(closing(reader)), False)
        null = opened.enter_context(closing(os.open(os.devnull, os.O_RDWR)))
        root = opened.enter_context(closing(os.open("/", FOLDER)))
        with closing(writer):
            pidfd = await launcher.spawn(
                argv, user=None, env=env, fds=[null, writer, null], cwd=root
            )
        opened.enter_context(closing(pidfd))
        opened.callback(processes.send_signal, pidfd, signal.SIGKILL)
        printed = b""
        with anyio.move_on_after(TIMEOUT):
            while len(printed) < MAX_OUTPUT and (more := await waiting.read(reader)):
                printed += more
        return printed.decode(errors="replace")
