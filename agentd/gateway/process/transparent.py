"""Connections from programs that know of no proxy, which the kernel diverts to its listener."""

import socket
import struct
from contextlib import suppress
from ipaddress import ip_address

from agentd.confine.plan import DNS_PORT
from agentd.errors import AgentdError
from agentd.gateway.process import dns, proxy
from agentd.gateway.process.access import permitted
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.session import GatewaySession
from agentd.gateway.process.streams import SocketStream, relay
from agentd.protocol.hosts import Destination


async def serve(session: GatewaySession, dialer: Dialer, near: SocketStream) -> None:
    """A connection that was not diverted was meant for the proxy itself."""
    if near.socket.getsockname() == ("127.0.0.1", DNS_PORT):
        return await dns.serve(session, dialer, near)
    destination = _original_destination(near)
    if destination is None:
        return await proxy.serve(session, dialer, near)
    # The protocol is unknown, so a reset is the only way to say that something has failed.
    _reset_on_close(near, True)
    with suppress(AgentdError):
        async with permitted(session, dialer, destination) as route:
            far, greeting = await dialer.tunnel(route)
            async with far:
                await near.send(greeting)
                await relay(near, far, session.touch)
            _reset_on_close(near, False)


async def refuse(near: SocketStream) -> None:
    if _original_destination(near) is None:
        return await proxy.refuse(near)
    _reset_on_close(near, True)


def _original_destination(near: SocketStream) -> Destination | None:
    host, port = near.socket.getsockname()
    address = ip_address(host)
    return None if address.is_loopback else Destination(address, port)


def _reset_on_close(stream: SocketStream, reset: bool) -> None:
    stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
