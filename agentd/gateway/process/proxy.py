"""A session's one HTTP listener: CONNECT and absolute URLs are proxied, paths go to the broker."""

import h11
from anyio import move_on_after

from agentd.errors import AgentdError, Invalid, TooMany
from agentd.gateway.process import broker, git_broker
from agentd.gateway.process.access import permitted
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.http import (
    Exchange,
    Peer,
    Refusal,
    Url,
    end_to_end,
    too_slow,
    upgrade_of,
)
from agentd.gateway.process.session import GatewaySession
from agentd.gateway.process.streams import SocketStream, relay
from agentd.protocol.hosts import Destination


async def serve(session: GatewaySession, dialer: Dialer, wire: SocketStream) -> None:
    client = Peer(wire, h11.SERVER)
    is_brokered = False
    try:
        while request := await _next_request(client, dialer.settings.patience):
            is_brokered = request.target.startswith(b"/")
            if request.method == b"CONNECT":
                await _tunnel(session, dialer, client, wire, request)
            elif is_brokered:
                await broker.call(session, dialer, client, request)
            elif git_broker.serves(session, request):
                await git_broker.call(session, dialer, client, request)
            else:
                await _fetch(session, dialer, client, request)
            if client.state.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                return
            client.state.start_next_cycle()
    except AgentdError as error:
        await client.refuse(error, as_json=is_brokered)
    except h11.RemoteProtocolError as error:
        # Not h11's own words, which quote the request.
        cause = "the request is not valid HTTP/1.1, or its head is over 64 KiB"
        remedy = "this is an HTTP proxy: its URL starts with http://"
        await client.refuse(Refusal(error.error_status_hint, "bad_request", cause, remedy))


async def refuse(wire: SocketStream) -> None:
    cause = "this session has too many connections open"
    remedy = "close some, or ask an administrator to raise network.connections"
    await Peer(wire, h11.SERVER).refuse(TooMany("too_many_connections", cause, remedy))


async def _next_request(client: Peer, timeout: float) -> h11.Request | None:
    with move_on_after(timeout):
        event = await client.receive()
        return event if isinstance(event, h11.Request) else None
    if client.state.trailing_data[0]:
        raise too_slow(timeout)
    return None


async def _tunnel(
    session: GatewaySession, dialer: Dialer, client: Peer, near: SocketStream, request: h11.Request
) -> None:
    destination = Destination.parse(request.target.decode())
    headers = dict(request.headers)
    if b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)):
        raise Invalid("bad_request", "a CONNECT request has no body", "send it without one")
    await client.receive()  # The end of that empty body.
    async with permitted(session, dialer, destination) as route:
        far, greeting = await dialer.tunnel(route)
        async with far:
            await client.send(h11.Response(status_code=200, reason="Connected", headers=[]))
            await near.send(greeting)
            await far.send(client.state.trailing_data[0])
            await relay(near, far, session.touch)


async def _fetch(
    session: GatewaySession, dialer: Dialer, client: Peer, request: h11.Request
) -> None:
    url = Url.parse(request.target.decode())
    if request.method.upper() in (b"TRACE", b"TRACK"):
        # Its reply is the request, with the password that we add for an upstream proxy.
        raise Refusal(405, "bad_request", "TRACE is not passed on", "use another method")
    # Host comes from the URL that was judged, or one server's other sites would be in reach.
    headers = [(b"Host", url.authority.encode())]
    upgrade = [] if url.is_secure else upgrade_of(request)
    headers += upgrade or [(b"Connection", b"close")]
    headers += end_to_end(request.headers.raw_items(), without=[b"host", b"max-forwards"])
    async with (
        permitted(session, dialer, url.destination) as route,
        dialer.request(route, url, request.method, headers) as (onward, stream),
    ):
        await Exchange(client, dialer.settings.patience, session.touch).run(onward, stream)
