"""Calls about conversations and transcripts."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar
from uuid import uuid4

from agentd.client.connection import Calls, NoDaemon, route
from agentd.protocol import wire
from agentd.protocol.conversations import (
    AnswerRequest,
    Cancel,
    ConversationInfo,
    SendMessage,
    StartConversation,
    TurnInfo,
)
from agentd.protocol.history import AskDiff, AskUndo, Diff, Undone
from agentd.protocol.messages import Resume
from agentd.protocol.sessions import SessionInfo
from agentd.protocol.transcript import AnyEvent, TurnEnded

T = TypeVar("T")

RESTART_TIMEOUT = 60.0
"""How long a call that is safe to repeat waits for the daemon to come back."""
PAGE = 1000


class ConversationCalls(Calls):
    """`name` is a conversation's name or id. `send`, `answer` and the streams outlast a restart."""

    def start(self, request: StartConversation) -> ConversationInfo:
        return self._call(ConversationInfo, "POST", route("conversations"), request)

    def all(self, *, project: str | None = None) -> list[ConversationInfo]:
        """With `project`, those in it. Its owner then gets other people's too."""
        return self._call(list[ConversationInfo], "GET", route("conversations"), project=project)

    def get(self, name: str) -> ConversationInfo:
        return self._call(ConversationInfo, "GET", route("conversations", name))

    def remove(self, name: str) -> None:
        self._call(type(None), "DELETE", route("conversations", name))

    def send(self, name: str, message: SendMessage | str) -> TurnInfo:
        """Queue a message. Without a key it gets a random one, so that it is sent only once."""
        request = SendMessage(message) if isinstance(message, str) else message
        request = replace(request, key=request.key or uuid4().hex)
        path = route("conversations", name, "turns")
        return across_restarts(lambda: self._call(TurnInfo, "POST", path, request))

    def turns(self, name: str) -> list[TurnInfo]:
        path, found = route("conversations", name, "turns"), list[TurnInfo]()
        while page := self._call(
            list[TurnInfo], "GET", path, after=found[-1].number if found else 0
        ):
            found += page
        return found

    def cancel(self, name: str, turn: int | None = None) -> list[TurnInfo]:
        """Returns the turns that were cancelled, once they have ended."""
        path = route("conversations", name, "cancel")
        return self._call(list[TurnInfo], "POST", path, Cancel(turn))

    def answer(self, name: str, request: AnswerRequest) -> None:
        """To give the same answer again changes nothing."""
        path = route("conversations", name, "answer")
        across_restarts(lambda: self._call(type(None), "POST", path, request))

    def diff(self, name: str, turn: int, request: AskDiff | None = None) -> Diff:
        """What that turn changed, whatever has happened since."""
        path = route("conversations", name, "turns", str(turn), "diff")
        return self._call(Diff, "POST", path, request)

    def undo(self, name: str, turn: int, request: AskUndo | None = None) -> Undone:
        """Revert that turn alone. What an undo may not take back is no error, but is in `left`."""
        path = route("conversations", name, "turns", str(turn), "undo")
        return self._call(Undone, "POST", path, request)

    def sleep(self, name: str) -> ConversationInfo:
        return self._call(ConversationInfo, "POST", route("conversations", name, "sleep"))

    def open_terminal(self, name: str, request: Resume | None = None) -> SessionInfo:
        return self._call(SessionInfo, "POST", route("conversations", name, "terminal"), request)

    def transcript(self, name: str, *, after: int = 0, last: int | None = None) -> list[AnyEvent]:
        """What is stored of a conversation or a session: all after a number, or the last few."""
        path, found = route("transcripts", name), list[AnyEvent]()
        page = self._call(list[AnyEvent], "GET", path, after=after, last=last, limit=PAGE)
        while page:
            found += page
            page = self._call(list[AnyEvent], "GET", path, after=page[-1].number, limit=PAGE)
        return found[-last:] if last else found

    def events(self, name: str, *, after: int = 0) -> Iterator[AnyEvent]:
        """Every event after that number, as it comes. It ends with the session, or a removal."""
        path = route("transcripts", name, "events")
        while True:
            for line in across_restarts(lambda: self._connection.lines(path, after=after)):  # noqa: B023
                if line == b"event: end":
                    return
                if line.startswith(b"data: "):
                    event: AnyEvent = wire.decode(AnyEvent, json.loads(line[6:]))  # type: ignore[arg-type]
                    after = event.number
                    yield event

    def follow(self, turn: TurnInfo, *, after: int = 0) -> Iterator[AnyEvent]:
        """The events of one turn, to its end."""
        for event in self.events(turn.conversation, after=max(after, turn.first_event - 1)):
            if event.turn == turn.number:
                yield event
                if isinstance(event, TurnEnded):
                    return


def across_restarts(call: Callable[[], T]) -> T:
    """Repeat a call until the daemon answers."""
    deadline = None
    while True:
        try:
            return call()
        except NoDaemon as error:
            if deadline is None or error.code == "daemon_gone":
                deadline = time.monotonic() + RESTART_TIMEOUT
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
