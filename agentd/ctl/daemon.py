"""`agentctl status`, `events` and `shutdown`."""

import json
import select
from contextlib import suppress

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.errors import TimedOut
from agentd.kernel import processes
from agentd.protocol import wire
from agentd.protocol.daemon import MISSED

_TIMEOUT = 30


@click.command()
@output.json_option
@click.pass_obj
def status(client: Client, as_json: bool) -> None:
    """Show the daemon's version and folders, and who you are to it.

    \b
    Example:
      agentctl status --json
    """
    output.show(client.daemon.status(), as_json=as_json)


@click.command()
@click.option(
    "--after", type=click.IntRange(min=0), metavar="ID", help="Begin with the event after this one."
)
@output.project_filter
@output.json_option
@click.pass_obj
def events(client: Client, after: int | None, project: str | None, as_json: bool) -> None:
    """Print events as they happen, one to a line, each with its id.

    \b
    Examples:
      agentctl events --json
      agentctl events --after 4711
    """
    for event in client.daemon.events(after, project=project):
        if event.type == MISSED:
            output.tell(f"events after {event.data['after']}, up to {event.id}, are no longer kept")
        if as_json:
            line = json.dumps(wire.encode(event))
        else:
            about = {"person": event.person, "project": event.project, "session": event.session}
            items = (item for item in (about | event.data).items() if item[1] is not None)
            details = " ".join(f"{name}={output.cell(value)}" for name, value in items)
            line = f"{output.moment(event.at)} {event.type} {details} id={event.id}"
        print(line, flush=True)


@click.command()
@click.option("--stop-sessions", is_flag=True, help="Otherwise they keep running.")
@click.pass_obj
def shutdown(client: Client, stop_sessions: bool) -> None:
    """Stop the daemon.

    \b
    Example:
      agentctl shutdown --stop-sessions
    """
    before, pidfd = client.daemon.status(), None
    with suppress(ProcessLookupError):  # it is in another pid namespace
        pidfd = processes.pidfd_open(before.pid)
    client.daemon.shutdown(stop_sessions=stop_sessions)
    if pidfd is not None and not select.select([pidfd], [], [], _TIMEOUT)[0]:
        raise TimedOut(
            "still_running", f"the daemon is still there after {_TIMEOUT} s", "see its log"
        )
    if before.sessions and not stop_sessions:
        starter = "your next `agentctl run` or `exec`" if before.private else "its next start"
        output.tell(
            f"sessions that go on: {before.sessions}; {starter} brings the daemon back to them"
        )
