"""`agentctl resume`: continues a conversation in a new terminal session."""

import os
from typing import Any

import click
from click.core import ParameterSource

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import PATH, agent_option, session_options, start_request
from agentd.ctl.private import with_daemon
from agentd.ctl.run import follow, require_terminal, with_terminal_size
from agentd.protocol.messages import Adopt, Resume


@click.command()
@click.argument("target", metavar="SESSION")
@click.argument("argv", nargs=-1)
@click.option("-d", "--detach", is_flag=True, help="Leave it running, and print its name.")
@click.option("--adopt", is_flag=True, help="SESSION is the id of a conversation in your own home.")
@click.option("--from", "home", type=PATH, help="With --adopt: that home, if it is not $HOME.")
@agent_option
@click.option("-n", "--name", help="With --adopt: a name for the session.")
@session_options
@output.json_option
@click.pass_obj
def resume(
    client: Client,
    /,
    target: str,
    argv: tuple[str, ...],
    detach: bool,
    adopt: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Start an ended session again, with its options and its conversation.

    ARGV, after --, replaces the agent's arguments. The other options of `run` go with --adopt.

    \b
    Examples:
      agentctl resume review
      agentctl resume --adopt -a claude 5c4c13a7-4398-48aa-be20-c2deb2b58fd3
    """
    source = click.get_current_context().get_parameter_source
    if not adopt and any(source(name) is not ParameterSource.DEFAULT for name in options):
        raise click.UsageError("a resumed session keeps its options; give them only with --adopt")
    if not detach:
        require_terminal("use `resume -d`")
    home = options.pop("home") or (None if client.connection.act_as else os.environ.get("HOME"))
    start = with_terminal_size(start_request(**options, argv=argv), attaches=not detach)
    if adopt:
        session = with_daemon(client, lambda: client.messages.adopt(Adopt(start, target, home)))
    else:
        again = Resume(argv, start.columns, start.rows, start.search_path, start.attaches)
        session = with_daemon(client, lambda: client.messages.resume(target, again))
    follow(client, session, detach=detach, as_json=as_json)
