"""What happens in the daemon, told to whoever is listening."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import structlog
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from agentd.people.callers import Caller
from agentd.protocol.daemon import Event

log = structlog.get_logger()

BACKLOG = 4096


class Events:
    def __init__(self) -> None:
        self._listeners: dict[MemoryObjectSendStream[Event], Caller | None] = {}
        self.observers: list[Callable[[Event], None]] = []
        """Called at once with every event, which wakes no task. They neither wait nor raise."""

    def publish(
        self,
        type: str,
        *,
        person: str | None = None,
        project: str | None = None,
        session: str | None = None,
        **data: Any,
    ) -> None:
        """Tell administrators and `person`. A listener who is too far behind is cut off."""
        event = Event(type, time.time(), person, project, session, data)
        subjects = {"person": person, "project": project, "session": session}
        log.info(
            type, **{key: value for key, value in (subjects | data).items() if value is not None}
        )
        for observer in self.observers:
            observer(event)
        for listener, caller in list(self._listeners.items()):
            if caller is None or caller.admin or (caller.person and caller.person.name == person):
                try:
                    listener.send_nowait(event)
                except anyio.WouldBlock:
                    self._drop(listener)

    @contextmanager
    def listen(self, caller: Caller | None = None) -> Iterator[MemoryObjectReceiveStream[Event]]:
        """The events that `caller` may see; all of them, for the daemon's own use."""
        listener, events = anyio.create_memory_object_stream[Event](BACKLOG)
        self._listeners[listener] = caller
        try:
            with events:
                yield events
        finally:
            self._drop(listener)

    def hang_up_on(self, name: str) -> None:
        """End the streams that were opened with rights that this person may no longer have."""
        for listener, caller in list(self._listeners.items()):
            if caller and name in (caller.actor, caller.person and caller.person.name):
                self._drop(listener)

    def _drop(self, listener: MemoryObjectSendStream[Event]) -> None:
        self._listeners.pop(listener, None)
        listener.close()
