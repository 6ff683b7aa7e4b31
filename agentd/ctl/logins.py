"""`agentctl login`: signing in to a CLI's subscription, or importing a login that exists."""

import os
from dataclasses import replace

import click

from agentd.client import Client
from agentd.client.logins import LoginCalls
from agentd.ctl import output, relay
from agentd.ctl.importing.command import bring_setup_of
from agentd.ctl.importing.logins import import_login
from agentd.ctl.options import PATH, search_path
from agentd.ctl.private import with_daemon
from agentd.errors import Invalid
from agentd.protocol.logins import LoginInfo, SignIn

import_option = click.option(
    "--import", "importing", is_flag=True, help="Copy the login that you have outside agentd."
)
from_option = click.option(
    "--from", "home", type=PATH, metavar="HOME", help="Import from this home, following no link."
)


@click.command()
@click.argument("agent")
@import_option
@from_option
@click.option("--status", is_flag=True, help="Only say whether you are signed in.")
@output.json_option
@click.argument("args", nargs=-1)
@click.pass_obj
def login(
    client: Client,
    agent: str,
    importing: bool,
    home: str | None,
    status: bool,
    as_json: bool,
    args: tuple[str, ...],
) -> None:
    """Sign in with your subscription, for all your sessions. ARGS go to the CLI's own sign-in.

    \b
    Examples:
      agentctl login claude
      agentctl login claude --import     your login and settings, from your home
      agentctl login codex -- --device-auth
    """
    calls = LoginCalls(client.connection)
    found = with_daemon(client, lambda: calls.get(agent))
    if importing or home:
        found = import_login(client, agent, None, home)
        found = replace(found, notices=(*bring_setup_of(client, agent, home), *found.notices))
    elif not status:
        found = sign_in(client, agent, None, args)
    report(found, as_json=as_json)


def sign_in(client: Client, agent: str, account: str | None, args: tuple[str, ...]) -> LoginInfo:
    if not (os.isatty(0) and os.isatty(1)):
        raise Invalid("no_terminal", "signing in needs a terminal", "use one, or --import")
    columns, rows = os.get_terminal_size(0)
    term = os.environ.get("TERM") or "xterm"
    request = SignIn(account, args, search_path(client), term, columns or 80, rows or 24)
    calls = LoginCalls(client.connection)
    begun, master = calls.begin(agent, request)
    if port := begun.callback_port:
        tunnel = f"ssh -L {port}:127.0.0.1:{port} {os.uname().nodename}"
        output.tell(f"the browser must reach port {port} here; from another machine: {tunnel}")
    if master is not None:
        relay.show_terminal(master)
    return calls.finish(agent)


def report(found: LoginInfo, *, as_json: bool) -> None:
    if as_json:
        output.print_json(found)
        return
    who = f"{found.account} is" if found.account else "you are"
    print(f"{who} {'signed' if found.signed_in else 'not signed'} in to {found.agent}")
    output.tell(*found.notices)
