"""Calls about the folders of a running session."""

from agentd.client.connection import Calls, route
from agentd.protocol.grants import AddGrant, Grant


class GrantCalls(Calls):
    def all(self, session: str) -> list[Grant]:
        return self._call(list[Grant], "GET", route("sessions", session, "grants"))

    def add(self, session: str, request: AddGrant) -> Grant:
        return self._call(Grant, "POST", route("sessions", session, "grants"), request)

    def revoke(self, session: str, name: str) -> Grant:
        return self._call(Grant, "DELETE", route("sessions", session, "grants", name))
