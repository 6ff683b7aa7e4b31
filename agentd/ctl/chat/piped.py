"""`agentctl chat` with its messages from a pipe or a file."""

import sys
from collections.abc import Iterator

from agentd.client import Client, describing
from agentd.client.conversations import across_restarts
from agentd.ctl import output
from agentd.ctl.chat import answers
from agentd.ctl.chat.feed import removed
from agentd.ctl.chat.view import View
from agentd.errors import Conflict
from agentd.protocol import transcript as events
from agentd.protocol.conversations import AnswerRequest, Attachment, ConversationInfo, SendMessage


def run(
    client: Client, conversation: ConversationInfo, view: View, attached: list[Attachment]
) -> None:
    """No line is a command: it may be anybody's, and /attach would read the caller's files."""
    unfinished = []
    for line in _lines():
        ended = _turn(client, conversation, view, SendMessage(line, attachments=tuple(attached)))
        attached = []
        if ended.reason != "completed":
            unfinished.append(str(ended.turn))
    if unfinished:
        cause = f"turn{'s' * (len(unfinished) > 1)} {', '.join(unfinished)} did not complete"
        raise Conflict("turn_failed", cause, f"see `agentctl transcript {conversation.name}`")


def _lines() -> Iterator[str]:
    for raw in sys.stdin.buffer if sys.stdin else ():
        if (line := raw.decode("utf-8-sig", "replace").rstrip("\r\n")).strip():
            yield line


def _turn(
    client: Client, conversation: ConversationInfo, view: View, message: SendMessage
) -> events.TurnEnded:
    now = across_restarts(lambda: client.conversations.get(conversation.id))
    if now.requests:
        raise describing.still_open(now.requests[0], now.name)
    turn = client.conversations.send(now.id, message).number
    try:
        for event in client.conversations.events(now.id, after=now.last_event):
            if event.turn in (0, turn):
                view.show(event, echo=event.type != "message")
            match event:
                case events.TurnEnded() if event.turn == turn:
                    return event
                case events.PermissionRequest(automatic=False) | events.AgentQuestion():
                    _refuse(client, now, event, turn)
    except KeyboardInterrupt:
        answers.cancel(client, now.id, turn)
        raise
    raise removed(now)


def _refuse(
    client: Client, conversation: ConversationInfo, request: events.OpenRequest, turn: int
) -> None:
    its_id, name = conversation.id, conversation.name
    if request.turn != turn:  # it is somebody else's to answer, and ours would wait behind it
        if request in across_restarts(lambda: client.conversations.get(its_id)).requests:
            answers.cancel(client, its_id, turn)
            raise describing.still_open(request, name)
    elif answers.give(client, its_id, AnswerRequest(request.id, "deny")):
        remedy = f"run `agentctl chat -n {name}` on a terminal"
        if isinstance(request, events.PermissionRequest):
            remedy += ", or start a conversation with --auto-approve"
        output.tell(f"denied, as nobody is here to answer; {remedy}")
