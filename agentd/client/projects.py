"""Calls about projects."""

from agentd.client.connection import Calls, route
from agentd.protocol.defaults import Defaults, SavedDefaults
from agentd.protocol.projects import (
    AddProject,
    ChangeProject,
    ChangeRoles,
    ProjectInfo,
    Role,
    Share,
)


class ProjectCalls(Calls):
    def all(self) -> list[ProjectInfo]:
        return self._call(list[ProjectInfo], "GET", "/projects")

    def get(self, name: str) -> ProjectInfo:
        return self._call(ProjectInfo, "GET", route("projects", name))

    def add(self, request: AddProject) -> ProjectInfo:
        return self._call(ProjectInfo, "POST", "/projects", request)

    def change(self, name: str, request: ChangeProject) -> ProjectInfo:
        return self._call(ProjectInfo, "PATCH", route("projects", name), request)

    def remove(self, name: str) -> ProjectInfo:
        return self._call(ProjectInfo, "DELETE", route("projects", name))

    def defaults(self, name: str) -> list[SavedDefaults]:
        return self._call(list[SavedDefaults], "GET", route("projects", name, "defaults"))

    def set_defaults(self, name: str, options: Defaults) -> list[SavedDefaults]:
        """Replace the options that the caller has saved for the project."""
        return self._call(list[SavedDefaults], "PUT", route("projects", name, "defaults"), options)

    def set_roles(self, name: str, roles: dict[str, Role | None]) -> ProjectInfo:
        """Of several people and `@groups` at once. None takes a role away."""
        path = route("projects", name, "members")
        return self._call(ProjectInfo, "PATCH", path, ChangeRoles(roles))

    def share(self, name: str, person: str, role: Role) -> ProjectInfo:
        path = route("projects", name, "members", person)
        return self._call(ProjectInfo, "PUT", path, Share(role))

    def unshare(self, name: str, person: str) -> ProjectInfo:
        return self._call(ProjectInfo, "DELETE", route("projects", name, "members", person))
