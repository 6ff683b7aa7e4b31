"""Setting up a sandbox's network namespace, which has only a loopback.

A netlink socket belongs to the namespace that it was made in, so nobody has to enter that. These
functions run in a worker thread, because pyroute2 runs an asyncio loop of its own.
"""

import os
import socket

from pyroute2 import IPRoute, NetlinkError

from agentd.confine.plan import DNS_PORT
from agentd.errors import Unavailable
from agentd.kernel import tproxy

GATEWAY_PORT = 31280
"""Beneath the range of ephemeral ports, and far from those that development servers like."""
HOST_ADDRESS = "127.0.1.1"
"""That of the session's host name."""

_LOOPBACK_INDEX = 1
_SCOPE_HOST = 254


def raise_loopback(netlink: socket.socket, default_route: bool) -> None:
    """The default route leads back into the loopback, so that netfilter sees every connection."""
    try:
        with IPRoute(fileno=netlink.detach()) as route:
            route.link("set", index=_LOOPBACK_INDEX, state="up")
            # With 127.0.0.1 alone, glibc decides that there is no IPv4, and a program that asks
            # with AI_ADDRCONFIG cannot even resolve localhost.
            route.addr(
                "add", index=_LOOPBACK_INDEX, address=HOST_ADDRESS, prefixlen=8, scope=_SCOPE_HOST
            )
            if default_route:
                route.route("add", dst="0.0.0.0/0", oif=_LOOPBACK_INDEX, prefsrc=HOST_ADDRESS)
    except NetlinkError as error:
        cause = f"cannot bring up a session's loopback: {os.strerror(error.code)}"
        remedy = "give the daemon CAP_NET_ADMIN, which a container often withholds"
        raise Unavailable("cannot_confine", cause, remedy) from error


def divert(netfilter: socket.socket, resolver: socket.socket) -> None:
    """Bind the resolver's socket, and send outgoing TCP to whatever listens on `GATEWAY_PORT`."""
    with netfilter:
        resolver.bind(("127.0.0.1", DNS_PORT))
        tproxy.divert(netfilter, GATEWAY_PORT)
