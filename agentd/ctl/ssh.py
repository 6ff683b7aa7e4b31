"""Running another host's agentctl on our own stdin, stdout and stderr."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile

from agentd.ctl import hosts, output
from agentd.ctl.remote import ARRIVING, quoted
from agentd.errors import AgentdError, Unavailable
from agentd.protocol.text import printable

_SSH_FAILED = 255
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def run(address_or_name: str, arguments: list[str], *, failed: int) -> int:
    """The remote command's exit status, or `failed` if the host was not reached."""
    try:
        return _run(hosts.find(address_or_name), arguments)
    except AgentdError as error:
        output.complain(error)
        return failed


def _run(host: hosts.Host, arguments: list[str]) -> int:
    # ssh's own complaints are kept apart, to tell its status 255 from a command's.
    with tempfile.NamedTemporaryFile("r", errors="replace", prefix="agentctl-ssh-") as log:
        status = _wait(_command(host, arguments, log.name))
        complaints = log.read().splitlines()
    failure = complaints.pop() if status == _SSH_FAILED and complaints else None
    for line in complaints:
        print(printable(line), file=sys.stderr)
    if failure:
        remedy = f"see that `ssh {host.name}` logs you in; keys and options go in ~/.ssh/config"
        raise Unavailable("ssh_failed", f"cannot reach {host.name}: {failure}", remedy)
    return status


def _command(host: hosts.Host, arguments: list[str], log: str) -> list[str]:
    # A remote terminal would merge the two outputs and rewrite line ends, which no pipe may get.
    terminal = "-t" if all(map(os.isatty, range(3))) else "-T"
    argv = [*shlex.split(os.environ.get("AGENTD_SSH") or "ssh"), terminal, "-e", "none"]
    argv += ["-E", log, "-o", "LogLevel=ERROR", "-o", "RemoteCommand=none"]
    if host.login:
        argv += ["-l", host.login]
    if host.port:
        argv += ["-p", str(host.port)]
    remote = [host.agentctl, ARRIVING, *map(quoted, (host.folder, *arguments))]
    return [*argv, "--", host.name, " ".join(remote)]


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
