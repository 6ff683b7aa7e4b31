"""Calls about a session's terminal."""

from agentd.client.connection import Calls, route
from agentd.protocol.terminal import Attach, Attached, Keys, Log, Screen


class TerminalCalls(Calls):
    def screen(self, session: str, *, colours: bool = False) -> Screen:
        return self._call(Screen, "GET", route("sessions", session, "screen"), colours=colours)

    def logs(self, session: str) -> str:
        return self._call(Log, "GET", route("sessions", session, "logs")).text

    def press(self, session: str, *keys: str) -> None:
        self._call(object, "POST", route("sessions", session, "keys"), Keys(keys))

    def attach(self, session: str, request: Attach) -> tuple[Attached, int]:
        """With the master of a pty that shows the session. Closing it detaches."""
        path = route("sessions", session, "attach")
        attached, (master,) = self._connection.call_with_descriptors(
            Attached, "POST", path, request
        )
        return attached, master
