"""Calls about the daemon itself."""

import json
from collections.abc import Iterator

from agentd.client.connection import Calls
from agentd.protocol import wire
from agentd.protocol.daemon import Event, Shutdown, Status


class DaemonCalls(Calls):
    def status(self) -> Status:
        return self._call(Status, "GET", "/status")

    def shutdown(self, *, stop_sessions: bool = False) -> None:
        self._call(object, "POST", "/shutdown", Shutdown(stop_sessions))

    def events(self) -> Iterator[Event]:
        """Every event from the moment of this call, until the daemon stops."""
        lines = self._connection.lines("/events")
        data = (line.removeprefix(b"data: ") for line in lines if line.startswith(b"data: "))
        return (wire.decode(Event, json.loads(text)) for text in data)
