"""`agentctl send`, `approve` and `deny`."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import DURATION
from agentd.errors import Conflict, NotFound
from agentd.protocol.messages import Approval, Send
from agentd.protocol.sessions import State
from agentd.protocol.text import printable

if TYPE_CHECKING:
    from agentd.protocol.conversations import ConversationInfo

TAKES_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
"""For a command whose TEXT may start with a dash."""


def text_from(argument: str) -> str:
    """The argument, or for `-` standard input without a BOM, CRs or the final newline."""
    if argument != "-":
        return argument
    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n").removesuffix("\n")


def _conversation(client: Client, name: str) -> "ConversationInfo | None":
    """The conversation of that name or id, unless a live terminal has the name."""
    try:
        found = client.conversations.get(name)
    except NotFound:
        return None
    except Conflict:  # several people's
        if _is_live_terminal(client, name):
            return None
        raise
    return None if found.state == "terminal" or _is_live_terminal(client, name) else found


def _is_live_terminal(client: Client, name: str) -> bool:
    with suppress(NotFound, Conflict):
        session = client.sessions.get(name)
        return session.terminal and session.state is not State.EXITED
    return False


@click.command(context_settings=TAKES_TEXT)
@click.argument("session")
@click.argument("text")
@click.option("--wait", is_flag=True, help="Wait for the agent's reply, and print it.")
@click.option("--command", is_flag=True, help="Let the agent's CLI obey a leading / or !.")
@click.option("--timeout", type=DURATION, help="Stay queued this long, even at a dialog.")
@click.option("--no-enter", is_flag=True, help="Type it without pressing Enter.")
@output.json_option
@click.pass_obj
def send(
    client: Client,
    session: str,
    text: str,
    wait: bool,
    command: bool,
    timeout: float | None,
    no_enter: bool,
    as_json: bool,
) -> None:
    """Type a message into a session, or send it to a conversation.

    With - as TEXT, read it from stdin. A message to an agent waits for the turn that is under way,
    and is never typed into a dialog.

    \b
    Example:
      agentctl send review --wait "now run the tests"
    """
    request = Send(text_from(text), not no_enter, command, wait, timeout)
    if conversation := _conversation(client, session):
        from agentd.ctl.chat import driving

        return driving.send(client, conversation, request, as_json=as_json)
    sent = client.messages.send(session, request)
    if as_json:
        output.print_json(sent)
    elif sent.reply is not None:
        print(printable(sent.reply))
    if not sent.confirmed:
        cause = "the message is unconfirmed: it was typed, and the program was not seen to take it"
        raise Conflict("unconfirmed", cause, f"look with `agentctl screen {session}`")


_id_option = click.option(
    "--id", "wanted", metavar="ID", help="Only if this request is still open."
)


@click.command()
@click.argument("session")
@click.option("--show", is_flag=True, help="Only show the request and its id.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask to confirm on a terminal.")
@click.option("--always", is_flag=True, help="In a conversation: allow the like from now on.")
@click.option(
    "--choose", multiple=True, type=int, metavar="N", help="Answer a question with this choice."
)
@_id_option
@output.json_option
@click.pass_obj
def approve(
    client: Client,
    session: str,
    show: bool,
    yes: bool,
    always: bool,
    choose: tuple[int, ...],
    wanted: str | None,
    as_json: bool,
) -> None:
    """Show what an agent asks to do, and allow it this once. Or answer its question.

    \b
    Examples:
      agentctl approve review
      agentctl approve review --choose 2
    """
    asks = os.isatty(0) and not (yes or wanted)
    if conversation := _conversation(client, session):
        from agentd.ctl.chat import driving

        request = driving.show_request(conversation, wanted, as_json=as_json)
        if choose and not show:
            driving.answer(client, conversation, request, [",".join(map(str, choose))])
        elif not show:
            driving.approve(client, conversation, request, always=always, asks=asks)
        return
    shown = _show(client, session, as_json=as_json)
    if show:
        return
    if always:
        cause = f"{session} is a terminal session, where an approval holds only once"
        raise Conflict("not_a_conversation", cause, "leave out --always")
    if asks and not choose:
        if shown.choices:
            choose = (click.prompt("Your choice", type=int, err=True),)
        else:
            click.confirm("Approve this?", abort=True, err=True)
    client.messages.approve(session, wanted or shown.id, choose)


@click.command()
@click.argument("session")
@_id_option
@output.json_option
@click.pass_obj
def deny(client: Client, session: str, wanted: str | None, as_json: bool) -> None:
    """Show what an agent asks to do, and refuse it. Or dismiss its question.

    \b
    Example:
      agentctl deny review
    """
    if conversation := _conversation(client, session):
        from agentd.ctl.chat import driving

        request = driving.show_request(conversation, wanted, as_json=as_json)
        return driving.deny(client, conversation, request)
    shown = _show(client, session, as_json=as_json)
    client.messages.deny(session, wanted or shown.id)


def _show(client: Client, session: str, *, as_json: bool) -> Approval:
    approval = client.messages.approval(session)
    if as_json:
        output.print_json(approval)
    else:
        parts = (approval.screen, f"Request {approval.id}:", approval.request or "(as above)")
        print(printable("\n".join(filter(None, parts))))
    sys.stdout.flush()
    return approval
