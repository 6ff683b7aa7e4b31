"""What holds for every request and answer, whichever route it is for."""

import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentd.console import credentials
from agentd.console.listener import client_of
from agentd.console.rendering import render
from agentd.console.site import Site
from agentd.errors import AgentdError, Forbidden, TooLarge, TooMany, with_status
from agentd.protocol import wire
from agentd.protocol.daemon import Problem
from agentd.protocol.schedules import MAX_PAYLOAD, TRIGGER_PATH

MAX_HEAD = 32 * 2**10
MAX_BODY = 16 * 2**20
MAX_BODIES = 64 * 2**20
"""Of all requests together. A body of up to `_SMALL_BODY` does not count, and needs no token.
Deliveries to triggers have no token, and so have as much room again to themselves."""
BODY_TIMEOUT = 120.0
MAX_FAILED_SIGN_INS = 20
MAX_FAILED_DELIVERIES = 60
FAILURE_PERIOD = 60.0

_SMALL_BODY = 64 * 2**10
_MAX_CLIENTS = 10_000
# No form on another site can send these.
_BODY_TYPES = ("application/json", "application/octet-stream")
_SIGN_IN = ("/sign-in", "/v1/sign-in")
_BEGINNING = ("/sign-in/begin", "/v1/sign-in/authorization")
"""These prove nothing, and each costs the identity provider a request."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class FailureLimit:
    """An attempt counts as failed until it succeeds, so that many at once gain nothing."""

    def __init__(self, most: int, code: str, attempts: str) -> None:
        self._most = most
        self._refusal = code, f"too many {attempts} from your address have failed"
        self._failed: dict[str, int] = {}
        self._until = 0.0

    def attempt(self, client: str) -> None:
        if (now := time.monotonic()) >= self._until or len(self._failed) >= _MAX_CLIENTS:
            self._failed, self._until = {}, now + FAILURE_PERIOD
        if self._failed.get(client, 0) >= self._most:
            raise TooMany(*self._refusal, "try again in a minute")
        self._failed[client] = self._failed.get(client, 0) + 1

    def succeeded(self, client: str) -> None:
        if self._failed.get(client):
            self._failed[client] -= 1


class Guard:
    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app = app
        self._site = site
        self._sign_ins = FailureLimit(MAX_FAILED_SIGN_INS, "too_many_sign_ins", "sign-ins")
        self._deliveries = FailureLimit(MAX_FAILED_DELIVERIES, "too_many_deliveries", "deliveries")
        self._bodies: Counter[bool] = Counter()
        """Bytes, by whether they are deliveries."""
        hsts = {"Strict-Transport-Security": "max-age=31536000"} if site.is_secure else {}
        self._headers = _HEADERS | hsts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            with suppress(ClientDisconnect):
                return await self._http(scope, receive, send)
        elif scope["type"] == "websocket":
            try:
                self._check_head(headers := Headers(scope=scope))
                if scope["path"].startswith(_SIGN_IN):  # a WebSocket can carry any POST
                    self._sign_ins.attempt(self._client(scope, headers))
            except AgentdError:
                return await send({"type": "websocket.close"})  # which answers 403
            await self._app(scope, receive, send)

    async def _http(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, status = Headers(scope=scope), None
        is_delivery = scope["path"].startswith(TRIGGER_PATH)
        limit = self._deliveries if is_delivery else self._sign_ins
        stranger = (is_delivery or scope["path"].startswith(_SIGN_IN)) and self._client(
            scope, headers
        )

        async def with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                answer = MutableHeaders(scope=message)
                answer.update(self._headers)
                answer.setdefault("Cache-Control", "no-store")
                if status == HTTPStatus.UNAUTHORIZED:
                    answer["WWW-Authenticate"] = "Bearer"
                if stranger and status < 400 and scope["path"] not in _BEGINNING:
                    limit.succeeded(stranger)
            await send(message)

        try:
            self._check_head(headers)
            size = _body_size(headers, is_delivery)
            if stranger:
                limit.attempt(stranger)
            async with self._room_for(size, HTTPConnection(scope), is_delivery):
                await self._app(scope, _with_deadline(receive), with_headers)
        except AgentdError as error:
            if status is not None:
                raise
            await _refusal(scope, error)(scope, receive, with_headers)

    def _check_head(self, headers: Headers) -> None:
        """Only a program that is no browser can leave `Origin` out of a POST or a WebSocket."""
        url = self._site.url
        if sum(len(name) + len(value) for name, value in headers.raw) > MAX_HEAD:
            cause = f"the request's headers are over {MAX_HEAD // 2**10} KiB"
            raise with_status(431, "head_too_large", cause, "clear this host's cookies")
        if not self._site.has_host(headers.get("Host", "")):
            remedy = f"open {url}; a proxy must pass the Host header on"
            raise with_status(421, "wrong_host", "the console has another address", remedy)
        if headers.get("Origin", url) != url:
            raise Forbidden("wrong_origin", "another site sent this request", f"open {url}")

    def _client(self, scope: Scope, headers: Headers) -> str:
        """Of the forwarded addresses, only the last is the proxy's own word."""
        if self._site.behind_proxy and (forwarded := headers.getlist("X-Forwarded-For")):
            return client_of(forwarded[-1].rpartition(",")[2].strip())
        return client_of((scope["client"] or [""])[0])

    @asynccontextmanager
    async def _room_for(
        self, size: int, request: HTTPConnection, is_delivery: bool
    ) -> AsyncIterator[None]:
        if size <= _SMALL_BODY:
            yield
            return
        if not is_delivery:
            await credentials.require_token(request)  # or a stranger could take all the room
        if self._bodies[is_delivery] + size > MAX_BODIES:
            raise TooMany("too_many_uploads", "the console is busy with uploads", "try again")
        self._bodies[is_delivery] += size
        try:
            yield
        finally:
            self._bodies[is_delivery] -= size


def _body_size(headers: Headers, is_delivery: bool) -> int:
    """The server has checked the header's form, and passes on no more than it announces."""
    if "Transfer-Encoding" in headers:
        cause = "the request does not say how long it is"
        raise with_status(411, "length_required", cause, "send Content-Length")
    size = int(headers.get("Content-Length", 0))
    if size > (most := MAX_PAYLOAD if is_delivery else MAX_BODY):
        cause = f"the request is over {most // 2**20} MiB"
        raise TooLarge("body_too_large", cause, "send less at a time")
    kind = headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if size and kind not in _BODY_TYPES and not is_delivery:  # no form can sign one
        remedy = "send it with Content-Type: application/json"
        raise with_status(415, "wrong_content_type", "the request's body is not JSON", remedy)
    return size


def _with_deadline(receive: Receive) -> Receive:
    """After the body, a handler may wait as long as it likes to hear that the client has left."""
    deadline: float | None = anyio.current_time() + BODY_TIMEOUT

    async def timed() -> Message:
        nonlocal deadline
        if deadline is None:
            return await receive()
        with anyio.CancelScope(deadline=deadline):
            if not (message := await receive()).get("more_body"):
                deadline = None
            return message
        raise with_status(408, "too_slow", "the request took too long to arrive", "try again")

    return timed


def problem_response(error: AgentdError) -> Response:
    title = HTTPStatus(error.status).phrase
    problem = Problem(title, error.status, error.code, error.cause, error.remedy, error.session)
    return JSONResponse(wire.encode(problem), error.status, None, "application/problem+json")


def _refusal(scope: Scope, error: AgentdError) -> Response:
    """In the form that the API's clients read, or else for a page."""
    if scope["path"].startswith("/v1/"):
        return problem_response(error)
    return HTMLResponse(render("problem.html", error=error), error.status)
