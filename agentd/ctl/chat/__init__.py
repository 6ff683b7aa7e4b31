"""`agentctl chat`. Its parts are imported when it runs, so that help and completion stay quick."""

import os
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import PATH, conversation_options


@click.command()
@conversation_options
@click.option("-n", "--name", help="A name for the conversation, or that of one to go on with.")
@click.option("--attach", "files", multiple=True, type=PATH, help="Send it with the first message.")
@click.option("--terminal", is_flag=True, help="Go on in the CLI's own terminal first.")
@output.json_option
@click.pass_obj
def chat(
    client: Client, /, files: tuple[str, ...], terminal: bool, as_json: bool, **options: Any
) -> None:
    """Talk to an agent, and see its work as it streams.

    Ctrl-C cancels the turn. Ctrl-D leaves, and the conversation stays. /help lists the commands.

    From a pipe, each line is a message. Replies go to stdout and the rest to stderr, and whatever
    the agent asks is denied. With --json, each event is a line of JSON.

    \b
    Examples:
      agentctl chat -n review                    start it, or go on with it
      agentctl chat -a codex --attach shot.png
      echo "run the tests" | agentctl chat -n review
    """
    from agentd.client import composing
    from agentd.ctl import run
    from agentd.ctl.chat import interactive, opening, piped, view

    if terminal:
        run.require_terminal("leave out --terminal")
    attached = [*map(composing.of_file, files)]
    conversation = opening.find_or_start(client, opening.request_from(client, options))
    is_interactive = os.isatty(0)
    with view.JsonView() if as_json else view.View(split=not is_interactive) as shown:
        if is_interactive:
            interactive.Chat(client, conversation, shown, attached).run(terminal=terminal)
        else:
            piped.run(client, conversation, shown, attached)
