"""Calls about sessions. A `session` is an id or a name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from agentd.client.connection import Calls, check_relay, route
from agentd.protocol.sessions import (
    CommandResult,
    RunCommand,
    SessionInfo,
    Signal,
    StartSession,
    State,
    Stop,
)

if TYPE_CHECKING:
    from agentd.protocol.policy import Policy


@dataclass(frozen=True)
class Piped:
    """A session on pipes. The descriptors are yours to close; closing `lifeline` ends it."""

    session: SessionInfo
    stdin: int
    stdout: int
    stderr: int
    lifeline: int

    def check(self) -> None:
        """Call it once the output has ended. It raises if a lost connection cut that short."""
        check_relay(self.stdout)


class SessionCalls(Calls):
    def all(
        self,
        *,
        ended_too: bool = False,
        project: str | None = None,
        own: bool = False,
        max_ended: int | None = None,
    ) -> list[SessionInfo]:
        """With `project`, those in it. Its owner then gets other people's too."""
        query = {"all": ended_too, "project": project, "own": own or None, "max_ended": max_ended}
        return self._call(list[SessionInfo], "GET", "/sessions", None, **query)

    def get(self, session: str) -> SessionInfo:
        return self._call(SessionInfo, "GET", route("sessions", session))

    def start(self, request: StartSession) -> SessionInfo:
        """Start a terminal session."""
        return self._call(SessionInfo, "POST", "/sessions", replace(request, terminal=True))

    def start_piped(self, request: StartSession) -> Piped:
        piped = replace(request, terminal=False)
        info, fds = self._connection.call_with_descriptors(SessionInfo, "POST", "/sessions", piped)
        return Piped(info, *fds)

    def run(self, request: StartSession, stdin: str = "") -> CommandResult:
        """Run one command to its end, and collect its output."""
        return self._call(CommandResult, "POST", "/exec", RunCommand(request, stdin))

    def policy(self, request: StartSession, path: str | None = None) -> "Policy":
        from agentd.protocol.policy import AskPolicy, Policy

        return self._call(Policy, "POST", "/policy", AskPolicy(request, path))

    def policy_of(self, session: str) -> "Policy":
        """As it was at the session's start, without its command and its environment."""
        from agentd.protocol.policy import Policy

        return self._call(Policy, "GET", route("sessions", session, "policy"))

    def wait(
        self, session: str, states: Sequence[State] = (State.EXITED,), timeout: float | None = None
    ) -> SessionInfo:
        """Wait for one of these states, or for the session's end. Raises TimedOut."""
        path = route("sessions", session, "wait")
        return self._call(SessionInfo, "GET", path, state=list(states), timeout=timeout)

    def stop(self, session: str, grace: float | None = None) -> SessionInfo:
        return self._call(SessionInfo, "POST", route("sessions", session, "stop"), Stop(grace))

    def signal(self, session: str, number: int) -> None:
        self._call(object, "POST", route("sessions", session, "signal"), Signal(number))
