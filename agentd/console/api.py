"""The daemon's API on the console's port, for bearer tokens. The daemon checks every right."""

import asyncio
import json
from contextlib import AsyncExitStack, closing, suppress
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from agentd.client import NoDaemon
from agentd.client.channels import Channels, first_of
from agentd.console import upstream
from agentd.console.guard import problem_response
from agentd.errors import AgentdError, Invalid, TooMany, Unavailable
from agentd.protocol.schedules import TRIGGER_PATH, SignatureHeader

REQUEST_TIMEOUT = 10.0

_RETRY_PAUSE = 0.5
_HOP_BY_HOP = (b"connection", b"transfer-encoding")
_EVENT_STREAM = b"text/event-stream"


class _PassThrough:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        upstream.require_bearer(request)
        body = await request.body()

        async def until_left() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await first_of(_pass_on(request, body, send), until_left())


async def _pass_on(request: Request, body: bytes, send: Send) -> None:
    async with upstream.call(request, request.method, upstream.target_of(request), body) as answer:
        headers = {name: value for name, value in answer.head.headers if name not in _HOP_BY_HOP}
        if is_stream := headers.get(b"content-type", b"").startswith(_EVENT_STREAM):
            headers[b"x-accel-buffering"] = b"no"  # or nginx would hold the events back
        start = {"status": answer.head.status_code, "headers": list(headers.items())}
        await send({"type": "http.response.start", **start})
        try:
            while chunk := await answer.chunk():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except NoDaemon:
            if not is_stream:
                return  # the server then drops the connection, so a part can't pass for the whole
        await send({"type": "http.response.body"})


async def _delivery(request: Request) -> Response:
    """It needs no token, and takes none along. The daemon checks its signature."""
    target, names = upstream.target_of(request), map(str, SignatureHeader)
    async with upstream.call(request, "POST", target, await request.body(), names) as answer:
        await answer.raise_refusal()
        return Response(await answer.body(), answer.head.status_code, None, "application/json")


async def _with_descriptors(socket: WebSocket) -> None:
    """A POST whose body is the first message, and then the descriptors of its answer."""
    async with AsyncExitStack() as stack:
        try:
            upstream.require_bearer(socket)
            events = await stack.enter_async_context(upstream.call(socket, "GET", b"/v1/events"))
            await events.raise_refusal()
        except AgentdError as error:
            return await socket.send_denial_response(problem_response(error))
        with suppress(WebSocketDisconnect):
            await socket.accept()
            try:
                await first_of(_serve(socket), _while_the_token_lasts(socket, events))
            except AgentdError as error:
                problem = json.loads(bytes(problem_response(error).body))
                await _send(socket, json.dumps({"status": error.status, "body": problem}))
                await _close(socket, 4000 + error.status, error.code)
            else:
                await _close(socket, 1000, "")


async def _while_the_token_lasts(socket: WebSocket, events: upstream.Answer) -> None:
    """Raise the daemon's refusal once the token has ended, which also ends its event stream.

    The daemon kills the command then, but a process that the command has left may hold its pipes.
    """
    await _until_its_end(events)
    while True:
        try:
            async with upstream.call(socket, "GET", b"/v1/events") as again:
                await again.raise_refusal()
                await _until_its_end(again)
        except (Unavailable, TooMany):  # the command outlives a restart of the daemon
            await asyncio.sleep(_RETRY_PAUSE)


async def _until_its_end(answer: upstream.Answer) -> None:
    with suppress(NoDaemon):
        while await answer.chunk():
            pass


async def _serve(socket: WebSocket) -> None:
    try:
        request = await asyncio.wait_for(_receive(socket), REQUEST_TIMEOUT)
    except TimeoutError:
        request = b""
    if not isinstance(request, str):
        cause = "the WebSocket did not begin with the request"
        raise Invalid("bad_message", cause, "send its JSON body at once, as a text message")
    channels: Channels | None = None

    async def carry() -> None:
        nonlocal channels
        target = upstream.target_of(socket)
        async with upstream.call(socket, "POST", target, request.encode()) as answer:
            await answer.raise_refusal()
            body = json.loads(await answer.body() or b"null")
            channels = Channels(answer.take_descriptors(), partial(_send, socket))
        with closing(channels):
            head = {"status": answer.head.status_code, "body": body, "channels": channels.kinds}
            await _send(socket, json.dumps(head))
            await channels.carry()

    async def listen() -> None:
        while True:
            message = await _receive(socket)
            if channels is None:
                raise Invalid("bad_message", "a message came before the answer", "wait for it")
            channels.deliver(message)

    await first_of(carry(), listen())


async def _receive(socket: WebSocket) -> bytes | str:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect(message["code"])
    content: bytes | str = message["bytes"] if message.get("text") is None else message["text"]
    return content


async def _send(socket: WebSocket, message: bytes | str) -> None:
    """If the client has left, `_receive` says so. uvicorn's RuntimeError is for a missed pong."""
    with suppress(WebSocketDisconnect, RuntimeError):
        await (
            socket.send_text(message) if isinstance(message, str) else socket.send_bytes(message)
        )


async def _close(socket: WebSocket, code: int, reason: str) -> None:
    with suppress(RuntimeError):
        await socket.close(code, reason)


routes = [
    Route(TRIGGER_PATH + "{schedule}", _delivery, methods=["POST"]),
    Route("/v1/{route:path}", _PassThrough()),
    WebSocketRoute("/v1/{route:path}", _with_descriptors),
]
