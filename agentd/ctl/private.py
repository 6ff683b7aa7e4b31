"""Starting a private daemon where none is installed, as tmux starts its server."""

import os
import sys
from collections.abc import Callable
from typing import TypeVar

import click

from agentd.client import Client, NoDaemon
from agentd.client.connection import is_installed
from agentd.errors import Unavailable
from agentd.protocol import locations

T = TypeVar("T")

_SCOPE = ("systemd-run", "--user", "--scope", "--quiet", "--collect", "-p", "Delegate=yes")


def with_daemon(client: Client, call: Callable[[], T]) -> T:
    """Make the call; if no daemon is there and none is meant to be, start one first."""
    try:
        return call()
    except NoDaemon as error:
        named = click.get_current_context().find_root().params["socket_path"]
        shared = is_installed() and not os.environ.get("AGENTD_RUNTIME_DIR")
        if error.code != "no_daemon" or named or shared or os.environ.get("AGENTD_SOCKET"):
            raise
    _start(client)
    return call()


def _start(client: Client) -> None:
    import fcntl

    state_dir = os.environ.get("AGENTD_STATE_DIR") or locations.private().state_dir
    try:
        os.makedirs(state_dir, 0o700, exist_ok=True)
        with open(os.path.join(state_dir, "agentd-start.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # two first commands at once start one daemon
            try:
                client.daemon.status()
            except NoDaemon:
                _spawn(state_dir, os.path.dirname(client.connection.socket_path))
    except OSError as error:
        cause = f"cannot start a private daemon: {error}"
        raise Unavailable("no_daemon", cause, "set AGENTD_STATE_DIR to a folder of yours") from None


def _spawn(state_dir: str, runtime_dir: str) -> None:
    import subprocess

    log_path = os.path.join(state_dir, "daemon.log")
    reader, writer = os.pipe()
    argv = [sys.executable, "-m", "agentd.daemon", "--private", "--ready-fd", str(writer)]
    argv += [
        "--state-dir",
        os.path.abspath(state_dir),
        "--runtime-dir",
        os.path.abspath(runtime_dir),
    ]
    # A delegated scope gives a daemon without root cgroups of its own, and so limits.
    manager = f"{os.environ.get('XDG_RUNTIME_DIR')}/systemd/private"
    has_manager = os.geteuid() != 0 and os.path.exists(manager)
    if has_manager and subprocess.run([*_SCOPE, "true"], capture_output=True).returncode == 0:
        argv = [*_SCOPE, *argv]
    with open(log_path, "wb") as log, open(reader, "rb") as ready:
        subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            pass_fds=[writer],
            start_new_session=True,
        )
        os.close(writer)
        if ready.readline():
            return
    with open(log_path, errors="replace") as text:
        cause, remedy = ["it said nothing", f"see {log_path}", *text.read().splitlines()][-2:]
    cause = f"the private daemon did not start: {cause.removeprefix('agentd: ')}"
    raise Unavailable("no_daemon", cause, remedy)
