"""Calls about subscription logins."""

from agentd.client.connection import Calls, route
from agentd.protocol.logins import ImportLogin, LoginFiles, LoginInfo, SignIn, SigningIn


class LoginCalls(Calls):
    def get(self, agent: str) -> LoginInfo:
        return self._call(LoginInfo, "GET", route("logins", agent))

    def files(self, agent: str) -> LoginFiles:
        return self._call(LoginFiles, "GET", route("logins", agent, "files"))

    def bring_in(self, agent: str, request: ImportLogin) -> LoginInfo:
        return self._call(LoginInfo, "PUT", route("logins", agent), request)

    def begin(self, agent: str, request: SignIn) -> tuple[SigningIn, int | None]:
        """With the master of a pty that shows the CLI, unless that has already ended."""
        path = route("logins", agent, "begin")
        begun, fds = self._connection.call_with_descriptors(SigningIn, "POST", path, request)
        return begun, fds[0] if fds else None

    def finish(self, agent: str) -> LoginInfo:
        return self._call(LoginInfo, "POST", route("logins", agent, "finish"))
