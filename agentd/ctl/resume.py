"""`agentctl resume`: continues a conversation in a new terminal session."""

import os
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.defaults import unset_option
from agentd.ctl.options import (
    PATH,
    agent_option,
    session_options,
    start_request,
    todays_ssh_agent,
)
from agentd.ctl.private import with_daemon
from agentd.ctl.run import follow, require_terminal, with_terminal_size
from agentd.protocol.defaults import GRANTS, LIMITS, SECRETS
from agentd.protocol.messages import Adopt, Resume
from agentd.protocol.sessions import StartSession

_UNSETTABLE = (
    *(*GRANTS, *SECRETS, *LIMITS, "protect", "unprotect", "hide", "allow_hosts", "network"),
    *("env", "host_ports", "ssh_agent", "account", "provider"),
)


@click.command()
@click.argument("target", metavar="SESSION")
@click.argument("argv", nargs=-1)
@click.option("-d", "--detach", is_flag=True, help="Leave it running, and print its name.")
@click.option("--adopt", is_flag=True, help="SESSION is the id of a conversation in your own home.")
@click.option("--from", "home", type=PATH, help="With --adopt: that home, if it is not $HOME.")
@agent_option
@click.option("-n", "--name", help="A name for the session.")
@session_options
@unset_option(_UNSETTABLE, "Drop what it had for this option, as in --unset host-port.")
@output.json_option
@click.pass_obj
def resume(
    client: Client,
    /,
    target: str,
    argv: tuple[str, ...],
    detach: bool,
    adopt: bool,
    unset: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Start an ended session again, with its options and its conversation.

    It keeps the hosts, forwards and grants that were added meanwhile. An option adds to its list,
    or replaces its value. ARGV, after --, replaces the agent's arguments.

    \b
    Examples:
      agentctl resume review
      agentctl resume review --memory 8G --unset host-port
      agentctl resume --adopt -a claude 5c4c13a7-4398-48aa-be20-c2deb2b58fd3
    """
    if unset if adopt else options["home"]:
        raise click.UsageError("--from goes only with --adopt, and --unset only without it")
    if not detach:
        require_terminal("use `resume -d`")
    home = options.pop("home") or (
        os.environ.get("HOME") if client.connection.is_own_account else None
    )
    start = with_terminal_size(start_request(client, **options, argv=argv), attaches=not detach)
    if adopt:
        session = with_daemon(client, lambda: client.messages.adopt(Adopt(start, target, home)))
    else:
        old = with_daemon(client, lambda: client.sessions.get(target))
        terminal = start.columns, start.rows, start.search_path, start.attaches
        # Not today's locale, which would replace a variable that was given with --env.
        options["env"] = dict(options["env"])
        again = Resume(
            argv, *terminal, StartSession(**options), unset, todays_ssh_agent(client, old)
        )
        session = client.messages.resume(old.id, again)
    follow(client, session, detach=detach, as_json=as_json)
