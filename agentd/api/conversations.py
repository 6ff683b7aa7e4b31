"""Conversations, their turns, and transcripts."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from agentd.api import audit, sse
from agentd.api.peers import TheCaller, caller_of, present_caller, provided
from agentd.conversations.store import Conversation
from agentd.errors import Invalid
from agentd.features.checkpoints.undo import UndoService
from agentd.features.conversations.directory import Directory
from agentd.features.conversations.service import Conversations
from agentd.people.callers import Caller
from agentd.protocol.conversations import (
    AnswerRequest,
    Cancel,
    ConversationInfo,
    SendMessage,
    StartConversation,
    TurnInfo,
)
from agentd.protocol.history import AskDiff, AskUndo, Diff, Undone
from agentd.protocol.messages import Resume
from agentd.protocol.sessions import SessionInfo
from agentd.protocol.transcript import AnyEvent
from agentd.sessions.rights import Right

router = APIRouter(tags=["conversations"])

MAX_PAGE = 1000
_MAX_NUMBER = 2**53
_RECHECK_INTERVAL = 1.0
"""How soon a stream ends after its reader has lost the right to it, or its session has ended."""


def _conversation_with(needed: Right) -> Callable[[Request, str], Awaitable[Conversation]]:
    async def find(request: Request, conversation: str) -> Conversation:
        directory: Directory = request.app.state.parts[Directory]
        return directory.find(await caller_of(request), conversation, needed)

    return find


TheConversation = Annotated[Conversation, Depends(_conversation_with(Right.DRIVE))]
ConversationToRead = Annotated[Conversation, Depends(_conversation_with(Right.READ))]
ConversationToOversee = Annotated[Conversation, Depends(_conversation_with(Right.OVERSEE))]
TheConversations = Annotated[Conversations, provided(Conversations)]
TheDirectory = Annotated[Directory, provided(Directory)]
Number = Annotated[int, Query(ge=0, le=_MAX_NUMBER)]
TheUndoService = Annotated[UndoService, provided(UndoService)]
TurnNumber = Annotated[int, Path(ge=0, le=_MAX_NUMBER)]
TaggedEvent = Annotated[AnyEvent, Field(discriminator="type")]
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "Each event's `id` is its number, and its `data` is one item of the array "
        "that GET /v1/transcripts/{name} returns.",
        "content": {sse.MEDIA_TYPE: {"schema": {"type": "string"}}},
    }
}


@router.post("/conversations", status_code=201)
@audit.change
async def start_conversation(
    caller: TheCaller, service: TheConversations, request: StartConversation
) -> ConversationInfo:
    """Start a conversation and its first session. With `reuse`, find one that is alike."""
    return service.directory.describe(caller, (await service.start(caller, request)).id)


@router.get("/conversations")
@audit.read
async def list_conversations(
    caller: TheCaller, directory: TheDirectory, project: str | None = None
) -> list[ConversationInfo]:
    """List the caller's conversations, awake or asleep. An administrator gets everybody's.

    With `project` they are those in that project, and its owner gets everybody's.
    """
    return await directory.visible_to(caller, project)


@router.get("/conversations/{conversation}")
@audit.read
async def get_conversation(
    caller: TheCaller, directory: TheDirectory, found: ConversationToOversee
) -> ConversationInfo:
    """Show a conversation, with the requests that wait for an answer."""
    return directory.describe(caller, found.id)


@router.delete("/conversations/{conversation}", status_code=204)
@audit.revocation
async def remove_conversation(service: TheConversations, found: TheConversation) -> None:
    """Stop a conversation, and delete its transcript."""
    await service.remove(found)


@router.post("/conversations/{conversation}/turns", status_code=202)
@audit.change
async def send_turn(
    caller: TheCaller, service: TheConversations, found: TheConversation, request: SendMessage
) -> TurnInfo:
    """Queue a message. Its turn goes on whether or not the caller stays."""
    return service.send(found, request, caller.actor, caller.token_id)


@router.get("/conversations/{conversation}/turns")
@audit.read
async def list_turns(
    directory: TheDirectory, found: ConversationToRead, after: Number = 0
) -> list[TurnInfo]:
    """List up to 1,000 turns, from the one after that number."""
    return directory.store.turns(found.id, after, MAX_PAGE)


@router.get("/conversations/{conversation}/turns/{turn}")
@audit.read
async def get_turn(
    service: TheConversations, found: ConversationToRead, turn: TurnNumber
) -> TurnInfo:
    """Show a turn's state, and the session and checkpoint that lead to its diff."""
    return service.turn(found, turn)


@router.post("/conversations/{conversation}/turns/{turn}/diff")
@audit.read
async def get_turn_diff(
    caller: TheCaller,
    service: TheConversations,
    history: TheUndoService,
    found: TheConversation,
    turn: TurnNumber,
    request: AskDiff | None = None,
) -> Diff:
    """Show what one turn changed, whatever has happened since."""
    session, request = history.of_turn(service.turn(found, turn), request or AskDiff())
    return await history.diff(caller, session, request, one_turn=True)


@router.post("/conversations/{conversation}/turns/{turn}/undo")
@audit.change
async def undo_turn(
    caller: TheCaller,
    service: TheConversations,
    history: TheUndoService,
    found: TheConversation,
    turn: TurnNumber,
    request: AskUndo | None = None,
) -> Undone:
    """Revert one turn's changes. `left` lists those that were not reverted, with reasons."""
    session, request = history.of_turn(service.turn(found, turn), request or AskUndo())
    return await history.undo(caller, session, request, one_turn=True)


@router.post("/conversations/{conversation}/cancel")
@audit.revocation
async def cancel_turns(
    caller: TheCaller,
    service: TheConversations,
    found: ConversationToOversee,
    request: Cancel | None = None,
) -> list[TurnInfo]:
    """Cancel one turn or all, and answer once they have ended, and their commands with them.

    A project's owner may do that to anybody's conversation in it, by its id.
    """
    turns = await service.cancel(found, request.turn if request else None, caller.actor)
    reads = service.directory.sessions.right(caller, found) >= Right.READ
    return turns if reads else [replace(turn, key=None) for turn in turns]


@router.post("/conversations/{conversation}/answer", status_code=204)
@audit.revocation_if(lambda _, details: details.get("decision") == "deny")
async def answer_request(
    caller: TheCaller, service: TheConversations, found: TheConversation, request: AnswerRequest
) -> None:
    """Answer a permission request or a question. To give the same answer again is harmless."""
    service.answer(found, request, caller.actor)


@router.post("/conversations/{conversation}/sleep")
@audit.revocation
async def sleep_conversation(
    caller: TheCaller, service: TheConversations, found: TheConversation
) -> ConversationInfo:
    """End an idle conversation's session now. The next message wakes it."""
    await service.sleep(found)
    found = service.directory.find(caller, found.id)  # it may have been removed meanwhile
    return service.directory.describe(caller, found.id)


@router.post("/conversations/{conversation}/terminal", status_code=201)
@audit.change
async def open_conversation_terminal(
    caller: TheCaller,
    service: TheConversations,
    found: TheConversation,
    request: Resume | None = None,
) -> SessionInfo:
    """Continue in the CLI's own terminal. Once that session has ended, messages are taken again."""
    return (await service.open_terminal(caller, found, request or Resume())).info()


@router.get(
    "/conversations/{conversation}/events", response_class=StreamingResponse, responses=_STREAM
)
@audit.read
async def stream_conversation(
    request: Request,
    caller: TheCaller,
    directory: TheDirectory,
    found: ConversationToRead,
    after: sse.After,
) -> StreamingResponse:
    """Stream a conversation's events after a number, as server-sent events. By default, all."""
    return _stream(request, caller, directory, found.id, after or 0)


@router.get("/transcripts/{name}", response_model=list[TaggedEvent])
@audit.read
async def get_transcript(
    caller: TheCaller,
    directory: TheDirectory,
    name: str,
    after: Number = 0,
    last: Annotated[
        int | None, Query(ge=1, le=_MAX_NUMBER, description="Start so many from the end.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = MAX_PAGE,
) -> Response:
    """Return a page of a conversation's or a session's events. Only an empty page is the last."""
    transcript = directory.transcript(caller, name)
    if last:
        after = max(after, directory.transcripts.head(transcript).last - last)
    page = directory.transcripts.read(transcript, after, limit)
    return Response(f"[{','.join(event.json for event in page)}]", media_type="application/json")


@router.get("/transcripts/{name}/events", response_class=StreamingResponse, responses=_STREAM)
@audit.read
async def stream_transcript(
    request: Request, caller: TheCaller, directory: TheDirectory, name: str, after: sse.After
) -> StreamingResponse:
    """Stream a conversation's or a session's events. An event `end` says that no more can come."""
    return _stream(request, caller, directory, directory.transcript(caller, name), after or 0)


def _stream(
    request: Request, caller: Caller, directory: Directory, its_id: str, after: int
) -> StreamingResponse:
    if after > (last := directory.transcripts.head(its_id).last):
        cause = f"there is no event {after}: the latest is {last}"
        raise Invalid("no_such_event", cause, "start again from 0; a backup may have been restored")
    as_owner = directory.right_to(caller, its_id) < Right.DRIVE

    def may_go_on() -> bool:
        if as_owner and directory.right_to(caller, its_id) < Right.READ:
            return False
        return caller.is_unchanged(lambda: present_caller(request))

    async def frames(after: int) -> AsyncIterator[str]:
        yield ": listening\n\n"
        transcripts, checked_at = directory.transcripts, time.monotonic()
        while True:
            # An owner gets not one event that comes after the project was closed to them.
            if as_owner or time.monotonic() > checked_at + _RECHECK_INTERVAL:
                checked_at = time.monotonic()
                if not may_go_on():
                    if directory.may_grow(its_id):
                        return  # with no `end`, so that the client asks again and is told why
                    break
            if page := transcripts.read(its_id, after, MAX_PAGE):
                yield "".join(sse.frame(*event) for event in page)
                after = page[-1].number
                await anyio.sleep(0)
            elif directory.may_grow(its_id):
                with anyio.move_on_after(_RECHECK_INTERVAL):
                    await transcripts.changed(its_id)
            else:
                break
        yield "event: end\ndata: {}\n\n"

    return StreamingResponse(frames(after), media_type=sse.MEDIA_TYPE)
