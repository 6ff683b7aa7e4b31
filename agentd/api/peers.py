"""What a route knows of the other end, and how it gets at the daemon's parts."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Annotated, Any

import anyio
from fastapi import Depends, Header, Request

from agentd.people.callers import Caller, identify
from agentd.people.slots import People
from agentd.protocol.daemon import ACT_AS_HEADER
from agentd.sessions.session import Session
from agentd.sessions.table import Sessions


class Peer:
    """One connection's other end."""

    def __init__(self, uid: int) -> None:
        self.uid = uid
        self.gone = anyio.Event()
        self.enclosed: list[int] = []

    def enclose(self, fds: Iterable[int]) -> None:
        """Send these descriptors with the answer, and close them."""
        self.enclosed += fds

    def close_enclosed(self) -> None:
        while self.enclosed:
            os.close(self.enclosed.pop())

    @asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """For a long wait: cancelled, and ConnectionAbortedError raised, if the peer leaves."""
        async with anyio.create_task_group() as tasks:

            async def watch() -> None:
                await self.gone.wait()
                tasks.cancel_scope.cancel()

            tasks.start_soon(watch)
            yield
            tasks.cancel_scope.cancel()
            return
        raise ConnectionAbortedError


def provided(kind: type) -> Any:
    """A route's parameter that is the daemon's one object of this type."""

    async def look_up(request: Request) -> Any:
        return request.app.state.parts[kind]

    return Depends(look_up)


async def _peer(request: Request) -> Peer:
    peer: Peer = request.state.peer
    return peer


async def _caller(
    request: Request,
    act_as: Annotated[
        str | None, Header(alias=ACT_AS_HEADER, description="Administrators: act as this person.")
    ] = None,
) -> Caller:
    return identify(request.app.state.parts[People], request.state.peer.uid, act_as)


ThePeer = Annotated[Peer, Depends(_peer)]
TheCaller = Annotated[Caller, Depends(_caller)]


async def _session(request: Request, caller: TheCaller, session: str) -> Session:
    sessions: Sessions = request.app.state.parts[Sessions]
    return sessions.find(caller, session)


TheSession = Annotated[Session, Depends(_session)]
"""The `{session}` of the route's path, if the caller may see it."""
