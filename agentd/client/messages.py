"""Calls that speak to the program in a session."""

from agentd.client.connection import Calls, route
from agentd.protocol.messages import Send, Sent


class MessageCalls(Calls):
    def send(self, session: str, request: Send) -> Sent:
        return self._call(Sent, "POST", route("sessions", session, "send"), request)
