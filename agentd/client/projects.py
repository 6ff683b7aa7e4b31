"""Calls about projects."""

from agentd.client.connection import Calls, route
from agentd.protocol.projects import AddProject, ChangeProject, ProjectInfo, Role, Share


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

    def share(self, name: str, person: str, role: Role) -> ProjectInfo:
        path = route("projects", name, "members", person)
        return self._call(ProjectInfo, "PUT", path, Share(role))

    def unshare(self, name: str, person: str) -> ProjectInfo:
        return self._call(ProjectInfo, "DELETE", route("projects", name, "members", person))
