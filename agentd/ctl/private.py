"""Starting a private daemon where none is installed, as tmux starts its server."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import click

from agentd.client import Client, NoDaemon
from agentd.client.connection import is_installed
from agentd.ctl import output
from agentd.errors import AgentdError, Unavailable
from agentd.protocol import locations

T = TypeVar("T")

_SCOPE = (
    "systemd-run",
    "--user",
    "--scope",
    "--quiet",
    "--collect",
    "-p",
    "Delegate=yes",
    "-p",
    "TasksMax=infinity",
)


def with_daemon(client: Client, call: Callable[[], T]) -> T:
    """Make the call. If no daemon answers, and none is installed or named, start a private one."""
    try:
        return call()
    except NoDaemon as error:
        if client.connection.is_remote:
            raise
        named = click.get_current_context().find_root().params["socket_path"]
        shared = is_installed() and not os.environ.get("AGENTD_RUNTIME_DIR")
        if error.code != "no_daemon" or named or shared or os.environ.get("AGENTD_SOCKET"):
            raise
    _start(client)
    return call()


def with_past(client: Client, call: Callable[[], T]) -> T:
    """`with_daemon`, for a look at earlier sessions. It starts no daemon that has never run."""
    return with_daemon(client, call) if os.path.exists(f"{_state_dir()}/sessions") else call()


def _state_dir() -> str:
    return os.environ.get("AGENTD_STATE_DIR") or locations.private().state_dir


def mention_private_sessions(client: Client) -> None:
    """Point out a private daemon's sessions, which `ps` misses once the service is installed."""
    path = os.path.join(locations.private().runtime_dir, locations.CONTROL_SOCKET)
    if os.path.dirname(client.connection.socket_path) == locations.SYSTEM.runtime_dir:
        with suppress(AgentdError):
            if Client(path).sessions.all():
                output.tell(f"your private daemon has sessions too: `agentctl --socket {path} ps`")


def _start(client: Client) -> None:
    import fcntl

    state_dir = _state_dir()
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


def _has_lasting_scope() -> bool:
    """A delegated scope gives a daemon without root cgroups of its own, and so limits.

    Unless the user lingers, systemd ends it at their last logout, and every session with it.
    """
    import subprocess

    manager = f"{os.environ.get('XDG_RUNTIME_DIR')}/systemd/private"
    if os.geteuid() == 0 or not os.path.exists(manager):
        return False
    ask = ("loginctl", "show-user", str(os.geteuid()), "--property=Linger", "--value")
    if subprocess.run(ask, capture_output=True).stdout != b"yes\n":
        return False
    return subprocess.run([*_SCOPE, "true"], capture_output=True).returncode == 0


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
    if _has_lasting_scope():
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
