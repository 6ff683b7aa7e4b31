"""`agentctl shell` and `agentctl cp`: getting into a live session."""

import os
import re
import select
import signal
import sys

import click

from agentd.client import Client
from agentd.client.shell import PipedProcess
from agentd.ctl import output, relay
from agentd.errors import AgentdError, Conflict, Invalid
from agentd.protocol.terminal import Attach

FAILED = 125

_STATUS_TIMEOUT = 3.0
"""A terminal can close before the status is written. A command that ignores HUP gives none."""
_IN_SESSION = re.compile(r"([^/:]+):(.*)", re.DOTALL)


@click.command()
@click.argument("session")
@click.option("-t", "--tty", is_flag=True, help="Give the command a terminal, as an editor needs.")
@click.argument("argv", nargs=-1)
@click.pass_obj
def shell(client: Client, session: str, tty: bool, argv: tuple[str, ...]) -> None:
    """Open a shell, or run one command, in a live session.

    It has the session's files, processes, network, environment and limits. A command runs on your
    stdin, stdout and stderr. The exit status is its own, or 125 if agentd refused or failed, 126
    if it is not executable, 127 if it was not found, and 128+N for signal N.

    \b
    Examples:
      agentctl shell review
      agentctl shell review -- curl -s localhost:3000
      agentctl shell review -t -- vim /tmp/notes
    """
    try:
        if tty or (not argv and os.isatty(0) and os.isatty(1)):
            code = _on_terminal(client, session, argv)
        else:
            code = _on_pipes(client.shell.start_piped(session, argv))
        if code is None:
            cause = f"{session} ended before the command did"
            raise Conflict("session_ended", cause, f"`agentctl show {session}` says why")
    except AgentdError as error:
        output.complain(error)
        sys.exit(FAILED)
    sys.exit(code)


def _on_terminal(client: Client, session: str, argv: tuple[str, ...]) -> int | None:
    if not (os.isatty(0) and os.isatty(1)):
        raise Invalid("no_terminal", "there is no terminal to give the command", "leave out --tty")
    columns, rows = os.get_terminal_size(0)
    terminal = Attach(os.environ.get("TERM") or "xterm", columns or 80, rows or 24)
    process = client.shell.start_terminal(session, terminal, argv)
    relay.show_terminal(process.master)
    os.close(process.lifeline)  # if we have detached, this hangs up on it
    if not select.select([process.status], [], [], _STATUS_TIMEOUT)[0]:
        return 128 + signal.SIGHUP
    code = process.wait()
    if argv and code in (126, 127):  # its own message has gone with its screen
        output.tell(f"{argv[0]} could not be run; without --tty, the reason stays on the screen")
    return code


def _on_pipes(process: PipedProcess) -> int | None:
    def pass_on(number: int, _: object) -> None:
        try:
            process.signal(number)
        except BrokenPipeError:  # it has ended, and something that it left holds its output open
            os._exit(128 + number)

    relay.join_stdio(process.stdin, process.stdout, process.stderr, pass_on)
    return process.wait()


@click.command()
@click.argument("source")
@click.argument("target")
@click.pass_obj
def cp(client: Client, source: str, target: str) -> None:
    """Copy a file or a folder into a live session, or out of it.

    Write one of the two as SESSION:PATH. That path is as the session sees it, and may be relative
    to its folder or start with ~/. If TARGET is a folder, the copy is made in it.

    \b
    Examples:
      agentctl cp review:/tmp/report.html .
      agentctl cp fixtures review:/tmp
    """
    match _IN_SESSION.fullmatch(source), _IN_SESSION.fullmatch(target):
        case re.Match() as inside, None:
            client.shell.copy_out(inside[1], inside[2], target)
        case None, re.Match() as inside:
            client.shell.copy_in(inside[1], source, inside[2])
        case _:
            raise click.UsageError(
                "Write exactly one of SOURCE and TARGET as SESSION:PATH. "
                "Put ./ before a name of yours that has a colon."
            )
