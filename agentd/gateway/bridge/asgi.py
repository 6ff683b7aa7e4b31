"""One HTTP request on a connection, put to the SDK, which takes requests only as ASGI."""

from collections.abc import Mapping

import anyio
import h11
from anyio.abc import ByteStream
from starlette.types import ASGIApp, Message

from agentd.errors import AgentdError, Invalid, TooLarge
from agentd.gateway.process.http import Peer, too_slow

MAX_BODY = 2**20
TIMEOUT = 30.0


async def serve(app: ASGIApp, state: Mapping[str, object], stream: ByteStream) -> None:
    """The handlers find `state` in their request. They are cancelled if the client hangs up."""
    peer = Peer(stream, h11.SERVER)
    try:
        request, body = await _read(peer)
    except AgentdError as error:
        return await peer.refuse(error, as_json=True)
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        if not unread:
            await anyio.sleep_forever()
        return unread.pop()

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            # An idle connection would hold one of the session's few connections.
            headers = [*message["headers"], (b"connection", b"close")]
            await peer.send(h11.Response(status_code=message["status"], headers=headers))
        elif request.method != b"HEAD":
            end = [] if message.get("more_body") else [h11.EndOfMessage()]
            await peer.send(h11.Data(message.get("body", b"")), *end)

    async def answer() -> None:
        await app(_scope(request, state), receive, send)
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(answer)
        await peer.wait_until_gone()
        tasks.cancel_scope.cancel()


async def _read(peer: Peer) -> tuple[h11.Request, bytes]:
    body = bytearray()
    try:
        with anyio.fail_after(TIMEOUT):
            request = await peer.receive()
            if not isinstance(request, h11.Request):
                raise ConnectionResetError
            if peer.state.they_are_waiting_for_100_continue:
                await peer.send(h11.InformationalResponse(status_code=100, headers=[]))
            while isinstance(piece := await peer.receive(), h11.Data):
                body += piece.data
                if len(body) > MAX_BODY:
                    raise TooLarge("too_large", f"the request is over {MAX_BODY} bytes", "split it")
    except TimeoutError:
        raise too_slow(TIMEOUT) from None
    except h11.RemoteProtocolError:
        raise Invalid("bad_request", "that is not HTTP", "speak MCP's streamable HTTP") from None
    return request, bytes(body)


def _scope(request: h11.Request, state: Mapping[str, object]) -> Message:
    path, _, query = request.target.partition(b"?")
    return {
        "type": "http",
        "method": request.method.decode(),
        "path": path.decode(),
        "query_string": query,
        "headers": list(request.headers),
        "state": dict(state),
    }
