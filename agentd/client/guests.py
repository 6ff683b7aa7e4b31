"""Calls about which projects may ask a Crew."""

from agentd.client.connection import Calls, route
from agentd.protocol.guests import Guest


class GuestCalls(Calls):
    def all(self, crew: str) -> list[Guest]:
        return self._call(list[Guest], "GET", route("projects", crew, "guests"))

    def add(self, crew: str, guest: str) -> list[Guest]:
        return self._call(list[Guest], "PUT", route("projects", crew, "guests", guest))

    def remove(self, crew: str, guest: str) -> list[Guest]:
        return self._call(list[Guest], "DELETE", route("projects", crew, "guests", guest))
