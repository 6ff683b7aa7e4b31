"""Reading a session's terminal, and pressing its keys, without attaching."""

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.private import with_past
from agentd.protocol.text import printable


@click.command()
@click.argument("session")
@output.json_option
@click.pass_obj
def screen(client: Client, session: str, as_json: bool) -> None:
    """Print what a session's terminal shows now.

    \b
    Example:
      agentctl screen review
    """
    shown = client.terminal.screen(session)
    if as_json:
        output.print_json(shown)
    else:
        print(printable(shown.text))


@click.command()
@click.argument("session")
@click.option("--tail", type=click.IntRange(1), metavar="N", help="Only the last N lines.")
@output.json_option
@click.pass_obj
def logs(client: Client, session: str, tail: int | None, as_json: bool) -> None:
    """Print a terminal session's scrollback, also after it has ended.

    \b
    Example:
      agentctl logs build --tail 20
    """
    whole = with_past(client, lambda: client.terminal.logs(session))
    text = "".join(whole.splitlines(keepends=True)[-(tail or 0) :])
    if as_json:
        output.print_json({"text": text})
    else:
        print(printable(text), end="")


@click.command()
@click.argument("session")
@click.argument("names", metavar="KEY...", nargs=-1, required=True)
@click.pass_obj
def keys(client: Client, session: str, names: tuple[str, ...]) -> None:
    """Press keys in a session, by tmux's names for them, whatever is on its screen.

    \b
    Example:
      agentctl keys build C-c
    """
    client.terminal.press(session, *names)
