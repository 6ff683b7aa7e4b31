"""`send`, `approve`, `deny` and `answer`, for a conversation."""

import math
import os
import sys
import time
from collections.abc import Sequence

import click

from agentd.client import Client, describing
from agentd.ctl import output
from agentd.ctl.chat import answers
from agentd.ctl.chat.feed import Feed
from agentd.ctl.chat.view import View
from agentd.errors import Conflict, Invalid, TimedOut
from agentd.protocol import transcript as events
from agentd.protocol import wire
from agentd.protocol.conversations import AnswerRequest, ConversationInfo, SendMessage, TurnInfo
from agentd.protocol.messages import Send, Sent
from agentd.protocol.text import printable


def send(client: Client, conversation: ConversationInfo, request: Send, *, as_json: bool) -> None:
    name = conversation.name
    if not request.submit:
        cause = f"{name} is a conversation, and has no input box"
        raise Invalid("no_terminal", cause, "leave out --no-enter")
    if request.wait and request.timeout is None and conversation.requests:
        raise describing.still_open(conversation.requests[0], name)
    message = SendMessage(request.text, command=request.command)
    turn = client.conversations.send(conversation.id, message)
    reply = _reply(client, conversation, turn, request.timeout) if request.wait else None
    if as_json:
        output.print_json(wire.encode(Sent(True, reply)) | {"turn": turn.number})
    elif reply is not None:
        print(printable(reply))


def _reply(
    client: Client, conversation: ConversationInfo, turn: TurnInfo, timeout: float | None
) -> str:
    name, deadline = conversation.name, time.monotonic() + (timeout or math.inf)
    feed, parts = Feed(client, conversation, turn.first_event), [""]
    while (left := deadline - time.monotonic()) > 0:
        if not feed.wait(min(left, 60)):
            continue
        match event := feed.take():
            case events.PermissionRequest() | events.AgentQuestion() if not feed.has_closed(event):
                output.tell(f"{name} waits for an answer; {describing.how_to_answer(event, name)}")
            case _ if event.turn != turn.number:
                pass
            case events.AgentText():
                parts[-1] += event.text
            case events.ToolUse() if parts[-1]:
                parts.append("")
            case events.Notice():
                output.tell(event.text)
            case events.TurnEnded(reason="completed"):
                return "\n".join(part.removesuffix("\n") for part in parts if part)
            case events.TurnEnded():
                raise describing.failure(event, name)
    cause = f"the message arrived, and turn {turn.number} of {name} has not ended"
    raise TimedOut("timed_out", cause, f"do not send it again; see `agentctl transcript {name}`")


def show_request(
    conversation: ConversationInfo, wanted: str | None, *, as_json: bool
) -> events.OpenRequest:
    """Print the oldest open request, or the one with that id."""
    name = conversation.name
    request = next((each for each in conversation.requests if wanted in (None, each.id)), None)
    if request is None and wanted:
        cause = f"{name} has no open request {wanted}"
        raise Conflict("dialog_changed", cause, f"see `agentctl approve {name} --show`")
    if request is None:
        cause = f"{name} is {conversation.state}, and asks for nothing"
        raise Conflict("no_dialog", cause, f"see `agentctl transcript {name}`")
    if as_json:
        output.print_json(request)
    else:
        view = View()
        view.line(f"Request {request.id}")
        view.show(request)
    sys.stdout.flush()
    return request


def approve(
    client: Client,
    conversation: ConversationInfo,
    request: events.OpenRequest,
    *,
    always: bool,
    asks: bool,
) -> None:
    if isinstance(request, events.AgentQuestion):
        cause = f"{conversation.name} asks a question, not for a permission"
        raise Conflict("bad_answer", cause, describing.how_to_answer(request, conversation.name))
    if always:
        output.tell(f"for the rest of the conversation, this allows {answers.scope_of(request)}")
    if asks:
        click.confirm("Approve this?", abort=True, err=True)
    decision: events.Decision = "allow_always" if always else "allow"
    client.conversations.answer(conversation.id, AnswerRequest(request.id, decision))


def deny(client: Client, conversation: ConversationInfo, request: events.OpenRequest) -> None:
    client.conversations.answer(conversation.id, AnswerRequest(request.id, "deny"))


def answer(
    client: Client,
    conversation: ConversationInfo,
    request: events.OpenRequest,
    words: Sequence[str],
) -> None:
    name = conversation.name
    if not isinstance(request, events.AgentQuestion):
        cause = f"{name} asks for a permission, not a question"
        raise Conflict("bad_answer", cause, describing.how_to_answer(request, name))
    if words or not request.fields:
        given = answers.from_words(request, words)
    elif os.isatty(0):
        given = answers.asked_for(request, _ask)
    else:
        remedy = f"give one, as in `agentctl answer {name} 1`, or FIELD=VALUE"
        raise Invalid("bad_answer", "no value was given", remedy)
    client.conversations.answer(conversation.id, given)


def _ask(prompt: str) -> str:
    return str(click.prompt(prompt, "", show_default=False, prompt_suffix="", err=True))
