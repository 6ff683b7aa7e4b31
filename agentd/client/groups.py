"""Calls about groups."""

from agentd.client.connection import Calls, route
from agentd.protocol.groups import AddGroup, ChangeGroup, GroupInfo


class GroupCalls(Calls):
    def all(self) -> list[GroupInfo]:
        return self._call(list[GroupInfo], "GET", "/groups")

    def get(self, name: str) -> GroupInfo:
        return self._call(GroupInfo, "GET", route("groups", name))

    def add(self, request: AddGroup) -> GroupInfo:
        return self._call(GroupInfo, "POST", "/groups", request)

    def change(self, name: str, request: ChangeGroup) -> GroupInfo:
        return self._call(GroupInfo, "PATCH", route("groups", name), request)

    def remove(self, name: str) -> GroupInfo:
        return self._call(GroupInfo, "DELETE", route("groups", name))
