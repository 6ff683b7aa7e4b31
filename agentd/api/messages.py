"""Messages to a session."""

from fastapi import APIRouter

from agentd.api.peers import TheSession
from agentd.api.terminal import TheTerminals
from agentd.protocol.messages import Send, Sent
from agentd.terminal.keyboard import type_text

router = APIRouter(prefix="/sessions/{session}", tags=["messages"])


@router.post("/send")
async def send_message(terminals: TheTerminals, found: TheSession, request: Send) -> Sent:
    pane = await terminals.pane(found)
    return Sent(await type_text(pane, request.text, submit=request.submit))
