"""Speaking to the program in a session."""

import sys

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.errors import Conflict
from agentd.protocol.messages import Send


def text_from(argument: str) -> str:
    """The text itself or, for `-`, standard input as an editor may have saved it."""
    if argument != "-":
        return argument
    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n").removesuffix("\n")


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("session")
@click.argument("text")
@click.option("--no-enter", is_flag=True, help="Type it without pressing Enter.")
@output.json_option
@click.pass_obj
def send(client: Client, session: str, text: str, no_enter: bool, as_json: bool) -> None:
    """Type a message into a session and press Enter. With - as TEXT, read it from stdin.

    \b
    Example:
      agentctl send review "now run the tests"
    """
    sent = client.messages.send(session, Send(text_from(text), submit=not no_enter))
    if as_json:
        output.print_json(sent)
    if not sent.confirmed:
        cause = "the message is unconfirmed: it was typed, and the program showed no reaction"
        raise Conflict("unconfirmed", cause, f"look with `agentctl screen {session}`")
