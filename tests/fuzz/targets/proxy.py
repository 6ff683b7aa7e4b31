"""Whatever a session sends, only what is allowed is passed on, and each refusal is valid HTTP.

The real proxy and broker run on streams in memory. No name is looked up and no socket is made.
An input is what the session sends and, after 0xff, what each server answers.
"""

import re
from ipaddress import ip_address

import anyio
import h11
import trio
from anyio.abc import ByteStream

from agentd.gateway.messages import Admit, Key
from agentd.gateway.process import access, proxy
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.session import GatewaySession
from agentd.gateway.providers import Api
from agentd.protocol.hosts import Destination

SECRET, TOKEN = b"the-real-key-5d41402a", b"token"
PROVIDER = Destination("provider.example.org", 80)
ALLOWED = {Destination("example.org", 80), Destination("example.org", 443)}
POLICY = Admit(
    session="s",
    allowed=("example.org", "192.0.2.7"),
    token=TOKEN.decode(),
    keys=(Key(provider="p", api=Api.ANTHROPIC, url=f"http://{PROVIDER}", secret=SECRET.decode()),),
)
MODELS = rb"GET /v1/models((/|%2[Ff]|(:|%3[Aa]){1,2})\w[\w.@-]*)*"
MODEL_CALL = rb"(POST /v1/messages(/count_tokens)?|%s)(\?.*)?" % MODELS

SEEDS = [
    b"CONNECT example.org:443 HTTP/1.1\r\nHost: x\r\n\r\nhello",
    b"CONNECT [2001:db8::1]:22 HTTP/1.0\r\n\r\n",
    b"GET http://example.org/a?b HTTP/1.1\r\nHost: x\r\nProxy-Authorization: x\r\n\r\n" * 2,
    b"HEAD http://other.example.org/ HTTP/1.1\r\nHost: x\r\n\r\n",
    b"PUT http://example.org:80 HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n"
    b"Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n",
    b"POST /p/v1/messages?beta=1 HTTP/1.1\r\nHost: x\r\nX-Api-Key: token\r\n"
    b"Content-Length: 2\r\n\r\n{}",
    b"GET /p/v1/models/m?key=token HTTP/1.0\r\n\r\n",
    b"GET /p/v1/models?key=token HTTP/1.1\r\nHost: x\r\n\r\n\xffHTTP/1.1 103 Hints\r\n\r\n"
    b"HTTP/1.1 401 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n",
    b"GET http://example.org HTTP/1.0\r\n\r\n\xffHTTP/1.0 200 OK\r\nA: b\r\n\r\nbody",
]
WORDS = [
    *(b"\r\n", b"https://", b"@", b"#", b"\\", b"/../", b"%2f", b"%ff", b"OPTIONS * ", b"HEAD "),
    *(b"Host: y\r\n", b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n"),
    *(b"Upgrade: websocket\r\n", b"Connection: close\r\n", b"Authorization: Bearer token\r\n"),
]


class Script(ByteStream):
    """The other end of a connection, which says its piece and keeps what it is sent."""

    def __init__(self, says):
        self._says = says
        self.heard = b""

    async def receive(self, max_bytes=65536):
        data, self._says = self._says[:max_bytes], self._says[max_bytes:]
        if data:
            return data
        for _ in range(8):  # A client stays for its answer.
            await anyio.lowlevel.checkpoint()
        raise anyio.EndOfStream

    async def send(self, item):
        self.heard += item

    async def send_eof(self):
        pass

    async def aclose(self):
        pass


class Server(Script):
    async def receive(self, max_bytes=65536):
        await anyio.lowlevel.checkpoint()
        return await super().receive(max_bytes)


class Stay(Dialer):
    """Goes nowhere. Its servers are scripts."""

    async def _resolve(self, host, lookups):
        assert Destination(host, 80) in {PROVIDER, *ALLOWED, LISTED}, "this was looked up"
        return (LISTED.host,)

    async def _first_hop(self, route):
        server = Server(self.answer or b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        self.reached.append((route.destination, server))
        return server

    async def _secured(self, wire, route):
        return wire


LISTED = Destination(ip_address("192.0.2.7"), 80)
DIALER = Stay()
access.own_addresses = frozenset
# As pytest-trio does for Hypothesis: an input that failed must fail again.
trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING = True


def check(data):
    if SECRET in data:
        return
    data, _, DIALER.answer = data.partition(b"\xff")
    client, DIALER.reached = Script(data), []
    trio._core._run._r.seed(len(data))
    anyio.run(_serve, client, backend="trio")
    assert SECRET not in client.heard
    assert (
        re.match(rb"HTTP/1\.1 [1-5]\d\d [ -~]*\r\n", client.heard)
        or not data.strip()
        or DIALER.reached
    )
    for destination, server in DIALER.reached:
        assert destination.port in (80, 443)
        if b"CONNECT " not in data and server.heard:
            _check_passed_on(destination, server.heard)


async def _serve(client):
    await proxy.serve(GatewaySession(POLICY, lambda session: None), DIALER, client)


def _check_passed_on(destination, sent):
    """It is one request, for the site that was judged, with the key only in a model call."""
    reader = h11.Connection(h11.SERVER)
    reader.receive_data(sent)
    request = reader.next_event()
    headers = dict(request.headers)
    assert Destination.parse(headers[b"host"].decode(), destination.port) == destination
    assert request.target.startswith(b"/")
    assert b"proxy-authorization" not in headers
    assert not {b"content-length", b"transfer-encoding"} <= headers.keys()
    assert (SECRET in sent) == (destination == PROVIDER)
    if destination == PROVIDER:
        assert re.fullmatch(MODEL_CALL, request.method + b" " + request.target)
        assert b"authorization" not in headers
    while isinstance(reader.next_event(), h11.Data):
        pass
    assert reader.trailing_data[0] == b""
