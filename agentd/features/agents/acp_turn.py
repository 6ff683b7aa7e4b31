"""One turn over the Agent Client Protocol, for `agent check`. The conversation host parses it."""

from dataclasses import dataclass

from agentd.agents.profile import Acp
from agentd.conversations import messages
from agentd.conversations.client import HostClient, HostedSession
from agentd.errors import Conflict
from agentd.protocol.transcript import AgentText, PermissionRequest
from agentd.sessions.session import Session
from agentd.sessions.starter import Started

_MAX_REPLY = 1 << 16
_MAX_QUOTED = 400


@dataclass
class AcpTurn:
    reply: str = ""
    conversation: str | None = None
    asked: bool = False
    """Whether it asked for a permission. Each is given."""


async def run(
    host: HostClient, started: Started, acp: Acp, load: str | None, message: str
) -> AcpTurn:
    """Returns once the session has ended. Raises a Conflict unless the turn was completed."""
    assert started.ends
    session = started.session
    opening = messages.OpenAcp(
        session=session.id,
        cwd=session.record.cwd,
        mode=acp.mode,
        failure=acp.failure,
        load=load,
        must_load=True,
    )
    try:
        hosted = await host.open(opening, (*started.ends.stdio, started.ends.lifeline))
        hosted.post(messages.Prompt(session=session.id, turn=1, text=message))
        return await _follow(hosted, session)
    finally:
        host.forget(session.id)
        await session.ended()  # or else a copy that has failed would count as in use


async def _follow(hosted: HostedSession, session: Session) -> AcpTurn:
    turn = AcpTurn()
    while batch := await hosted.receive():
        for item in batch.items:
            match item:
                case messages.Ready():
                    turn.conversation = item.conversation
                case AgentText():
                    turn.reply = (turn.reply + item.text)[-_MAX_REPLY:]
                case PermissionRequest():
                    turn.asked = True
                    hosted.post(messages.Respond(session=hosted.id, id=item.id, accept=True))
                case messages.Finished(reason="completed"):
                    return turn
                case messages.Finished():
                    raise _failed(item.cause or item.reason)
                case messages.Closed():
                    words = " ".join(item.stderr[-_MAX_QUOTED:].split())
                    ended_by = session.record.ended_by
                    how = f"it was ended by: {ended_by}" if ended_by else "it exited"
                    raise _failed(item.fault or f"{how}; {words or 'it said nothing'}")
        hosted.acknowledge(batch)
    raise _failed("the conversation host has died")


def _failed(cause: str) -> Conflict:
    return Conflict("turn_failed", cause, "use another version, or correct its profile")
