"""`agentctl exec`: one confined command on the caller's own stdio."""

import os
import sys
import time
from contextlib import nullcontext
from typing import Any

import click

from agentd.client import Client, NoDaemon
from agentd.client.sessions import Piped
from agentd.ctl import output, relay, starting
from agentd.ctl.endings import report_limits
from agentd.ctl.hints import ReadOnlyHint
from agentd.ctl.options import PASS_THROUGH, agent_option, session_options, start_request
from agentd.ctl.private import with_daemon
from agentd.errors import AgentdError
from agentd.protocol.sessions import SessionInfo

TIMED_OUT = 124
FAILED = 125

_RESTART_TIMEOUT = 30.0


@click.command("exec", context_settings=PASS_THROUGH)
@session_options
@agent_option
@click.option("-n", "--name", help="A name for the session.")
@click.argument("argv", nargs=-1, required=True)
@click.pass_obj
def execute(client: Client, /, **options: Any) -> None:
    """Run one confined command on your stdin, stdout and stderr.

    The exit status is the command's own, or 124 if it timed out, 125 if agentd refused or failed,
    126 if it is not executable, 127 if it was not found, and 128+N for signal N.

    \b
    Examples:
      agentctl exec -- make test
      git diff | agentctl exec --plan -- wc -l
    """
    request = start_request(client, **options)
    try:
        with starting.progress(client) if request.checkpoint else nullcontext():
            piped = with_daemon(client, lambda: client.sessions.start_piped(request))
        output.tell(*piped.session.notices)
        ended = _relay_until_exit(client, piped, plan=request.plan)
    except AgentdError as error:
        output.complain(error)
        sys.exit(FAILED)
    output.tell(*ended.notices[len(piped.session.notices) :])
    report_limits(ended)
    if ended.ended_by == "timeout":
        sys.exit(TIMED_OUT)
    sys.exit(FAILED if ended.exit_code is None else ended.exit_code)


def _relay_until_exit(client: Client, piped: Piped, *, plan: bool) -> SessionInfo:
    def pass_on(number: int, _: object) -> None:
        try:
            client.sessions.signal(piped.session.id, number)
        except AgentdError:
            os._exit(128 + number)  # exiting closes the lifeline, which ends the session

    hint = ReadOnlyHint()
    relay_errors = hint.relay_errors if piped.session.read_only else None
    relay.join_stdio(piped.stdin, piped.stdout, piped.stderr, pass_on, relay_errors)
    piped.check()
    ended = _wait(client, piped.session.id)
    if ended.exit_code and piped.session.read_only:
        hint.offer(plan=plan)
    return ended


def _wait(client: Client, session_id: str) -> SessionInfo:
    """Wait for the exit status, across a restart of the daemon: the command keeps running."""
    give_up = None
    while True:
        try:
            return client.sessions.wait(session_id)
        except NoDaemon:
            give_up = give_up or time.monotonic() + _RESTART_TIMEOUT
            if time.monotonic() > give_up:
                raise
            time.sleep(0.2)
