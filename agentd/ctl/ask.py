"""`agentctl ask`: one headless turn."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import click

from agentd.client import Client, NoDaemon
from agentd.client.conversations import across_restarts
from agentd.ctl import output, starting
from agentd.ctl.defaults import with_default_agent
from agentd.ctl.messages import TAKES_TEXT, text_from
from agentd.ctl.options import session_options, start_request
from agentd.ctl.private import with_daemon
from agentd.errors import Invalid
from agentd.protocol.messages import Answer, Ask
from agentd.protocol.text import printable


@click.command(context_settings=TAKES_TEXT)
@click.argument("where", metavar="PROJECT")
@click.argument("text")
@session_options
@click.option(
    "-a", "--agent", default="claude", metavar="AGENT", help="By default the project's, or claude."
)
@click.option("--channel", is_flag=True, help="Read-only, with a separate home.")
@click.option("--continue", "continue_last", is_flag=True, help="Continue your last ask here.")
@click.option("--conversation", metavar="ID", help="Continue this conversation.")
@output.json_option
@click.pass_obj
def ask(
    client: Client,
    /,
    where: str,
    text: str,
    channel: bool,
    continue_last: bool,
    conversation: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run one turn of an agent with no terminal, and print its answer.

    PROJECT may be . for the project that you are in. With - as TEXT, read it from stdin.
    Nobody is there to approve tool calls, so the agent may do all that its confinement allows.

    \b
    Examples:
      agentctl ask shop --plan "why does the checkout test fail?"
      git diff | agentctl ask . -a codex -
    """
    if continue_last and conversation:
        raise click.UsageError("give --continue or --conversation, not both")
    if options["project"] not in (None, where):
        raise click.UsageError("name the project once, as PROJECT")
    session = start_request(client, **options | {"project": None if where == "." else where})
    session = with_daemon(client, partial(with_default_agent, client, session))
    if session.agent == "shell" and options["agent"] != "shell":
        session = replace(session, agent=options["agent"])
    if session.agent == "shell":  # which the daemon would take for no choice at all
        cause = "the profile shell cannot answer a question"
        raise Invalid("not_an_agent", cause, "choose one with -a; see `agentctl agent list`")
    request = Ask(
        session, text_from(text), channel, conversation, continue_last, os.urandom(16).hex()
    )
    with starting.progress(client, f"asking {session.agent}"):
        answer = _answer(client, request)
    output.tell(*answer.session.notices)
    if as_json:
        output.print_json(answer)
    else:
        print(printable(answer.reply))


def _answer(client: Client, request: Ask) -> Answer:
    try:
        return with_daemon(client, partial(client.messages.ask, request))
    except NoDaemon as error:
        if error.code != "daemon_gone":
            raise
    output.tell("the daemon has gone away; the turn goes on, and this waits for its answer")
    wait = partial(client.messages.wait_for_answer, request.key or "")
    return across_restarts(wait)
