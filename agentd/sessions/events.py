"""What happens in the daemon, told to whoever is listening."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import structlog
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from agentd.people.slots import People
from agentd.protocol import wire
from agentd.protocol.daemon import Event
from agentd.store.database import Database
from agentd.store.events import EventLog

log = structlog.get_logger()

BACKLOG = 4096


class Events:
    def __init__(self, log: EventLog, people: People, database: Database) -> None:
        self.log = log
        self._database = database
        self._people = people
        self._listeners: set[MemoryObjectSendStream[Event]] = set()
        self._published: anyio.Event | None = None
        self.observers: list[Callable[[Event], None]] = []
        """Called at once with every event, which wakes no task. They neither wait nor raise."""

    def publish(
        self,
        type: str,
        *,
        person: str | None = None,
        project: str | None = None,
        session: str | None = None,
        slot: int | None = None,
        **data: Any,
    ) -> None:
        """Tell administrators and `person`. Inside a transaction, only once that is committed.

        Give their `slot` if they may have been removed since, and the name given to another.
        """
        self._database.on_commit(lambda: self._publish(type, person, project, session, slot, data))

    def _publish(
        self,
        type: str,
        person: str | None,
        project: str | None,
        session: str | None,
        slot: int | None,
        data: dict[str, Any],
    ) -> None:
        event = Event(type, time.time(), person, project, session, data, self.log.last + 1)
        if slot is None and person and (found := self._people.find(person)):
            slot = found.uid
        self.log.append(slot, json.dumps(wire.encode(event), default=str))
        if self._published:
            self._published.set()
            self._published = None
        subjects = {"person": person, "project": project, "session": session}
        log.info(
            type, **{key: value for key, value in (subjects | data).items() if value is not None}
        )
        for observer in self.observers:
            observer(event)
        for listener in list(self._listeners):
            try:
                listener.send_nowait(event)
            except anyio.WouldBlock:
                self._drop(listener)

    async def published(self) -> None:
        """Wait for the next event to be in the log."""
        self._published = self._published or anyio.Event()
        await self._published.wait()

    @contextmanager
    def listen(self) -> Iterator[MemoryObjectReceiveStream[Event]]:
        """All events, for the daemon's own use. A listener that is too far behind is cut off."""
        listener, events = anyio.create_memory_object_stream[Event](BACKLOG)
        self._listeners.add(listener)
        try:
            with events:
                yield events
        finally:
            self._drop(listener)

    def _drop(self, listener: MemoryObjectSendStream[Event]) -> None:
        self._listeners.discard(listener)
        listener.close()
