"""`agentctl --host`: another host's daemon, through ssh or by token.

With ssh, the same command is run by the other host's agentctl. Forwarding the socket instead would
not do: terminals and pipes come as descriptors, which cannot leave their host. This way the remote
daemon sees an ordinary local caller, the ssh user. With https, the command runs here.
"""

import os
import re
import sys

from agentd.client import Client
from agentd.ctl import output
from agentd.errors import AgentdError, Forbidden, Invalid

OVER_SSH = "--over-ssh"
"""Comes first in the remote command, followed by the folder to work in."""

OWN_OPTIONS = ("--host", "--token-file", "--socket", "--as")
"""agentctl's, which come before the command. Each takes a value."""

_ALWAYS_HERE = ("completion", "--help", "-h", "--version")
_NEVER_BY_TOKEN = ("install", "uninstall", "doctor", "web")
"""They act on the host where they run, which is not the one that was named."""
# Every character that some login shell (sh, fish, csh) reads specially even between single quotes.
_UNQUOTABLE = re.compile(r"[%'\\!\x00-\x1f\x7f]")


def route(arguments: list[str]) -> tuple[list[str], Client | None]:
    """The arguments to act on here, and a client if it is by token. With ssh, this exits."""
    if arguments[:1] == [OVER_SSH] and len(arguments) > 1:
        folder, *rest = map(_unescape, arguments[1:])
        _arrive(folder)
        return rest, None
    options, command = _split(arguments)
    host = options.pop("--host", None)
    if host is not None and "--socket" in options:
        print("agentctl: --host and --socket name two daemons\ngive one of them", file=sys.stderr)
        sys.exit(2)
    if host is None and "--socket" not in options:
        host = os.environ.get("AGENTD_HOST") or None
    if (
        not command
        or command[0] in _ALWAYS_HERE
        or (host is None and "--token-file" not in options)
    ):
        return arguments, None
    try:
        return command, _reach(host, options, command)
    except AgentdError as error:
        output.complain(error)
        sys.exit(125 if command[0] in ("exec", "shell") else 1)


def _reach(address_or_name: str | None, options: dict[str, str], command: list[str]) -> Client:
    from agentd.ctl import hosts  # not at the top: local commands start faster without it

    host = None if address_or_name is None else hosts.find(address_or_name)
    if isinstance(host, hosts.Console):
        if command[0] in _NEVER_BY_TOKEN:
            cause = f"a token may not run `{command[0]}`"
            raise Forbidden("not_by_token", cause, "run it on the daemon's host, or through ssh://")
        return host.client(options.get("--token-file"), options.get("--as"))
    if host is None or "--token-file" in options:
        raise Invalid("bad_host", "--token-file is for a console", "add --host https://HOST")

    from agentd.ctl import ssh

    kept = [f"{name}={value}" for name, value in options.items()]
    words = [host.agentctl, OVER_SSH, *map(quoted, (host.folder, *kept, *command))]
    sys.exit(ssh.run(host, " ".join(words)))


def quoted(argument: str) -> str:
    """One word for the remote login shell, whichever shell that is."""
    return "'" + _UNQUOTABLE.sub(lambda match: f"%{ord(match[0]):02x}", argument) + "'"


def _unescape(argument: str) -> str:
    return re.sub(r"%([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), argument)


def _split(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """agentctl's own options, and the command with all that follows it."""
    options = {}
    rest = list(arguments)
    while rest and (name := rest[0].partition("=")[0]) in OWN_OPTIONS:
        _, equals, value = rest.pop(0).partition("=")
        options[name] = value if equals or not rest else rest.pop(0)
    return options, rest


def _arrive(folder: str) -> None:
    import threading

    try:
        os.chdir(folder)
    except OSError as error:
        cause = f"cannot enter {folder} on {os.uname().nodename}: {error.strerror}"
        raise Invalid("bad_host", cause, "correct the path in the host's address") from None
    if not os.isatty(1):
        threading.Thread(target=_hang_up_with_the_caller, daemon=True).start()


def _hang_up_with_the_caller() -> None:
    """With no terminal, sshd only closes the pipes when the caller goes, and sends no signal."""
    import select
    import signal
    import time

    # Standard error, because `| head` at the other end closes standard output and means no more.
    watch = select.poll()
    watch.register(2, select.POLLHUP)
    watch.poll()
    os.kill(os.getpid(), signal.SIGHUP)
    time.sleep(3)  # `exec` has passed the signal on; our exit then ends its session
    os._exit(128 + signal.SIGHUP)
