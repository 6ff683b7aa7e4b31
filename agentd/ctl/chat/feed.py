"""A conversation's events, read ahead in a thread, so that a signal never breaks the stream."""

import threading
from collections import deque

from agentd.client import Client
from agentd.errors import AgentdError, NotFound
from agentd.protocol.conversations import ConversationInfo
from agentd.protocol.transcript import (
    AnyEvent,
    OpenRequest,
    PermissionAnswer,
    QuestionAnswer,
    TurnEnded,
)


def closes(event: AnyEvent, request: OpenRequest) -> bool:
    if isinstance(event, PermissionAnswer | QuestionAnswer):
        return event.id == request.id
    return isinstance(event, TurnEnded) and event.turn == request.turn


def removed(conversation: ConversationInfo) -> NotFound:
    cause = f"{conversation.name} has been removed"
    return NotFound("no_such_conversation", cause, "start a new conversation")


class Feed:
    def __init__(self, client: Client, conversation: ConversationInfo, after: int) -> None:
        """What is already stored is here when this returns."""
        self._events = deque(client.conversations.transcript(conversation.id, after=after))
        self._arrived = threading.Event()
        self.error: AgentdError | None = None
        """Why no more events will come."""
        after = self._events[-1].number if self._events else after
        threading.Thread(target=self._read, args=(client, conversation, after), daemon=True).start()

    def has_news(self) -> bool:
        return bool(self._events or self.error)

    def has_closed(self, request: OpenRequest) -> bool:
        """Whether the end of a request is among the events that have not been taken yet."""
        return any(closes(event, request) for event in self._events.copy())

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether there is news."""
        self._arrived.clear()
        return self.has_news() or (self._arrived.wait(timeout) and self.has_news())

    def take(self) -> AnyEvent:
        while not self.wait():
            pass
        if self.error and not self._events:
            raise self.error
        return self._events.popleft()

    def _read(self, client: Client, conversation: ConversationInfo, after: int) -> None:
        try:
            for event in client.conversations.events(conversation.id, after=after):
                self._events.append(event)
                self._arrived.set()
            self.error = removed(conversation)
        except AgentdError as error:
            self.error = error
        self._arrived.set()
