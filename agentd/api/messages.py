"""Messages to agents, approvals, headless turns and resuming."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, ThePeer, TheSession, provided
from agentd.features.agents.approvals import Approvals
from agentd.features.agents.messages import MessageService
from agentd.features.conversations.ask import AskService
from agentd.features.conversations.resume import ResumeService
from agentd.protocol.messages import Adopt, Answer, Approval, Ask, Decide, Resume, Send, Sent
from agentd.protocol.sessions import SessionInfo

router = APIRouter(tags=["messages"])

TheMessages = Annotated[MessageService, provided(MessageService)]
TheApprovals = Annotated[Approvals, provided(Approvals)]
TheAskService = Annotated[AskService, provided(AskService)]
TheResumeService = Annotated[ResumeService, provided(ResumeService)]


@router.post("/sessions/{session}/send")
@audit.change
async def send_message(
    caller: TheCaller,
    peer: ThePeer,
    entry: audit.TheEntry,
    messages: TheMessages,
    found: TheSession,
    request: Send,
) -> Sent:
    """Type a message to the agent, and answer once it is typed, or with `wait` once it replied.

    Disconnecting before the message is typed takes it off the queue.
    """
    async with peer.while_connected():
        return await messages.send(caller.actor, found, request, entry.note_effect)


@router.get("/sessions/{session}/approval")
@audit.read
async def get_approval(approvals: TheApprovals, found: TheSession) -> Approval:
    """Show the permission request or the question that the agent is waiting on."""
    return await approvals.pending(found)


@router.post("/sessions/{session}/approve", status_code=204)
@audit.change
async def approve(
    caller: TheCaller, approvals: TheApprovals, found: TheSession, request: Decide
) -> None:
    """Allow the agent's request, or answer its question, if `id` is still the open one."""
    await approvals.decide(caller, found, request, approve=True)


@router.post("/sessions/{session}/deny", status_code=204)
@audit.revocation
async def deny(
    caller: TheCaller, approvals: TheApprovals, found: TheSession, request: Decide
) -> None:
    """Refuse the agent's request, or dismiss its question, if `id` is still the open one."""
    await approvals.decide(caller, found, request, approve=False)


@router.post("/ask")
@audit.start
async def ask(
    caller: TheCaller, peer: ThePeer, entry: audit.TheEntry, asks: TheAskService, request: Ask
) -> Answer:
    """Run one turn of an agent without a terminal, and return its reply. Disconnecting ends it."""
    async with peer.while_connected():
        return await asks.ask(caller, request, entry)


@router.post("/ask/{key}/wait")
@audit.read
async def wait_for_answer(
    caller: TheCaller, peer: ThePeer, asks: TheAskService, key: str
) -> Answer:
    """Wait again for the turn that was asked with this key. Disconnecting ends it."""
    async with peer.while_connected():
        return await asks.answer(asks.find(caller, key))


@router.post("/sessions/{session}/resume", status_code=201)
@audit.change
async def resume_session(
    caller: TheCaller, resumes: TheResumeService, found: TheSession, request: Resume | None = None
) -> SessionInfo:
    """Start a new session with an ended session's name, options and conversation."""
    return (await resumes.resume(caller, found, request or Resume())).info()


@router.post("/adopt", status_code=201)
@audit.change
async def adopt_conversation(
    caller: TheCaller, resumes: TheResumeService, request: Adopt
) -> SessionInfo:
    """Copy a conversation from the caller's home on the host, and resume it in a new session."""
    return (await resumes.adopt(caller, request)).info()
