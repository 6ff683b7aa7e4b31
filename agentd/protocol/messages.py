"""Messages to a session, on the wire."""

from dataclasses import dataclass

from agentd.protocol.wire import Request


@dataclass(frozen=True)
class Send(Request):
    text: str
    submit: bool = True
    """Press Enter after it."""


@dataclass(frozen=True)
class Sent:
    confirmed: bool
    """Whether the program was seen to react."""
