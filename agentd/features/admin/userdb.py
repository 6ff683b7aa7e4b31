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
                named = self._publish()
                async for event in events:
                    # Of many people who were added at once, the first event brings in all.
                    is_new = event.type == "person.added" and event.data["uid"] not in named
                    if is_new or event.type == "person.removed":
                        named = self._publish()

    def _publish(self) -> set[int]:
        """Returns the uids."""
        people = self._people.all()
        try:
            userdb.publish(self._folder, people)
        except OSError as error:
            log.warning("cannot publish the slots' names", cause=str(error))
        return {person.uid for person in people}
