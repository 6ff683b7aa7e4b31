"""Starting a helper, such as the gateway: our own code, in a process that gives up root."""

import os
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agentd.confine.launcher import Launcher
from agentd.kernel.beneath import FOLDER, closing
from agentd.settings import Config


async def spawn_helper(
    config: Config,
    launcher: Launcher,
    module: str,
    uid: int,
    channel: socket.socket,
    env: Mapping[str, str],
) -> int:
    """Run it in the runtime folder, with `channel` as its standard input. Returns its pidfd."""
    settings = config.settings
    # -P and our own path: it must find what we found, and nothing else.
    argv = [sys.executable, "-P", "-m", module]
    argv += [] if config.rootless else ["--uid", str(uid)]
    env = {**env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    log = settings.state_dir / f"{module.rpartition('.')[2]}.log"
    with closing(_open_anew(log)) as output, closing(os.open(settings.runtime_dir, FOLDER)) as cwd:
        fds = [channel.fileno(), output, output]
        return await launcher.spawn(argv, user=None, env=env, fds=fds, cwd=cwd)


def trusted_authorities() -> dict[str, str]:
    """The daemon's variables that name them, for a helper that uses TLS."""
    return {
        name: os.environ[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ
    }


def _open_anew(log: Path) -> int:
    """Not our own standard error, whose reader would wait for the helper after we are gone."""
    try:
        with suppress(FileNotFoundError):
            log.replace(log.with_suffix(".log.1"))
        return os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError:  # a full disk must not cost sessions their network
        return os.open(os.devnull, os.O_WRONLY)
