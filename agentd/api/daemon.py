"""The daemon's status, events and shutdown."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Annotated

import anyio
from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from agentd import __version__
from agentd.api import audit
from agentd.api.peers import TheCaller, TheSessions, provided
from agentd.confine.cgroups import CgroupTree
from agentd.kernel import landlock
from agentd.people.callers import Caller
from agentd.protocol import wire
from agentd.protocol.daemon import Shutdown, Status
from agentd.sessions.events import Events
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


class _EventStream(StreamingResponse):
    """Subscribes before it sends its headers, so a client that has the headers misses no event."""

    media_type = "text/event-stream"

    def __init__(self, events: Events, caller: Caller) -> None:
        self._listening = ExitStack()
        self._events = self._listening.enter_context(events.listen(caller))
        super().__init__(self._lines())

    async def _lines(self) -> AsyncIterator[str]:
        yield ": listening\n\n"
        async for event in self._events:
            yield f"event: {event.type}\ndata: {json.dumps(wire.encode(event))}\n\n"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._listening:
            await super().__call__(scope, receive, send)


@router.get("/events", response_class=StreamingResponse)
@audit.read
async def stream_events(
    caller: TheCaller, events: Annotated[Events, provided(Events)]
) -> StreamingResponse:
    """Stream server-sent events from now on: the caller's own, or all for an administrator."""
    return _EventStream(events, caller)
