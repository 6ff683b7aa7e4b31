"""`agentctl denials`, `allow` and `forward`."""

import shlex

import click

from agentd.client import Client
from agentd.client.network import NetworkCalls
from agentd.ctl import output
from agentd.errors import NotFound
from agentd.protocol.network import AddForward, AllowedHost, Direction, Forward

PORT = click.IntRange(1, 65535)


@click.command()
@click.argument("session", required=False)
@click.option("--dismiss", is_flag=True, help="Also take them off the console's Home page.")
@output.json_option
@click.pass_obj
def denials(client: Client, session: str | None, dismiss: bool, as_json: bool) -> None:
    """List the hosts that sessions were refused.

    \b
    Example:
      agentctl denials review
    """
    if dismiss and not session:
        raise click.UsageError("--dismiss needs a SESSION")
    found = client.network.denials(session)
    if dismiss and session:
        client.network.dismiss_denials(session)
    if as_json:
        output.print_json(found)
        return
    rows = (
        (d.session, d.name, d.project, d.host, d.count, output.moment(d.last_at), d.allow)
        for d in found
    )
    output.table(("id", "session", "project", "host", "times", "last", "to allow"), rows)


@click.command()
@click.argument("words", nargs=-1, metavar="[SESSION] [HOST[:PORT]]...")
@click.option("-p", "--project", metavar="NAME", help="Change the project's list, not a session's.")
@click.option("--save", is_flag=True, help="Change the list of the session's project too.")
@click.option("--revoke", is_flag=True, help="Take the hosts off the list, and cut connections.")
@output.json_option
@click.pass_obj
def allow(
    client: Client,
    words: tuple[str, ...],
    project: str | None,
    save: bool,
    revoke: bool,
    as_json: bool,
) -> None:
    """Let a running session reach hosts. Without a host, list what it may reach.

    \b
    Examples:
      agentctl allow review example.org            ports 80 and 443, until it ends
      agentctl allow review --save example.org:22  and in its project from now on
      agentctl allow -p shop --revoke example.org:22
    """
    session, hosts = ("", words) if project or not words else (words[0], words[1:])
    if not project and _is_host_and_no_session(client, session):
        meant = shlex.join(["--revoke"] * revoke + list(words))
        raise NotFound(
            "no_such_session",
            f"{session!r} looks like a host, but the session has to come first",
            f"use `agentctl allow SESSION {meant}`, or `agentctl allow -p PROJECT {meant}`",
        )
    if not (project or session):
        raise click.UsageError("name a session, or a project with -p")
    if (save or revoke) and not hosts:
        raise click.UsageError("name the session first, and then one or more hosts")
    calls = NetworkCalls(client.connection)
    if revoke and save and not project:
        project = client.sessions.get(session).project
    if not hosts:
        allowed = calls.project_hosts(project) if project else calls.hosts(session)
    elif project:
        allowed = (calls.revoke_in_project if revoke else calls.allow_in_project)(project, hosts)
    else:
        allowed = calls.revoke(session, hosts) if revoke else calls.allow(session, hosts, save=save)
    _show_hosts(allowed, as_json=as_json)


def _is_host_and_no_session(client: Client, word: str) -> bool:
    """A session's name may have dots too."""
    if not {".", ":"} & set(word):
        return False
    return all(session.name != word for session in client.sessions.all(ended_too=True))


def _show_hosts(allowed: list[AllowedHost], *, as_json: bool) -> None:
    if as_json:
        output.print_json(allowed)
    else:
        output.table(("host", "from"), ((entry.host, entry.source) for entry in allowed))


@click.command()
@click.argument("session")
@click.argument("port", type=PORT, required=False)
@click.option("--to-host", is_flag=True, help="Let the session reach the host's PORT.")
@click.option("--listen", type=PORT, metavar="PORT", help="The port to listen on, if it differs.")
@click.option("--remove", is_flag=True, help="Close the forward, and cut its connections.")
@output.json_option
@click.pass_obj
def forward(
    client: Client,
    session: str,
    port: int | None,
    to_host: bool,
    listen: int | None,
    remove: bool,
    as_json: bool,
) -> None:
    """Publish a session's port on the host's loopback. Without PORT, list its forwards.

    \b
    Examples:
      agentctl forward web 3000             its development server, for your browser
      agentctl forward web --to-host 5432   the host's database, for the session
    """
    calls = NetworkCalls(client.connection)
    direction = Direction.TO_HOST if to_host else Direction.TO_SESSION
    shown: Forward | list[Forward]
    if port is None:
        if to_host or listen or remove:
            raise click.UsageError("name the port")
        shown = calls.forwards(session)
    elif remove:
        calls.remove_forward(session, direction, port)
        shown = calls.forwards(session)
    else:
        shown = calls.add_forward(session, AddForward(port, direction, listen))
    if as_json:
        output.print_json(shown)
    else:
        output.table(("from", "to"), map(_ends, shown if isinstance(shown, list) else [shown]))


def _ends(shown: Forward) -> tuple[str, str]:
    near, far = ("session", "host") if shown.direction is Direction.TO_HOST else ("host", "session")
    return f"{near} 127.0.0.1:{shown.listen}", f"{far} port {shown.port}"
