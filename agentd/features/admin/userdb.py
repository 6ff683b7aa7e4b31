"""Keeping the slots' names on the host in step with the slot table."""

from pathlib import Path

import anyio.abc
import structlog

from agentd.people import userdb
from agentd.people.slots import People
from agentd.sessions.events import Events
from agentd.sessions.hooks import Service

log = structlog.get_logger()


class SlotNames(Service):
    def __init__(
        self, folder: Path, people: People, events: Events, tasks: anyio.abc.TaskGroup
    ) -> None:
        self._folder = folder
        self._people = people
        self._events = events
        self._tasks = tasks

    async def open(self) -> None:
        self._tasks.start_soon(self._follow)

    async def _follow(self) -> None:
        while True:  # a listener that falls behind is cut off, and starts again
            with self._events.listen() as events:
                self._publish()
                async for event in events:
                    if event.type in ("person.added", "person.removed"):
                        self._publish()

    def _publish(self) -> None:
        try:
            userdb.publish(self._folder, self._people.all())
        except OSError as error:
            log.warning("cannot publish the slots' names", cause=str(error))
