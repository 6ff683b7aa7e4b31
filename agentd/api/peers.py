"""The dependencies of routes: the connection, the caller, the session and the services."""

import os
import socket
import struct
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Annotated, Any

import anyio
from fastapi import Depends, Request
from starlette.datastructures import Headers

from agentd.api import token_rights
from agentd.errors import AgentdError, Invalid, TooMany
from agentd.kernel import waiting
from agentd.people.callers import Caller, identify, identify_token, not_by_token
from agentd.people.slots import People
from agentd.people.tokens import TokenStore
from agentd.protocol.wire import ACT_AS_HEADER, SPEAK_FOR_HEADER
from agentd.sessions.registry import Sessions
from agentd.sessions.rights import Right
from agentd.sessions.session import Session

WRITE_TIMEOUT = 30.0
"""A client that reads nothing of its answer for this long is disconnected."""
MAX_BUFFERED = 64 * 2**20
"""The bytes of one uid's large requests and answers that may be in memory at once."""

_SMALL = 128 * 1024
_UCRED = struct.Struct("iII")


class ControlPeer:
    """A connected client. After it disconnects, reads are empty and writes are dropped."""

    def __init__(self, link: socket.socket, buffered: Counter[int], *, by_token: bool) -> None:
        """`buffered` counts bytes by `counts_against`, and is shared by all connections."""
        link.setblocking(False)
        credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
        self.uid: int = _UCRED.unpack(credentials)[1]
        self.by_token = by_token
        """Its uid then gives it no rights."""
        self.counts_against = self.uid
        """Whose share of the daemon it uses. With a token, that is the slot of its person."""
        self.takes_descriptors = True
        self._link = link
        self._enclosed: list[int] = []
        self._buffered = buffered
        self._reserved = 0
        self.write_timeout = WRITE_TIMEOUT
        self.until_closed = ExitStack()
        self.identify: Callable[[], object] = lambda: None
        """Raises if the caller of the present request would now be refused."""
        self.has_waited = False
        """Its request was a stream or a long wait, so its duration says nothing of the daemon."""
        self._refusal: AgentdError | None = None

    def cut_off(self, refusal: AgentdError) -> None:
        """End its call as if it had left. It can still read why."""
        self._refusal = refusal
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RD)

    def reserve(self, size: int) -> None:
        """Count `size` bytes, in place of the last call's, against the uid until we close.

        A small message always fits, so that `stop` works, and so does a large one that is alone.
        """
        size = size if size > _SMALL else 0
        others = self._buffered[self.counts_against] - self._reserved
        if size and others and others + size > MAX_BUFFERED:
            raise TooMany(
                "too_much_buffered",
                f"your open calls hold {others // 2**20} MiB, which leaves no room for this one's "
                "request or answer",
                "read or close them; before you repeat a change, see whether it was made",
            )
        self._buffered[self.counts_against], self._reserved = others + size, size

    def require_descriptors(self) -> None:
        """A route that will `enclose` calls this before it starts anything."""
        if not self.takes_descriptors:
            cause = "this call answers with pipes or a terminal, which plain HTTP cannot carry"
            remedy = "open a WebSocket to this address, or run a command with POST /v1/exec"
            raise Invalid("websocket_required", cause, remedy)

    def enclose(self, fds: Iterable[int]) -> None:
        """Send these descriptors with the answer, and close them."""
        self._enclosed += fds
        if self._refusal:  # it was cut off while they were being made
            self._close_enclosed()
            raise self._refusal

    async def receive(self) -> bytes:
        with suppress(ConnectionError):
            return await waiting.read(self._link.fileno())
        return b""

    async def send(self, data: bytes) -> None:
        with suppress(ConnectionError):
            if self._enclosed:  # with the first bytes, for which there is always room
                data = data[socket.send_fds(self._link, [data], self._enclosed) :]
                self._close_enclosed()
            for start in range(0, len(data), _SMALL):
                with anyio.move_on_after(self.write_timeout) as writing:
                    await waiting.write(self._link.fileno(), data[start : start + _SMALL])
                if writing.cancelled_caught:
                    self._link.shutdown(socket.SHUT_RDWR)

    async def left(self) -> None:
        while await self.receive():
            pass

    def close(self) -> None:
        self._close_enclosed()
        self._link.close()
        self.reserve(0)
        self.until_closed.close()

    def _close_enclosed(self) -> None:
        while self._enclosed:
            os.close(self._enclosed.pop())

    @asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """For a long wait: cancelled, and ConnectionAbortedError raised, if the peer leaves."""
        self.has_waited = True
        async with anyio.create_task_group() as tasks:

            async def watch() -> None:
                await self.left()
                tasks.cancel_scope.cancel()

            tasks.start_soon(watch)
            yield
            tasks.cancel_scope.cancel()
            return
        raise self._refusal or ConnectionAbortedError


def provided(kind: type) -> Any:
    """A route's parameter that is the daemon's one object of this type."""

    async def look_up(request: Request) -> Any:
        return request.app.state.parts[kind]

    return Depends(look_up)


async def _peer(request: Request) -> ControlPeer:
    peer: ControlPeer = request.state.peer
    return peer


def real_caller(request: Request, *, refresh: bool = False) -> Caller:
    """The connected caller, whoever they name. It is cached, so pass `refresh` after a wait."""
    state = request.scope["state"]
    if refresh or "caller" not in state:
        state["caller"] = _identify(request, None)
    caller: Caller = state["caller"]
    return caller


async def caller_of(request: Request) -> Caller:
    """The caller whose rights apply, which `Agentd-As` or a bot's `Agentd-For` may change."""
    return real_caller(request) if other_named(request) is None else present_caller(request)


def present_caller(request: Request) -> Caller:
    """The same, looked up afresh."""
    identify_again = partial(_identify, request, other_named(request))
    request.state.peer.identify = identify_again
    return identify_again()


def other_named(request: Request) -> str | None:
    speak_for = request.headers.get(SPEAK_FOR_HEADER) if request.state.peer.by_token else None
    return request.headers.get(ACT_AS_HEADER, speak_for)


def bearer_token(headers: Headers) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def _identify(request: Request, other: str | None) -> Caller:
    parts, peer = request.app.state.parts, request.state.peer
    if not peer.by_token:
        return identify(parts[People], peer.uid, other)
    if other is not None and ACT_AS_HEADER in request.headers:
        raise not_by_token("act as another person")
    caller = identify_token(parts[People], parts[TokenStore], bearer_token(request.headers), other)
    return token_rights.in_route(caller, request.scope["route"].name)


def _session_with(needed: Right) -> Callable[[Request, str], Awaitable[Session]]:
    """A dependency: the `{session}` of the route's path, if the caller has that right to it."""

    async def find(request: Request, session: str) -> Session:
        sessions: Sessions = request.app.state.parts[Sessions]
        return sessions.find(await caller_of(request), session, needed)

    return find


# These call one another instead of depending on one another: FastAPI takes longer to resolve one
# dependency than most routes take to run.
ThePeer = Annotated[ControlPeer, Depends(_peer)]
TheCaller = Annotated[Caller, Depends(caller_of)]
TheSession = Annotated[Session, Depends(_session_with(Right.DRIVE))]
SessionToRead = Annotated[Session, Depends(_session_with(Right.READ))]
SessionToOversee = Annotated[Session, Depends(_session_with(Right.OVERSEE))]
TheSessions = Annotated[Sessions, provided(Sessions)]
