"""All that the supervisor and the bridge can say to each other.

The bridge reads a session's bytes, so the supervisor checks each call itself, as if it had come
straight from that session.
"""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from agentd.gateway.bridge.tools import Tool
from agentd.gateway.messages import Count, Message, SessionId

PORT = 31281
URL = f"http://127.0.0.1:{PORT}/mcp"
# In JSON, a character takes up to twelve bytes, and a message has to fit one packet.
MAX_REPLY = 10_000


class Open(Message):
    """Comes with the session's listener."""

    kind: Literal["open"] = "open"
    session: SessionId
    read_only: bool


class Close(Message):
    kind: Literal["close"] = "close"
    session: SessionId


class Reply(Message):
    """One piece of the answer to a call."""

    kind: Literal["reply"] = "reply"
    number: Count
    text: str
    failed: bool
    last: bool


class Call(Message):
    kind: Literal["call"] = "call"
    number: Count
    session: SessionId
    tool: Annotated[Tool, Field(discriminator="tool")]


class Abandon(Message):
    """Nobody waits for the answer any more."""

    kind: Literal["abandon"] = "abandon"
    number: Count


Command = Open | Close | Reply
Report = Call | Abandon

COMMANDS: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="kind")])
REPORTS: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])
