"""One call to the daemon's token socket, for a client of the console's port.

Not httpx: it cannot receive descriptors.
"""

import os
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress

import h11
from starlette.requests import HTTPConnection

from agentd.client.connection import daemon_gone, problem_of
from agentd.console.site import Site
from agentd.errors import Invalid, Unauthorized, Unavailable
from agentd.kernel import waiting
from agentd.protocol.wire import ACT_AS_HEADER, NO_DESCRIPTORS_HEADER, SPEAK_FOR_HEADER

# No other header reaches the daemon. `Agentd-As` does so that it is refused, and not ignored.
_PASSED_ON = ("Authorization", "Last-Event-ID", SPEAK_FOR_HEADER, ACT_AS_HEADER)


def require_bearer(client: HTTPConnection) -> str:
    scheme, _, secret = client.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        remedy = "make one with `agentctl token create`, and send it as `Authorization: Bearer`"
        raise Unauthorized("bad_token", "the request has no token", remedy)
    return secret.strip()


def target_of(client: HTTPConnection) -> bytes:
    """As it was sent, so that nothing is decoded twice."""
    target: bytes = client.scope["raw_path"] + b"?" + client.scope["query_string"]
    return target.removesuffix(b"?")


class Answer:
    head: h11.Response

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._http = h11.Connection(h11.CLIENT)
        self._fds: list[int] = []

    async def ask(self, request: h11.Request, body: bytes) -> None:
        with suppress(ConnectionError):  # a refusal can come before the request is read
            data = self._http.send(request) + self._http.send(h11.Data(body))
            await waiting.write(self._link.fileno(), data)
        head = await self._next_event()
        assert isinstance(head, h11.Response)
        self.head = head

    async def chunk(self) -> bytes:
        """The next part of the body, or nothing at its end."""
        event = await self._next_event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def body(self) -> bytes:
        content = bytearray()
        while chunk := await self.chunk():
            content += chunk
        return bytes(content)

    async def raise_refusal(self) -> None:
        if self.head.status_code >= 400:
            raise problem_of(self.head.status_code, await self.body())

    def take_descriptors(self) -> list[int]:
        fds, self._fds = self._fds, []
        return fds

    def close(self) -> None:
        for fd in self.take_descriptors():
            os.close(fd)
        self._link.close()

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                data, fds, _ = await waiting.receive_bytes(self._link, 2**16)
                self._fds += fds
                self._http.receive_data(data)
        except (ConnectionError, h11.RemoteProtocolError):
            raise daemon_gone() from None
        return event


@asynccontextmanager
async def call(
    client: HTTPConnection,
    method: str,
    target: bytes,
    body: bytes = b"",
    passed_on: Iterable[str] = _PASSED_ON,
) -> AsyncIterator[Answer]:
    """Leaving the block ends the daemon's side of the call.

    The request is written anew, on a connection of its own, so no client can add a second one.
    """
    headers = [("Host", "agentd"), ("Content-Length", str(len(body)))]
    headers += [(name, client.headers[name]) for name in passed_on if name in client.headers]
    if client.scope["type"] == "http":
        headers.append((NO_DESCRIPTORS_HEADER, "1"))
    try:
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        request = h11.Request(method=method, target=target, headers=encoded)
    except h11.LocalProtocolError:
        raise Invalid("bad_http", "the request is not valid HTTP", "quote its address") from None
    link = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    with closing(Answer(link)) as answer:
        try:
            link.connect(Site.of(client).socket)
        except OSError:
            raise Unavailable("no_daemon", "the daemon does not answer", "try again") from None
        await answer.ask(request, body)
        yield answer
