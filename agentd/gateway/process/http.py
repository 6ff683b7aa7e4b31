"""HTTP/1.1 on a stream, and passing one request from a session on to a server."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

import h11
from anyio import (
    BrokenResourceError,
    CancelScope,
    EndOfStream,
    create_task_group,
    move_on_after,
    sleep_forever,
)
from anyio.abc import ByteStream

from agentd.errors import AgentdError, Invalid
from agentd.gateway.process.streams import relay
from agentd.protocol.hosts import Destination

Headers = list[tuple[bytes, bytes]]

MAX_HEAD = 64 * 1024
LINGER = 1.0
# These describe one connection, not the message, as do those that Connection names (RFC 9110,
# 7.6.1). Trailer goes because trailer fields are not passed on.
HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer"
    b" upgrade".split()
)
# These stay whatever Connection says, since h11 frames the body for the next hop by them.
FRAMING = frozenset({b"content-length", b"transfer-encoding"})


class Refusal(AgentdError):
    """An error with any status, for the answers that only a proxy gives."""

    def __init__(self, status: int, code: str, cause: str, remedy: str) -> None:
        super().__init__(code, cause, remedy)
        self.status = status


@dataclass(frozen=True)
class Url:
    is_secure: bool
    authority: str
    destination: Destination
    path: str

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, rest = text.partition("://")
        if scheme.lower() not in ("http", "https", "ws"):
            raise Invalid("bad_request", "the target is not an HTTP URL", "use http:// or CONNECT")
        authority = rest.partition("/")[0].partition("?")[0]
        is_secure = scheme.lower() == "https"
        destination = Destination.parse(authority, 443 if is_secure else 80)
        return cls(is_secure, authority, destination, rest.removeprefix(authority))


class Peer:
    """The other end of an HTTP connection."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.state = h11.Connection(role, max_incomplete_event_size=MAX_HEAD)

    async def receive(self) -> h11.Event:
        while not isinstance(event := self.state.next_event(), h11.Event):
            try:
                self.state.receive_data(await self.stream.receive(MAX_HEAD // 2))
            except EndOfStream:
                self.state.receive_data(b"")
        return event

    async def receive_body(self, timeout: float) -> bytes:
        """The next piece of a request's body, or nothing at its end."""
        with move_on_after(timeout):
            try:
                event = await self.receive()
            except OSError:
                raise h11.RemoteProtocolError("the connection was reset") from None
            return bytes(event.data) if isinstance(event, h11.Data) else b""
        raise too_slow(timeout)

    async def send(self, *events: h11.Event) -> None:
        await self.stream.send(b"".join(self.state.send(event) or b"" for event in events))

    async def wait_until_gone(self) -> None:
        with suppress(EndOfStream, OSError):
            self.state.receive_data(await self.stream.receive())
            await sleep_forever()  # It has sent its next request, so it is still there.

    async def refuse(self, error: AgentdError, *, as_json: bool = False) -> None:
        """Say why, unless an answer has begun, and end the connection."""
        if self.state.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        message = f"agentd: {error.cause}; {error.remedy}"
        body, kind = f"{message}\n", "text/plain"
        if as_json:  # In a shape that the SDKs of all three APIs show to the user.
            detail = {"type": error.code, "code": error.status, "message": message}
            body, kind = json.dumps({"type": "error", "error": detail}), "application/json"
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Connection": "close",
            "X-Agentd-Error": error.code,
        }
        # Of a refused CONNECT most clients show the status line and no more, so it says it all.
        reason = HTTPStatus(error.status).phrase if as_json else message
        head = h11.Response(status_code=error.status, reason=reason, headers=[*headers.items()])
        with move_on_after(LINGER), suppress(EndOfStream, h11.LocalProtocolError):
            await self.send(head)
            await self.send(h11.Data(body.encode()), h11.EndOfMessage())
            await self.stream.send_eof()
            # Closing with bytes unread is a reset, which a client reports instead of our answer.
            while True:
                await self.stream.receive()


class Exchange:
    """One request and its reply, each passed on piece by piece as it comes."""

    def __init__(self, client: Peer, timeout: float, touch: Callable[[], None]) -> None:
        """`touch` is called whenever the exchange makes progress."""
        self.client = client
        self._touch = touch
        self._timeout = timeout
        self._failure: Exception | None = None

    async def run(self, request: h11.Request, stream: ByteStream) -> None:
        server = Peer(stream, h11.CLIENT)
        # h11 must know of the request before it reads from a server that speaks first.
        head = server.state.send(request) or b""
        # Both at once: a server may answer before it has read the request, and a client that
        # hangs up must stop a model that is still thinking.
        async with create_task_group() as tasks:
            tasks.start_soon(self._upload, head, server, tasks.cancel_scope)
            try:
                await self._download(server)
            except (OSError, BrokenResourceError, h11.ProtocolError):
                cause = "the server broke off, or its answer is not HTTP"
                self._failure = Refusal(502, "bad_answer", cause, "try again")
            tasks.cancel_scope.cancel()
        if self._failure:
            raise self._failure
        if server.state.their_state is h11.SWITCHED_PROTOCOL:
            await self.client.stream.send(server.state.trailing_data[0])
            await stream.send(self.client.state.trailing_data[0])
            await relay(self.client.stream, stream, self._touch)

    async def next_piece(self) -> bytes:
        """What to send the server next, or nothing at the end of the body."""
        return await self.client.receive_body(self._timeout)

    def on_upload(self, data: bytes) -> None:
        """Sees each piece of the request's body before the server does, and may refuse it."""
        self._touch()

    async def pass_interim(self, head: h11.InformationalResponse) -> None:
        headers = end_to_end(head.headers.raw_items()) + upgrade_of(head)
        await self.client.send(
            h11.InformationalResponse(
                status_code=head.status_code, reason=head.reason, headers=headers
            )
        )

    async def pass_reply(self, head: h11.Response, server: Peer) -> None:
        headers = end_to_end(head.headers.raw_items())
        await self.client.send(
            h11.Response(status_code=head.status_code, reason=head.reason, headers=headers)
        )
        while isinstance(event := await server.receive(), h11.Data):
            self.on_download(event.data)
            await self.client.send(event)
        await self.client.send(h11.EndOfMessage())

    def on_download(self, data: bytes) -> None:
        """Sees each piece of the reply's body before the client does, and may end the reply."""
        self._touch()

    async def on_hang_up(self) -> None:
        """The client has gone. The reply is read on until this returns."""

    async def _download(self, server: Peer) -> None:
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            if self.client.state.their_http_version != b"1.0":  # which has no 1xx replies
                await self.pass_interim(head)
            if head.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                return
        if not isinstance(head, h11.Response):
            raise ConnectionResetError
        await self.pass_reply(head, server)

    async def _upload(self, head: bytes, server: Peer, exchange: CancelScope) -> None:
        try:
            await server.stream.send(head)
            while data := await self.next_piece():
                self.on_upload(data)
                await server.send(h11.Data(data))
            await server.send(h11.EndOfMessage())
        except (OSError, BrokenResourceError):
            return  # The server has stopped reading. Its answer may say why.
        except (AgentdError, h11.RemoteProtocolError) as failure:
            self._failure = failure
        else:
            await self.client.wait_until_gone()
            await self.on_hang_up()
        exchange.cancel()


def too_slow(timeout: float) -> Refusal:
    return Refusal(408, "too_slow", f"the request stalled for {timeout:g} s", "send it again")


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *, without: Iterable[bytes] = ()) -> Headers:
    """The headers that are passed on to the next hop."""
    given = list(headers)
    dropped = {*HOP_BY_HOP, *without, *(_connection_options(given) - FRAMING)}
    if any(name.lower() == b"transfer-encoding" for name, _ in given):
        dropped.add(b"content-length")  # With both, the next hop might see another end of body.
    return [(name, value) for name, value in given if name.lower() not in dropped]


def upgrade_of(head: h11.Request | h11.InformationalResponse) -> Headers:
    """The headers that offer the next hop the same change of protocol, or accept it."""
    # Not h2c, which depends on another hop-by-hop header, and which clients can do without.
    offers = [(b"Upgrade", value) for name, value in head.headers if name == b"upgrade"]
    offers = [offer for offer in offers if offer[1].lower() != b"h2c"]
    if offers and head.http_version != b"1.0" and b"upgrade" in _connection_options(head.headers):
        return [(b"Connection", b"Upgrade"), *offers]
    return []


def _connection_options(headers: Iterable[tuple[bytes, bytes]]) -> set[bytes]:
    values = (value for name, value in headers if name.lower() == b"connection")
    return {option.strip().lower() for value in values for option in value.split(b",")}
