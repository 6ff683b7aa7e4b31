"""The stream that fills a page's `<agentd-transcript>`.

Each connection begins with all that is to be shown, so none has to know what the last one sent.
After that, a message holds only the blocks that have changed.
"""

import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from pydantic import NonNegativeInt, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from agentd.client import Client
from agentd.client.connection import route
from agentd.console import streams
from agentd.console.rendering import render
from agentd.console.site import Site
from agentd.console.transcript import PAGE, Transcript, Turn, Window
from agentd.errors import AgentdError, Invalid
from agentd.protocol import wire
from agentd.protocol.transcript import AnyEvent

_MIN_INTERVAL = 0.04
"""Between two messages. After one that was slow to render it is longer, and more is gathered."""
_END = "{}"
"""The data with which the daemon says that no more can come."""
_OF_CONTENT = {"text", "thought", "tool_call", "tool_output", "plan", "usage"}
"""After any other type of event, the state that the rest of the page shows may have changed."""


@dataclass(frozen=True)
class _Asked:
    first: NonNegativeInt = 0
    """The first event that the page shows, if it shows any."""
    more: NonNegativeInt = 0
    """How many events before that it wants too."""
    drives: bool = False
    """Show the buttons of the conversation's own person. The daemon checks who presses them."""


_ASKED = TypeAdapter(_Asked)


class _View:
    def __init__(self, name: str, asked: _Asked) -> None:
        self._name = name
        self._asked = asked
        self._transcript = Transcript()

    def whole(self, client: Client) -> tuple[str, int]:
        """The first message, and the number of the last event that it covers."""
        if self._asked.first:
            more = self._asked.more and max(self._asked.more, PAGE)
            window = Window.since(client, self._name, self._asked.first, more)
        else:
            window = Window.at_the_end(client, self._name)
        message = {
            "html": self._html(self._transcript.add(window.events)),
            "first": window.events[0].number if window.events else 1,
            "last": window.last,
            "hasEarlier": window.has_earlier,
        }
        return json.dumps(message), window.last

    def changes(self, lines: list[str]) -> str:
        new: list[AnyEvent] = [
            wire.decode(AnyEvent, json.loads(line))  # type: ignore[arg-type]
            for line in lines
            if line != _END
        ]
        message = {
            "html": self._html(self._transcript.add(new)),
            "changesState": any(event.type not in _OF_CONTENT for event in new),
            "hasEnded": _END in lines,
        }
        return json.dumps(message)

    def _html(self, turns: list[Turn]) -> str:
        conversation = self._name if self._asked.drives else None
        return render("transcript/turns.html", turns=turns, conversation=conversation)


async def _follow(socket: WebSocket, token: str) -> None:
    site, name = Site.of(socket), socket.path_params["name"]
    try:
        view = _View(name, _ASKED.validate_python(dict(socket.query_params)))
    except ValidationError:
        raise Invalid("bad_query", "the address cannot be read", "load the page again") from None
    whole, last = await run_in_threadpool(view.whole, site.client(token))
    await socket.send_text(whole)
    lines = streams.events(site, token, f"{route('transcripts', name, 'events')}?after={last}")
    sender, receiver = anyio.create_memory_object_stream[str](PAGE)
    with sender, receiver:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_read_ahead, lines, sender)
            with suppress(WebSocketDisconnect):
                await streams.relay(socket, _changes(view, receiver))
            tasks.cancel_scope.cancel()


async def _read_ahead(lines: AsyncIterator[str], sender: MemoryObjectSendStream[str]) -> None:
    with sender, suppress(AgentdError):  # the page connects again, and is then told why
        async for line in lines:
            if line:
                await sender.send(line)


async def _changes(view: _View, receiver: MemoryObjectReceiveStream[str]) -> AsyncIterator[str]:
    async for line in receiver:
        waiting = receiver.statistics().current_buffer_used
        lines, began = (
            [line, *(receiver.receive_nowait() for _ in range(waiting))],
            time.monotonic(),
        )
        yield await run_in_threadpool(view.changes, lines)
        await anyio.sleep(max(_MIN_INTERVAL, 2 * (time.monotonic() - began)))


routes = [streams.page_socket("/transcripts/{name}", _follow)]
