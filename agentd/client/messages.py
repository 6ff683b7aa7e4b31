"""Calls about messages to agents, approvals, headless turns and resuming."""

from collections.abc import Sequence

from agentd.client.connection import Calls, route
from agentd.protocol.messages import Adopt, Answer, Approval, Ask, Decide, Resume, Send, Sent
from agentd.protocol.sessions import SessionInfo


class MessageCalls(Calls):
    def send(self, session: str, request: Send) -> Sent:
        return self._call(Sent, "POST", route("sessions", session, "send"), request)

    def approval(self, session: str) -> Approval:
        return self._call(Approval, "GET", route("sessions", session, "approval"))

    def approve(self, session: str, approval_id: str, choices: Sequence[int] = ()) -> None:
        answer = Decide(approval_id, tuple(choices))
        self._call(type(None), "POST", route("sessions", session, "approve"), answer)

    def deny(self, session: str, approval_id: str) -> None:
        self._call(type(None), "POST", route("sessions", session, "deny"), Decide(approval_id))

    def ask(self, request: Ask) -> Answer:
        return self._call(Answer, "POST", route("ask"), request)

    def wait_for_answer(self, key: str) -> Answer:
        """For an `ask` with that key, during which the daemon has gone away."""
        return self._call(Answer, "POST", route("ask", key, "wait"))

    def resume(self, session: str, request: Resume | None = None) -> SessionInfo:
        return self._call(SessionInfo, "POST", route("sessions", session, "resume"), request)

    def adopt(self, request: Adopt) -> SessionInfo:
        return self._call(SessionInfo, "POST", route("adopt"), request)
