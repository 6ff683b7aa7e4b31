"""`agentctl install` and `uninstall`: agentd as this host's systemd service."""

import os
import subprocess
from collections.abc import Iterable, Iterator

import click

from agentd.client import Client, NoDaemon
from agentd.ctl import layout, web
from agentd.ctl.layout import CONSOLE_UNIT, SERVICE, SESSIONS_UNIT, SOCKET, WORKER_UNIT
from agentd.errors import AgentdError, Conflict, Forbidden, Invalid, Unavailable
from agentd.protocol.locations import CONTROL_SOCKET, SYSTEM

_CONTROL_SOCKET = os.path.join(SYSTEM.runtime_dir, CONTROL_SOCKET)
_OPTIONAL_UNITS = (CONSOLE_UNIT, WORKER_UNIT)


@click.command()
def install() -> None:
    """Set agentd up as this host's service, or move the service to this version.

    Sessions keep running. Settings that exist are kept, and a second run changes nothing.

    \b
    Example:
      sudo /opt/agentd/bin/agentctl install
    """
    _require_systemd_and_root()
    layout.check()
    _check_settings()
    if not _is("active", SOCKET) and _answers():
        cause = f"an agentd that systemd did not start is serving {_CONTROL_SOCKET}"
        raise Conflict("already_running", cause, "stop it with `agentctl shutdown`")
    os.umask(0o022)
    if web.has_extra():
        web.browser_libraries()  # the console's unit lets it write no file
    if _report(_install()):
        print("agentd is running; next: `agentctl doctor` and `agentctl person add NAME`")
    else:
        print("agentd is running, and there was nothing to change")


def _install() -> Iterator[str]:
    changed = False
    for change in layout.install():
        changed = True
        yield change
    if changed:
        _systemctl("daemon-reload")
    if not (_is("enabled", SERVICE) and _is("enabled", SOCKET)):
        _systemctl("enable", SERVICE)
        yield f"enabled {SERVICE}"
    running = _is("active", SERVICE)
    if changed or not running:
        _systemctl("reset-failed", SERVICE, SOCKET, check=False)
        _systemctl("restart", SERVICE)
        yield f"{'restarted' if running else 'started'} {SERVICE}"
    for unit in _OPTIONAL_UNITS:
        if changed and _is("active", unit):
            _systemctl("restart", unit)
            yield f"restarted {unit}"


@click.command()
@click.option("--stop-sessions", is_flag=True, help="Required if any session is live.")
def uninstall(stop_sessions: bool) -> None:
    """Remove the service. The settings, the state and people's homes stay.

    \b
    Example:
      sudo agentctl uninstall --stop-sessions
    """
    _require_systemd_and_root()
    if not layout.is_installed():
        print("agentd is not installed as a service, so there was nothing to change")
        return
    _end_sessions(allowed=stop_sessions)
    for unit in _OPTIONAL_UNITS:
        _systemctl("disable", "--now", unit, check=False)  # an older install has none
    _systemctl("disable", "--now", SOCKET, SERVICE)
    _report(layout.uninstall())
    # Reload first: the sessions' unit refuses to be stopped while systemd has its file loaded.
    _systemctl("daemon-reload")
    _systemctl("stop", SESSIONS_UNIT, check=False)
    _systemctl("reset-failed", *layout.UNITS, check=False)
    print(f"kept {os.path.dirname(SYSTEM.config)} and the state folder")


def _end_sessions(*, allowed: bool) -> None:
    """Let the daemon stop them, so that it also removes its leases from people's folders."""
    client = Client(_CONTROL_SOCKET)
    remedy = "add --stop-sessions, or run `sudo agentctl shutdown --stop-sessions` first"
    try:
        live = client.daemon.status().sessions
    except NoDaemon:
        if not allowed and _is("active", SESSIONS_UNIT):
            cause = "the daemon does not answer, and sessions may be live"
            raise Conflict("sessions_live", cause, remedy) from None
        return
    if live and not allowed:
        raise Conflict("sessions_live", f"sessions are live: {live}", remedy)
    client.daemon.shutdown(stop_sessions=True)


def _report(changes: Iterable[str]) -> int:
    count = 0
    try:
        for change in changes:
            print(change, flush=True)
            count += 1
    except OSError as error:
        cause = f"cannot change {error.filename}: {error.strerror}"
        raise Unavailable("install_failed", cause, "fix that, and run this again") from None
    return count


def _require_systemd_and_root() -> None:
    if os.geteuid() != 0:
        remedy = "use sudo; without root, `agentctl run` starts a private daemon by itself"
        raise Forbidden("needs_root", "only root can change this host's services", remedy)
    if not os.path.isdir("/run/systemd/system"):
        remedy = "have your own init run `agentd`, which stays in the foreground"
        raise Unavailable("no_systemd", "systemd does not run this host", remedy)


def _check_settings() -> None:
    """Check the settings with the new code, while the old daemon is still serving."""
    argv = [str(layout.PROGRAMS / "agentd"), "--check"]
    result = subprocess.run(argv, env={"PATH": os.defpath}, capture_output=True, text=True)
    if result.returncode:
        cause, remedy = ["`agentd --check` failed", "run it", *result.stderr.splitlines()][-2:]
        raise Invalid("bad_settings", cause.removeprefix("agentd: "), remedy)


def _answers() -> bool:
    try:
        Client(_CONTROL_SOCKET).daemon.status()
    except NoDaemon:
        return False
    return True


def _is(state: str, unit: str) -> bool:
    return _systemctl(f"is-{state}", unit, check=False)


def _systemctl(*arguments: str, check: bool = True) -> bool:
    result = subprocess.run(["systemctl", *arguments], capture_output=True, text=True)
    if check and result.returncode:
        said = result.stderr.partition("\n")[0]
        cause = f"`systemctl {' '.join(arguments)}` failed: {said}"
        raise AgentdError("systemd_failed", cause, "see `journalctl -u 'agentd*' -n 20`")
    return result.returncode == 0
