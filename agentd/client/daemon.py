"""Calls about the daemon itself."""

import json
from collections.abc import Iterator

from agentd.client.connection import Calls
from agentd.protocol import wire
from agentd.protocol.console import ConsoleSetup
from agentd.protocol.daemon import Event, Shutdown, Status


class DaemonCalls(Calls):
    def status(self) -> Status:
        return self._call(Status, "GET", "/status")

    def console(self) -> ConsoleSetup:
        return self._call(ConsoleSetup, "GET", "/console")

    def keep_console_port(self, port: int) -> None:
        self._call(object, "PUT", f"/console/ports/{port}")

    def shutdown(self, *, stop_sessions: bool = False) -> None:
        self._call(object, "POST", "/shutdown", Shutdown(stop_sessions))

    def events(self, after: int | None = None, *, project: str | None = None) -> Iterator[Event]:
        """Every event after the one with that id, or else from now on, until the daemon stops.

        An event of the type `events.missed` stands for those that are no longer kept.
        With `project`, only its events. Its owner then also hears of other people's sessions.
        """
        lines = self._connection.lines("/events", after=after, project=project)
        data = (line.removeprefix(b"data: ") for line in lines if line.startswith(b"data: "))
        return (wire.decode(Event, json.loads(text)) for text in data)
