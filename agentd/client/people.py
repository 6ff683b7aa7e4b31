"""Calls about the slot table."""

from agentd.client.connection import Calls, route
from agentd.protocol.people import AddPerson, ChangePerson, PersonInfo, RemovedPerson


class PeopleCalls(Calls):
    def all(self) -> list[PersonInfo]:
        return self._call(list[PersonInfo], "GET", "/people")

    def get(self, name: str) -> PersonInfo:
        return self._call(PersonInfo, "GET", route("people", name))

    def add(self, request: AddPerson) -> PersonInfo:
        return self._call(PersonInfo, "POST", "/people", request)

    def change(self, name: str, request: ChangePerson) -> PersonInfo:
        return self._call(PersonInfo, "PATCH", route("people", name), request)

    def suspend(self, name: str) -> PersonInfo:
        """Returns once all that the person ran has ended."""
        return self._call(PersonInfo, "POST", route("people", name, "suspend"))

    def unsuspend(self, name: str) -> PersonInfo:
        return self._call(PersonInfo, "POST", route("people", name, "unsuspend"))

    def remove(self, name: str, *, transfer_to: str | None = None) -> RemovedPerson:
        """`transfer_to` gets the projects that they own."""
        return self._call(RemovedPerson, "DELETE", route("people", name), transfer_to=transfer_to)
