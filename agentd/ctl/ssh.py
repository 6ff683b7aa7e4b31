"""Runs a command on another host through ssh, with our own stdin, stdout and stderr."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile

from agentd.ctl import hosts
from agentd.errors import Unavailable
from agentd.protocol.text import printable

_SSH_FAILED = 255
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def run(host: hosts.Host, command: str) -> int:
    """Run a shell command on the host, and return its exit status."""
    # ssh's own complaints are kept apart, to tell its status 255 from a command's.
    with tempfile.NamedTemporaryFile("r", errors="replace", prefix="agentctl-ssh-") as log:
        status = _wait(_argv(host, command, log.name))
        complaints = log.read().splitlines()
    failure = complaints.pop() if status == _SSH_FAILED and complaints else None
    for line in complaints:
        print(printable(line), file=sys.stderr)
    if failure:
        remedy = f"see that `ssh {host.name}` logs you in; keys and options go in ~/.ssh/config"
        raise Unavailable("ssh_failed", f"cannot reach {host.name}: {failure}", remedy)
    return status


def _argv(host: hosts.Host, command: str, log: str) -> list[str]:
    # A remote terminal would merge the two outputs and rewrite line ends, which no pipe may get.
    terminal = "-t" if all(map(os.isatty, range(3))) else "-T"
    argv = [*shlex.split(os.environ.get("AGENTD_SSH") or "ssh"), terminal, "-e", "none"]
    argv += ["-E", log, "-o", "LogLevel=ERROR", "-o", "RemoteCommand=none"]
    if host.login:
        argv += ["-l", host.login]
    if host.port:
        argv += ["-p", str(host.port)]
    return [*argv, "--", host.name, command]


def _wait(argv: list[str]) -> int:
    try:
        ssh = subprocess.Popen(argv)
    except OSError as error:
        cause = f"cannot run {argv[0]}: {error.strerror}"
        remedy = "install OpenSSH's client, and send long text on standard input"
        raise Unavailable("ssh_failed", cause, remedy) from None

    def leave(number: int, _: object) -> None:
        ssh.terminate()
        sys.exit(128 + number)

    for number in _ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, leave)
    status = ssh.wait()
    return status if status >= 0 else 128 - status
