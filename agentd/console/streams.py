"""The daemon's event streams, passed on to a page over a WebSocket.

Not as server-sent events: a browser opens six connections to an origin, for all its tabs together.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlencode

import anyio
import httpx
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from agentd.console import credentials
from agentd.console.site import Site
from agentd.errors import AgentdError, Unavailable, with_status

_KEY_TIMEOUT = 10.0


def page_socket(path: str, serve: Callable[[WebSocket, str], Awaitable[None]]) -> WebSocketRoute:
    """`serve` gets the token. The page sends its key first, as it can send no header.

    A refusal closes the socket with 4000 plus its status, and with its code as the reason.
    """

    async def accept(socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect, TimeoutError):
            try:
                with anyio.fail_after(_KEY_TIMEOUT):
                    first = await socket.receive()
                if first["type"] != "websocket.disconnect":
                    await serve(socket, credentials.token_of(socket, first.get("text") or ""))
            except AgentdError as error:
                await socket.close(4000 + error.status, error.code)

    return WebSocketRoute(path, accept)


async def relay(socket: WebSocket, messages: AsyncIterator[str]) -> None:
    """Send each message, until they end or the page leaves."""
    failure = None
    async with anyio.create_task_group() as tasks:

        async def watch() -> None:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
            tasks.cancel_scope.cancel()

        tasks.start_soon(watch)
        try:
            async for message in messages:
                await socket.send_text(message)
        except (AgentdError, WebSocketDisconnect) as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


async def events(site: Site, token: str, path: str) -> AsyncIterator[str]:
    """The JSON of each event of one of the daemon's streams, after "" once it is listening."""
    transport = httpx.AsyncHTTPTransport(uds=site.socket, verify=False)  # which loads no roots
    headers = {"Authorization": f"Bearer {token}"}
    try:
        async with (
            httpx.AsyncClient(transport=transport, timeout=None, trust_env=False) as client,
            client.stream("GET", f"http://agentd/v1{path}", headers=headers) as answer,
        ):
            if answer.is_error:
                await answer.aread()
                found = answer.json()
                raise with_status(found["status"], found["code"], found["detail"], found["remedy"])
            yield ""
            async for line in answer.aiter_lines():
                if line.startswith("data: "):
                    yield line.removeprefix("data: ")
    except httpx.TransportError:
        raise Unavailable("no_daemon", "the daemon does not answer", "try again") from None


async def _daemon_events(socket: WebSocket, token: str) -> None:
    project = socket.query_params.get("project")
    path = f"/events?{urlencode({'project': project})}" if project else "/events"
    await relay(socket, events(Site.of(socket), token, path))


routes = [page_socket("/live", _daemon_events)]
