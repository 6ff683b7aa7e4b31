"""Calls about the caller's home."""

from agentd.client.connection import Calls, route
from agentd.protocol.home import AcceptHomeChanges, HomeChange, RevertedHome, RevertHomeChanges


class HomeCalls(Calls):
    def changes(self) -> list[HomeChange]:
        return self._call(list[HomeChange], "GET", route("home", "changes"))

    def accept(self, request: AcceptHomeChanges) -> list[HomeChange]:
        return self._call(list[HomeChange], "POST", route("home", "changes", "accept"), request)

    def revert(self, request: RevertHomeChanges) -> RevertedHome:
        return self._call(RevertedHome, "POST", route("home", "changes", "revert"), request)
