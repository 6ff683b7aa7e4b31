"""`agentctl run` and `attach`: terminal sessions."""

import os
import shutil
import sys
from dataclasses import replace
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import folder, importing, output, relay, starting, toolchains
from agentd.ctl.defaults import with_default_agent
from agentd.ctl.endings import report_limits
from agentd.ctl.options import (
    PASS_THROUGH,
    agent_option,
    session_options,
    start_request,
    todays_ssh_agent,
)
from agentd.ctl.private import with_daemon
from agentd.errors import AgentdError, Conflict, Invalid, TimedOut, Unavailable
from agentd.protocol.sessions import SessionInfo, StartSession, State
from agentd.protocol.terminal import Attach
from agentd.protocol.text import printable

_EARLY_DEATH = 0.25
_LAST_LINES = 40


@click.command(context_settings=PASS_THROUGH)
@session_options
@agent_option
@click.option("-n", "--name", help="A name for the session.")
@click.option("-d", "--detach", is_flag=True, help="Leave it running, and print its name.")
@output.json_option
@click.argument("argv", nargs=-1)
@click.pass_obj
def run(client: Client, /, detach: bool, as_json: bool, **options: Any) -> None:
    """Start a confined terminal session, and attach to it.

    \b
    Examples:
      agentctl run                       a shell in this project
      agentctl run -a claude -n review   Claude Code
      agentctl run -d -- npm run dev     in the background
    """
    if not detach:
        require_terminal("use `run -d` to start it detached, or `exec` to run it on pipes")
    person = with_daemon(client, client.daemon.status).person
    importing.propose(client, person, asks=not detach)
    toolchains.propose(client, person)
    request = with_default_agent(client, start_request(client, **options))
    request = with_terminal_size(request, attaches=not detach)
    folder.offer(client, request)
    with starting.progress(client):
        session = client.sessions.start(request)
    follow(client, session, detach=detach, as_json=as_json)


def with_terminal_size(request: StartSession, *, attaches: bool) -> StartSession:
    """The request with the size of our terminal, if there is one."""
    if not os.isatty(1):
        return request
    columns, rows = (min(max(extent, 2), 1000) for extent in shutil.get_terminal_size())
    return replace(request, columns=columns, rows=rows, attaches=attaches)


def follow(client: Client, session: SessionInfo, *, detach: bool, as_json: bool = False) -> None:
    """Attach to a session that has just started, or stay long enough to see it fail."""
    output.tell(*session.notices)
    if not detach:
        _attach(client, session, watch=False)
        return
    latest = _ended_within(client, session, _EARLY_DEATH) or session
    if as_json:
        output.print_json(latest)
    elif not latest.exit_code:
        print(latest.name)
    if latest.exit_code:
        _report_end(client, session, latest)


@click.command()
@click.argument("session")
@click.option("--watch", is_flag=True, help="Look without typing, and without resizing it.")
@click.pass_obj
def attach(client: Client, session: str, watch: bool) -> None:
    """Join a session's terminal. Ctrl-] detaches; the wheel and PageUp scroll back.

    \b
    Example:
      agentctl attach review
    """
    found = client.sessions.get(session)
    require_terminal(f"use `agentctl screen {found.name}` to read it from a script")
    if found.state is State.EXITED:
        raise Conflict(
            "session_ended", f"{found.name} has ended", f"see `agentctl logs {found.name}`"
        )
    _attach(client, found, watch=watch)


def require_terminal(remedy: str) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise Invalid("no_terminal", "there is no terminal to attach to", remedy)


def _attach(client: Client, session: SessionInfo, *, watch: bool) -> None:
    columns, rows = os.get_terminal_size(0)
    term = os.environ.get("TERM") or "xterm"
    request = Attach(term, columns or 80, rows or 24, watch, todays_ssh_agent(client, session))
    try:
        _, master = client.terminal.attach(session.id, request)
    except (Conflict, Unavailable):
        if not _ended_within(client, session, 5):
            raise
    else:
        relay.show_terminal(master)
    if ended := _ended_within(client, session, _EARLY_DEATH):
        _report_end(client, session, ended)
    else:
        output.tell(f"{session.name} goes on; `agentctl attach {session.name}` returns to it")


def _ended_within(client: Client, session: SessionInfo, seconds: float) -> SessionInfo | None:
    try:
        return client.sessions.wait(session.id, timeout=seconds)
    except TimedOut:
        # With an exit code it has ended, and the daemon is only cleaning up after it.
        ending = client.sessions.get(session.id).exit_code is not None
        return client.sessions.wait(session.id) if ending else None


def _report_end(client: Client, started: SessionInfo, ended: SessionInfo) -> None:
    """The session's screen disappeared when it ended, so print its last lines again."""
    last_lines = client.terminal.logs(ended.id).splitlines()[-_LAST_LINES:]
    for line in last_lines:
        print(printable(line), file=sys.stderr if ended.exit_code else sys.stdout)
    output.tell(*ended.notices[len(started.notices) :])
    report_limits(ended)
    if ended.exit_code:
        cause = f"{ended.name} exited with status {ended.exit_code}"
        raise AgentdError("session_failed", cause, f"`agentctl logs {ended.id}` has all its output")
