"""Starting, listing, awaiting and stopping sessions."""

import codecs
import json
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated

import anyio
import anyio.lowlevel
from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from agentd.api import audit
from agentd.api.peers import SessionToOversee, TheCaller, ThePeer, TheSession, TheSessions, provided
from agentd.errors import Invalid, TimedOut
from agentd.features.admin.overview import Overview
from agentd.features.network import listening
from agentd.features.network.forwards import Forwards
from agentd.features.start import Pipeline
from agentd.protocol import wire
from agentd.protocol.policy import AskPolicy, Policy
from agentd.protocol.sessions import (
    CommandResult,
    RunCommand,
    SessionInfo,
    Signal,
    StartSession,
    State,
    Stop,
)
from agentd.sessions import explain
from agentd.sessions.capture import Output, capture
from agentd.sessions.registry import MAX_ENDED_LISTED
from agentd.sessions.rights import Right

router = APIRouter(tags=["sessions"])

ThePipeline = Annotated[Pipeline, provided(Pipeline)]
TheOverview = Annotated[Overview, provided(Overview)]

_MAX_GRACE = 600
_PIECE = 16 * 1024


@router.get("/sessions")
@audit.read
async def list_sessions(
    caller: TheCaller,
    overview: TheOverview,
    all: bool = False,
    project: str | None = None,
    own: Annotated[bool, Query(description="Only the caller's, whatever they may see.")] = False,
    max_ended: Annotated[int, Query(ge=0, le=MAX_ENDED_LISTED)] = MAX_ENDED_LISTED,
) -> list[SessionInfo]:
    """List the live sessions, and with `all` also the latest `max_ended` that have ended.

    They are the caller's own, or everybody's for an administrator. With `project` they are those
    in that project, and its owner gets everybody's.
    """
    found = overview.sessions.visible_to(
        caller, project=project, ended_too=all, own=own, max_ended=max_ended
    )
    return overview.of_sessions(caller, found)


@router.post("/sessions", status_code=201)
@audit.change
async def start_session(
    caller: TheCaller, peer: ThePeer, pipeline: ThePipeline, request: StartSession
) -> SessionInfo:
    """Start a confined session, and answer once its program runs.

    Without a terminal, the answer carries four descriptors (SCM_RIGHTS): the session's stdin,
    stdout and stderr, and a lifeline. Closing the lifeline ends the session.
    """
    if not request.terminal:
        peer.require_descriptors()
    started = await pipeline.start(caller, request)
    if started.ends:
        peer.enclose((*started.ends.stdio, started.ends.lifeline))
    return started.session.info()


@router.post("/exec", response_model=CommandResult)
@audit.change
async def run_command(
    caller: TheCaller, peer: ThePeer, pipeline: ThePipeline, request: RunCommand
) -> CommandResult | StreamingResponse:
    """Run one command to its end, and answer with up to 8 MiB of each output, as text."""
    started = await pipeline.start(caller, replace(request.session, terminal=False), one_shot=True)
    async with peer.while_connected():
        result = await capture(started, request.stdin.encode(), until=peer.until_closed)
    if result.is_large:
        return in_pieces({"session": wire.encode(result.session.info())}, result)
    return CommandResult(result.session.info(), *result.texts(), result.truncated)


def in_pieces(fields: dict[str, object], result: Output) -> StreamingResponse:
    """A command's result, encoded as it is sent: as JSON, output can be six times its size."""
    return StreamingResponse(_pieces(fields, result), media_type="application/json")


async def _pieces(fields: dict[str, object], result: Output) -> AsyncIterator[str]:
    yield json.dumps(fields | {"truncated": result.truncated}).removesuffix("}")
    for name, output in (("stdout", result.stdout), ("stderr", result.stderr)):
        yield f', "{name}": "'
        pieces = (output[start : start + _PIECE] for start in range(0, len(output), _PIECE))
        for text in codecs.iterdecode(pieces, "utf-8", errors="replace"):
            yield json.dumps(text, ensure_ascii=False)[1:-1]
            await anyio.lowlevel.checkpoint()
        yield '"'
    yield "}"


@router.post("/policy")
@audit.read
async def get_policy(caller: TheCaller, pipeline: ThePipeline, request: AskPolicy) -> Policy:
    """Show what a session with these options could read, write and reach. Nothing is started."""
    return await pipeline.policy(caller, request.session, request.path)


@router.get("/sessions/{session}")
@audit.read
async def get_session(
    caller: TheCaller,
    overview: TheOverview,
    forwards: Annotated[Forwards, provided(Forwards)],
    found: SessionToOversee,
) -> SessionInfo:
    """Show a session's state, the ports that it listens on and, at its end, its exit code."""
    reads = overview.sessions.right(caller, found.record) >= Right.READ
    ports = await listening.ports_of(found, forwards) if reads else ()
    return replace(overview.of_sessions(caller, [found])[0], ports=ports)


@router.get("/sessions/{session}/policy")
@audit.read
async def get_session_policy(pipeline: ThePipeline, found: TheSession) -> Policy:
    """Show what the session could read, write and reach when it started.

    `argv` and `environment` are empty, since they may hold secrets.
    """
    return explain.saved(pipeline.starter.records, found.record)


@router.get("/sessions/{session}/wait")
@audit.read
async def wait_for_session(
    caller: TheCaller,
    peer: ThePeer,
    sessions: TheSessions,
    found: SessionToOversee,
    state: Annotated[list[State], Query()] = [State.EXITED],  # noqa: B006 - FastAPI copies it
    timeout: Annotated[float | None, Query(ge=0, allow_inf_nan=False)] = None,
) -> SessionInfo:
    """Wait until the session is in one of these states, or has ended."""
    async with peer.while_connected():
        with anyio.move_on_after(timeout) as wait:
            await found.reaches(state)
    if wait.cancelled_caught:
        cause = f"{found.record.name} is still {found.state} after {timeout:g} s"
        raise TimedOut("timed_out", cause, "wait longer, or look with `agentctl screen`")
    return sessions.describe(caller, [found])[0]


@router.post("/sessions/{session}/stop")
@audit.revocation
async def stop_session(
    caller: TheCaller, sessions: TheSessions, found: SessionToOversee, request: Stop | None = None
) -> SessionInfo:
    """End the session, and answer when every process is gone. An ended session is left as is.

    A project's owner may stop anybody's session in it, by its id.
    """
    grace = request.grace if request else None
    if grace is not None and not 0 <= grace <= _MAX_GRACE:
        remedy = f"choose from 0 to {_MAX_GRACE} seconds"
        raise Invalid("out_of_range", f"grace cannot be {grace}", remedy)
    await sessions.stop(found, "stop", grace, by=caller.actor)
    return sessions.describe(caller, [found])[0]


@router.post("/sessions/{session}/signal", status_code=204)
@audit.revocation
async def signal_session(found: TheSession, request: Signal) -> None:
    """Send a signal to the process group of the session's program."""
    found.signal(request.number)
