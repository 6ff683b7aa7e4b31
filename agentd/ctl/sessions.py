"""Listing, awaiting and stopping sessions."""

import time
from functools import partial

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import DURATION
from agentd.ctl.private import mention_private_sessions, with_past
from agentd.errors import Conflict
from agentd.protocol.budgets import dollars
from agentd.protocol.sessions import SessionInfo, State


@click.command()
@click.option("-a", "--all", "ended_too", is_flag=True, help="Also those that have ended.")
@output.project_filter
@output.json_option
@click.pass_obj
def ps(client: Client, ended_too: bool, project: str | None, as_json: bool) -> None:
    """List your sessions; for an administrator, everybody's.

    With -p it adds their cost, and a project's owner gets everybody's sessions in it. The owner
    can give their ids to `show`, `wait` and `stop`.

    \b
    Examples:
      agentctl ps --all
      agentctl ps -p shop
    """
    listing = partial(client.sessions.all, ended_too=ended_too, project=project)
    sessions = with_past(client, listing) if ended_too else listing()
    if as_json:
        return output.print_json(sessions)
    mention_private_sessions(client)
    now, headings = time.time(), ["id", "name", "person", "project", "agent", "state", "age"]
    rows: list[list[object]] = [
        [s.id, s.name, s.person, s.project, s.agent, _state(s), output.age(now - s.started_at)]
        for s in sessions
    ]
    if project is not None:
        headings.append("cost")
        rows = [[*row, _cost(s)] for row, s in zip(rows, sessions, strict=True)]
    if any(session.worktree for session in sessions):
        from agentd.ctl.worktrees import branch_of  # not at the top: `ps` starts faster without it

        worktrees = client.history.worktrees(state=True, used=not ended_too)
        headings.append("branch")
        rows = [[*row, branch_of(s, worktrees)] for row, s in zip(rows, sessions, strict=True)]
    output.table(headings, rows)


def _cost(session: SessionInfo) -> list[str]:
    parts = ["unknown" if session.cost is None else dollars(session.cost)] if session.tokens else []
    return parts + ([f"{dollars(session.reported_cost)} reported"] if session.reported_cost else [])


def _state(session: SessionInfo) -> str:
    details = [str(item) for item in (session.exit_code, session.ended_by) if item is not None]
    details += [f"by {session.stopped_by}"] if session.stopped_by else []
    details += ["resumable"] if session.resumable else []
    return f"{session.state} ({', '.join(details)})" if details else session.state


@click.command()
@click.argument("session")
@output.json_option
@click.pass_obj
def show(client: Client, session: str, as_json: bool) -> None:
    """Show one session, by name or id.

    \b
    Example:
      agentctl show review --json
    """
    output.show(with_past(client, partial(client.sessions.get, session)), as_json=as_json)


@click.command()
@click.argument("session")
@click.option(
    "--for",
    "states",
    type=click.Choice([state.value for state in State]),
    multiple=True,
    default=[State.EXITED.value],
    help="The state to wait for; repeat it for any of several. By default, exited.",
)
@click.option("--timeout", type=DURATION, help="Give up after this long, as 30s.")
@output.json_option
@click.pass_obj
def wait(
    client: Client, session: str, states: tuple[str, ...], timeout: float | None, as_json: bool
) -> None:
    """Wait until a session is in a state.

    \b
    Example:
      agentctl wait review --for idle --for waiting --timeout 10m
    """
    with output.progress(f"waiting until {session} is {' or '.join(states)}"):
        reached = client.sessions.wait(session, [*map(State, states)], timeout)
    if as_json:
        output.print_json(reached)
    else:
        print(_state(reached))
    if reached.state is State.EXITED and State.EXITED not in states:
        cause = f"{reached.name} ended before it was {' or '.join(states)}"
        raise Conflict("session_ended", cause, f"see `agentctl logs {reached.name}`")


@click.command()
@click.argument("sessions", metavar="SESSION...", nargs=-1, required=True)
@click.option("--grace", type=DURATION, help="How long its processes have before they are killed.")
@output.json_option
@click.pass_obj
def stop(client: Client, sessions: tuple[str, ...], grace: float | None, as_json: bool) -> None:
    """End every process of a session. A project's owner can stop a colleague's, by its id.

    \b
    Example:
      agentctl stop review
    """
    found = [client.sessions.get(session) for session in sessions]
    with output.progress("stopping"):
        stopped = [client.sessions.stop(session.id, grace) for session in found]
    if as_json:
        output.print_json(stopped if len(stopped) > 1 else stopped[0])
    else:
        for before, after in zip(found, stopped, strict=True):
            output.tell(*after.notices[len(before.notices) :])
