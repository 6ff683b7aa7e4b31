"""Calls about allowlists, refusals and port forwards."""

from collections.abc import Sequence

from agentd.client.connection import Calls, route
from agentd.protocol.network import AddForward, AllowedHost, Denial, Direction, Forward, Hosts


class NetworkCalls(Calls):
    def denials(self, session: str | None = None) -> list[Denial]:
        path = "/denials" if session is None else route("sessions", session, "denials")
        return self._call(list[Denial], "GET", path)

    def undecided_denials(self) -> list[Denial]:
        """Those of the caller's own live sessions that are neither allowed nor dismissed."""
        return self._call(list[Denial], "GET", "/denials", undecided=True)

    def dismiss_denials(self, session: str) -> None:
        self._call(object, "POST", route("sessions", session, "denials", "dismiss"))

    def hosts(self, session: str) -> list[AllowedHost]:
        return self._call(list[AllowedHost], "GET", route("sessions", session, "hosts"))

    def allow(self, session: str, hosts: Sequence[str], *, save: bool = False) -> list[AllowedHost]:
        path = route("sessions", session, "hosts")
        return self._call(list[AllowedHost], "POST", path, Hosts(tuple(hosts), save))

    def revoke(self, session: str, hosts: Sequence[str]) -> list[AllowedHost]:
        path = route("sessions", session, "hosts")
        return self._call(list[AllowedHost], "DELETE", path, host=hosts)

    def project_hosts(self, project: str) -> list[AllowedHost]:
        return self._call(list[AllowedHost], "GET", route("projects", project, "hosts"))

    def allow_in_project(self, project: str, hosts: Sequence[str]) -> list[AllowedHost]:
        path = route("projects", project, "hosts")
        return self._call(list[AllowedHost], "POST", path, Hosts(tuple(hosts)))

    def revoke_in_project(self, project: str, hosts: Sequence[str]) -> list[AllowedHost]:
        path = route("projects", project, "hosts")
        return self._call(list[AllowedHost], "DELETE", path, host=hosts)

    def forwards(self, session: str) -> list[Forward]:
        return self._call(list[Forward], "GET", route("sessions", session, "forwards"))

    def add_forward(self, session: str, request: AddForward) -> Forward:
        return self._call(Forward, "POST", route("sessions", session, "forwards"), request)

    def remove_forward(self, session: str, direction: Direction, port: int) -> list[Forward]:
        path = route("sessions", session, "forwards", direction, str(port))
        return self._call(list[Forward], "DELETE", path)
