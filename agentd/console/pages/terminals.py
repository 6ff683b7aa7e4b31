"""The WebSocket that joins a page's `<agentd-terminal>` to a session.

The daemon ends the viewer when its token ends, and so the pty. The page then connects again, and is
told why it may not: a text message is a refusal, as HTML.
"""

from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket

from agentd.console import streams
from agentd.console.pty_bridge import bridge
from agentd.console.rendering import render
from agentd.console.site import Site
from agentd.errors import AgentdError, Invalid, Unauthorized
from agentd.protocol.terminal import Attach

_SIZE = TypeAdapter(tuple[int, int])


async def _attach(socket: WebSocket, token: str) -> None:
    terminal, query = Site.of(socket).client(token).terminal, socket.query_params
    try:
        columns, rows = _SIZE.validate_python((query.get("columns"), query.get("rows")))
    except ValidationError:
        raise Invalid("bad_query", "the address cannot be read", "load the page again") from None
    try:
        request = Attach(columns=columns, rows=rows)
        _, master = await run_in_threadpool(terminal.attach, socket.path_params["name"], request)
    except AgentdError as error:
        if not isinstance(error, Unauthorized):  # for which the page shows how to sign in
            await socket.send_text(render("problem.html", error=error))
        raise
    await bridge(socket, master)
    await socket.close()


routes = [streams.page_socket("/terminals/{name}", _attach)]
