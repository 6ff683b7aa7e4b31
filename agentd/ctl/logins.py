"""`agentctl login`: signing in to a CLI's subscription, or importing a login that exists."""

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

import click

from agentd.client import Client
from agentd.client.logins import LoginCalls
from agentd.ctl import output, relay
from agentd.ctl.options import PATH, search_path
from agentd.ctl.private import with_daemon
from agentd.errors import Invalid, NotFound
from agentd.kernel.beneath import closing, read_file, read_handle
from agentd.protocol.logins import MAX_FILE, ImportLogin, LoginFiles, LoginInfo, SignIn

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
    elif not status:
        found = sign_in(client, agent, None, args)
    report(found, as_json=as_json)


def sign_in(client: Client, agent: str, account: str | None, args: tuple[str, ...]) -> LoginInfo:
    if not (os.isatty(0) and os.isatty(1)):
        raise Invalid("no_terminal", "signing in needs a terminal", "use one, or --import")
    columns, rows = os.get_terminal_size(0)
    term = os.environ.get("TERM") or "xterm"
    request = SignIn(account, args, search_path(), term, columns or 80, rows or 24)
    calls = LoginCalls(client.connection)
    begun, master = calls.begin(agent, request)
    if port := begun.callback_port:
        tunnel = f"ssh -L {port}:127.0.0.1:{port} {os.uname().nodename}"
        output.tell(f"the browser must reach port {port} here; from another machine: {tunnel}")
    if master is not None:
        relay.show_terminal(master)
    return calls.finish(agent)


def import_login(client: Client, agent: str, account: str | None, home: str | None) -> LoginInfo:
    if client.connection.act_as and not home:
        cause = f"that would give your own login to {client.connection.act_as}"
        raise Invalid("whose_login", cause, "name the home to import from, with --from")
    calls = LoginCalls(client.connection)
    files = calls.files(agent)
    credential = _read(files, files.credential, home)
    if credential is None:
        cause = f"there is no login to {agent} in {_locate(files, files.credential, home)}"
        raise NotFound("no_login", cause, "sign in instead, without --import")
    found = {path: _read(files, path, home) for path in (() if account else files.settings)}
    settings = {path: text for path, text in found.items() if text is not None}
    done = calls.bring_in(agent, ImportLogin(credential, settings, account, search_path()))
    warning = "a login can be refreshed from one place only: sign in again for use outside agentd"
    return replace(done, notices=(*done.notices, warning))


def report(found: LoginInfo, *, as_json: bool) -> None:
    if as_json:
        output.print_json(found)
        return
    who = f"{found.account} is" if found.account else "you are"
    print(f"{who} {'signed' if found.signed_in else 'not signed'} in to {found.agent}")
    output.tell(*found.notices)


def _locate(files: LoginFiles, path: str, home: str | None) -> Path:
    moved = None if home else os.environ.get(files.config_variable)
    if moved and PurePosixPath(path).is_relative_to(files.config_folder):
        return Path(moved, PurePosixPath(path).relative_to(files.config_folder))
    return Path(home or Path.home(), path)


def _read(files: LoginFiles, path: str, home: str | None) -> str | None:
    """Follows no link beneath `home`: its owner could link to a file that only the caller reads."""
    located = _locate(files, path, home)
    try:
        with closing(os.open(home or located, os.O_PATH)) as opened:
            content = read_file(opened, path, MAX_FILE) if home else read_handle(opened, MAX_FILE)
        return content.decode("utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        fault = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        remedy = "make it a plain UTF-8 file that you can read, or move it aside"
        raise Invalid("bad_import", f"cannot import {located}: {fault}", remedy) from None
