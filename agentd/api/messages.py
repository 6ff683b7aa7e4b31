"""Speaking to agents: messages, approvals, headless turns and resuming."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, ThePeer, TheSession, provided
from agentd.features.agents.approvals import Approvals
from agentd.features.agents.ask import AskService
from agentd.features.agents.messages import MessageService
from agentd.features.agents.resume import ResumeService
from agentd.protocol.messages import Adopt, Answer, Approval, Ask, Decide, Resume, Send, Sent
from agentd.protocol.sessions import SessionInfo

router = APIRouter(tags=["messages"])

TheMessaging = Annotated[MessageService, provided(MessageService)]
TheApprovals = Annotated[Approvals, provided(Approvals)]
TheAsking = Annotated[AskService, provided(AskService)]
TheResuming = Annotated[ResumeService, provided(ResumeService)]


@router.post("/sessions/{session}/send")
async def send_message(
    caller: TheCaller, peer: ThePeer, messaging: TheMessaging, found: TheSession, request: Send
) -> Sent:
    """Answers when the message has been typed. Hanging up before that takes it off the queue."""
    async with peer.while_connected():
        return await messaging.send(caller, found, request)


@router.get("/sessions/{session}/approval")
async def get_approval(approvals: TheApprovals, found: TheSession) -> Approval:
    """The request for approval that is open now."""
    return await approvals.pending(found)


@router.post("/sessions/{session}/approve", status_code=204)
async def approve(
    caller: TheCaller, approvals: TheApprovals, found: TheSession, request: Decide
) -> None:
    await approvals.decide(caller, found, request.id, approve=True)


@router.post("/sessions/{session}/deny", status_code=204)
async def deny(
    caller: TheCaller, approvals: TheApprovals, found: TheSession, request: Decide
) -> None:
    await approvals.decide(caller, found, request.id, approve=False)


@router.post("/ask")
async def ask(caller: TheCaller, peer: ThePeer, asking: TheAsking, request: Ask) -> Answer:
    """Run one headless turn. Hanging up ends it."""
    async with peer.while_connected():
        return await asking.ask(caller, request)


@router.post("/sessions/{session}/resume", status_code=201)
async def resume_session(
    caller: TheCaller, resuming: TheResuming, found: TheSession, request: Resume | None = None
) -> SessionInfo:
    """A new session, with the ended one's name, options and conversation."""
    return (await resuming.resume(caller, found, request or Resume())).info()


@router.post("/adopt", status_code=201)
async def adopt_conversation(
    caller: TheCaller, resuming: TheResuming, request: Adopt
) -> SessionInfo:
    return (await resuming.adopt(caller, request)).info()
