"""One request and its answer on the control socket, between h11 and the ASGI application.

A general ASGI server would not do. None gives a route the peer's uid or sends descriptors with an
answer, and the tasks, locks and queues of one took twice as long as most of our routes. Connecting
to a Unix socket is very cheap, so connections are not reused.
"""

import time
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import unquote

import anyio
import anyio.lowlevel
import h11
from starlette.types import ASGIApp, Message, Scope

from agentd.api import problems
from agentd.api.peers import ControlPeer
from agentd.errors import AgentdError, Invalid, TooMany

HEAD_TIMEOUT = 30.0


class ControlExchange:
    def __init__(self, peer: ControlPeer) -> None:
        self._peer = peer
        self._http = h11.Connection(h11.SERVER)
        self._head: h11.Response | None = None
        self._received = self._max_body = 0
        self._head_only = False
        self._serving = anyio.CancelScope()
        self.timing: tuple[str, float] | None = None
        """Once it is served: the operation, and how long it took, unless that was up to others."""

    async def serve(self, app: ASGIApp, admit: Callable[[Scope], None] | None = None) -> None:
        """`admit` may refuse the request by its head, before any of its body is read."""
        request = None
        try:
            with anyio.move_on_after(HEAD_TIMEOUT):
                request = await self._next_event()
        except Invalid as error:
            return await self.refuse(error)
        if isinstance(request, h11.Request):
            self._head_only = request.method == b"HEAD"
            scope = self._scope(request)
            self._max_body = problems.max_body(scope["path"])
            try:
                if admit:
                    admit(scope)
            except AgentdError as error:
                return await self.refuse(error)
            began = time.monotonic()
            with self._serving:
                await app(scope, self._receive, self._send)
            if "route" in scope and not self._peer.has_waited:
                self.timing = scope["route"].name, time.monotonic() - began

    async def refuse(self, error: AgentdError) -> None:
        """Answer without a request having been read."""
        await problems.answer(error)({"type": "http"}, self._receive, self._send)

    def _scope(self, request: h11.Request) -> Scope:
        path, _, query = request.target.partition(b"?")
        return {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": request.http_version.decode(),
            "method": "GET" if self._head_only else request.method.decode(),
            "path": unquote(path),
            "raw_path": path,
            "query_string": query,
            "headers": list(request.headers),
            "state": {"peer": self._peer},
        }

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if self._http.they_are_waiting_for_100_continue:
                    go_on = h11.InformationalResponse(status_code=100, headers=[])
                    await self._peer.send(self._http.send(go_on))
                self._http.receive_data(await self._peer.receive())
        except h11.RemoteProtocolError as error:
            cause = f"the request is not valid HTTP: {str(error)[:200]}"
            raise Invalid("bad_http", cause, "speak HTTP/1.0 or HTTP/1.1") from None
        return event

    async def _receive(self) -> Message:
        if self._http.their_state is not h11.SEND_BODY:
            await self._peer.left()
            return {"type": "http.disconnect"}
        if isinstance(event := await self._next_event(), h11.Data):
            self._received += len(event.data)
            self._peer.reserve(min(self._received, self._max_body))
            await anyio.lowlevel.checkpoint()  # one read can hold ten thousand chunks
            return {"type": "http.request", "body": bytes(event.data), "more_body": True}
        return {"type": "http.request"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            status = HTTPStatus(message["status"])
            headers = [*message["headers"], (b"connection", b"close")]
            self._head = h11.Response(status_code=status, reason=status.phrase, headers=headers)
            return
        data = b""
        if head := self._head:  # it goes with the body, in one packet
            self._head = None
            try:
                self._peer.reserve(len(message.get("body", b"")))
            except TooMany as error:
                await self.refuse(error)
                self._serving.cancel()
                return
            data = self._http.send(head)
        if message.get("body") and not self._head_only:
            data += self._http.send(h11.Data(message["body"]))
        if message.get("more_body"):
            self._peer.has_waited = True
        else:
            data += self._http.send(h11.EndOfMessage())
        await self._peer.send(data)
        if self._head_only and message.get("more_body"):
            self._serving.cancel()  # a stream would never end
