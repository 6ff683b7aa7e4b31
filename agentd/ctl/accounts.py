"""`agentctl account`: provider accounts that several people share."""

import os

import click

from agentd.client import Client
from agentd.client.accounts import AccountCalls
from agentd.ctl import logins, output, relay
from agentd.ctl.importing.logins import import_login
from agentd.errors import Conflict
from agentd.protocol.logins import AddAccount, ChangeAccount, OpenUsage
from agentd.protocol.text import printable

_managers = click.option(
    "--manager",
    "managers",
    multiple=True,
    metavar="PERSON",
    help="Who may sign it in and share it.",
)
_users = click.option(
    "--user",
    "users",
    multiple=True,
    metavar="PERSON|@GROUP",
    help="Who may use it, besides managers.",
)
_OWN_SCREEN, _USUAL_SCREEN = b"\x1b[?1049h", b"\x1b[m\x1b[?1049l"


@click.group()
def account() -> None:
    """Share one subscription or key among several people's sessions.

    \b
    Example:
      agentctl run -a claude --account team
    """


@account.command()
@click.argument("name")
@click.option("-a", "--agent", metavar="AGENT", help="The CLI whose subscription it is.")
@_managers
@_users
@click.option("--default", is_flag=True, help="Make it the daemon's default account.")
@output.json_option
@click.pass_obj
def add(
    client: Client,
    name: str,
    agent: str | None,
    managers: tuple[str, ...],
    users: tuple[str, ...],
    default: bool,
    as_json: bool,
) -> None:
    """Administrators: add an account. Without --user, everyone may use it.

    \b
    Example:
      agentctl account add team -a claude --manager alice
    """
    added = AccountCalls(client.connection).add(AddAccount(name, agent, managers, users, default))
    output.show(added, as_json=as_json)


@account.command("list")
@output.json_option
@click.pass_obj
def list_accounts(client: Client, as_json: bool) -> None:
    """List the accounts that you may use.

    \b
    Example:
      agentctl account list
    """
    accounts = AccountCalls(client.connection).all()
    if as_json:
        output.print_json(accounts)
        return
    rows = (
        (
            a.name,
            a.agent,
            a.signed_in,
            a.managers,
            "everyone" if a.everyone else (*a.users, *(f"@{name}" for name in a.groups)),
            a.sessions,
            ("the daemon",) * a.default + a.default_for,
        )
        for a in accounts
    )
    columns = ("name", "agent", "signed in", "managers", "users", "sessions", "default for")
    output.table(columns, rows)


@account.command("set")
@click.argument("name")
@_managers
@_users
@click.option("--everyone/--not-everyone", default=None, help="Whether all people may use it.")
@click.option(
    "--default/--not-default",
    default=None,
    help="Administrators: whether it serves those who have no other account, key or login.",
)
@output.json_option
@click.pass_obj
def change(
    client: Client,
    name: str,
    managers: tuple[str, ...],
    users: tuple[str, ...],
    everyone: bool | None,
    default: bool | None,
    as_json: bool,
) -> None:
    """Replace an account's managers or users, and stop the sessions of those who lose access.

    \b
    Examples:
      agentctl account set team --user bob --user carol
      agentctl account set team --default
    """
    request = ChangeAccount(managers or None, users or None, everyone, default)
    output.show(AccountCalls(client.connection).change(name, request), as_json=as_json)


@account.command()
@click.argument("name")
@output.json_option
@click.pass_obj
def remove(client: Client, name: str, as_json: bool) -> None:
    """Delete an account with its login and keys, and stop the sessions that use it.

    \b
    Example:
      agentctl account remove team
    """
    removed = AccountCalls(client.connection).remove(name)
    if as_json:
        output.print_json(removed)


@account.command()
@click.argument("name")
@logins.import_option
@logins.from_option
@output.json_option
@click.argument("args", nargs=-1)
@click.pass_obj
def login(
    client: Client,
    name: str,
    importing: bool,
    home: str | None,
    as_json: bool,
    args: tuple[str, ...],
) -> None:
    """Managers: sign an account in. ARGS go to the CLI's own sign-in.

    \b
    Example:
      agentctl account login team
    """
    agent = AccountCalls(client.connection).get(name).agent
    if agent is None:
        cause = f"{name} holds only providers' keys, and has no subscription"
        raise Conflict("no_login", cause, f"use `agentctl secret set PROVIDER --account {name}`")
    if importing or home:
        done = import_login(client, agent, name, home)
    else:
        done = logins.sign_in(client, agent, name, args)
    logins.report(done, as_json=as_json)


@account.command()
@click.argument("name")
@click.option("--text", "as_text", is_flag=True, help="Managers: print text, as users get it.")
@output.json_option
@click.pass_obj
def usage(client: Client, name: str, as_text: bool, as_json: bool) -> None:
    """Show how much of a subscription is used. A manager gets a live terminal.

    \b
    Example:
      agentctl account usage team
    """
    calls = AccountCalls(client.connection)
    if as_json:
        output.print_json(calls.usage(name))
    elif as_text or not (os.isatty(0) and os.isatty(1) and calls.get(name).managed):
        print(printable(calls.usage(name).text))
    else:
        columns, rows = os.get_terminal_size(0)
        _, master = calls.open_terminal(name, OpenUsage(columns or 80, rows or 24))
        relay.write_all(1, _OWN_SCREEN)
        try:
            relay.show_terminal(master)
        finally:
            relay.write_all(1, _USUAL_SCREEN)
