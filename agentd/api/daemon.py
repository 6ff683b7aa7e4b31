"""The daemon's status, events and shutdown."""

import json
import math
import os
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Annotated

import anyio
from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from agentd import __version__
from agentd.api import audit, sse
from agentd.api.peers import TheCaller, ThePeer, TheSessions, present_caller, provided
from agentd.confine.cgroups import CgroupTree
from agentd.features.admin.event_streams import EventStreams
from agentd.kernel import landlock
from agentd.people.slots import People
from agentd.protocol import wire
from agentd.protocol.console import ConsoleOptions, ConsoleSetup
from agentd.protocol.daemon import Shutdown, Status
from agentd.sessions.console_ports import ConsolePorts
from agentd.settings import Config

router = APIRouter(tags=["daemon"])


class ShutdownSignal:
    """Set when the daemon is to stop."""

    def __init__(self) -> None:
        self.called = anyio.Event()


@router.get("/status")
@audit.read
async def get_status(
    caller: TheCaller,
    sessions: TheSessions,
    config: Annotated[Config, provided(Config)],
    groups: Annotated[CgroupTree, provided(CgroupTree)],
) -> Status:
    """Show the daemon's version, folders and kernel features, and the caller's identity."""
    return Status(
        version=__version__,
        pid=os.getpid(),
        private=config.private,
        root=not config.rootless,
        person=caller.person.name if caller.person else None,
        admin=caller.admin,
        sessions=len(sessions.visible_to(caller)),
        landlock_abi=landlock.abi(),
        cgroup=str(groups.unified) if groups.unified else None,
        controllers=tuple(groups.controllers),
        state_dir=str(config.settings.state_dir),
        runtime_dir=str(config.settings.runtime_dir),
    )


@router.get("/console")
@audit.read
async def get_console(
    caller: TheCaller,
    config: Annotated[Config, provided(Config)],
    people: Annotated[People, provided(People)],
    ports: Annotated[ConsolePorts, provided(ConsolePorts)],
) -> ConsoleSetup:
    """Show where a web console may listen, how the team's is set up, and which uid it takes."""
    given = config.settings.console.model_dump(mode="json", exclude={"ports"})
    team = ConsoleOptions(url=config.settings.console_url, **given)
    return ConsoleSetup(people.console_slot().uid, ports.offered(), team)


@router.put("/console/ports/{port}", status_code=204)
@audit.change
async def keep_console_port(
    caller: TheCaller, ports: Annotated[ConsolePorts, provided(ConsolePorts)], port: int
) -> None:
    """Keep sessions from one of the ports under `[console]`, on which a console now listens."""
    ports.keep(port)


@router.post("/shutdown", status_code=204)
@audit.revocation
async def shut_down(
    caller: TheCaller,
    sessions: TheSessions,
    shutdown: Annotated[ShutdownSignal, provided(ShutdownSignal)],
    request: Shutdown | None = None,
) -> None:
    """Stop the daemon. Sessions keep running unless `stop_sessions` is set."""
    caller.require_admin("shut the daemon down")
    if request and request.stop_sessions:
        await sessions.stop_all("shutdown")
    shutdown.called.set()


@router.get("/events", response_class=StreamingResponse)
@audit.read
async def stream_events(
    request: Request,
    caller: TheCaller,
    peer: ThePeer,
    streams: Annotated[EventStreams, provided(EventStreams)],
    after: sse.After,
    project: str | None = None,
) -> StreamingResponse:
    """Stream server-sent events: the caller's own, or all for an administrator.

    It begins after the event that `Last-Event-ID` or `after` names, or else now. With `project`
    it has only that project's events, and tells its owner the states of everybody's sessions.
    """
    if project is not None:
        streams.projects.find(caller, project)
    start = streams.start(after)  # now, so that a client that has the headers misses no event
    peer.write_timeout = math.inf  # it holds one page, however slowly it is read

    async def frames() -> AsyncIterator[str]:
        yield f": listening\nid: {start}\n\n"
        pages = streams.follow(caller, start, partial(present_caller, request), project)
        async with aclosing(pages):
            async for page in pages:
                yield "".join(sse.frame(e.id, e.type, json.dumps(wire.encode(e))) for e in page)

    return StreamingResponse(frames(), media_type=sse.MEDIA_TYPE)
