"""The console's listening socket, which bounds the connections that it hands to the server."""

import errno
import socket
from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from typing import Any
from weakref import WeakKeyDictionary

from agentd.errors import Conflict, Unavailable
from agentd.protocol.hosts import Address

MAX_CONNECTIONS = 1024
MAX_CONNECTIONS_PER_CLIENT = 512
"""An office may be behind one address, and a browser with a terminal open takes three."""
_WRITE_TIMEOUT_MS = 60_000
_PROBE_PERIOD = 20


def client_of(address: str) -> str:
    """What a limit counts by. With IPv6, one client has a whole /64."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return "unknown"
    if parsed.version == 4:
        return address
    return str(parsed.ipv4_mapped or ip_network((int(parsed), 64), strict=False))


class Listener(socket.socket):
    """The server would count a connection only after its TLS handshake."""

    def __init__(self, bound: socket.socket, per_client: int) -> None:
        super().__init__(fileno=bound.detach())
        self._per_client = per_client
        self._clients = WeakKeyDictionary[socket.socket, str]()
        # Connections inherit this, by which the kernel drops a client that has stopped reading.
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _WRITE_TIMEOUT_MS)
        # And these, by which it drops one that has vanished during a long wait.
        self.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            self.setsockopt(socket.IPPROTO_TCP, option, _PROBE_PERIOD)

    def listen(self, backlog: int = 0, /) -> None:
        """It listens already. asyncio would repeat the call, which a confined process cannot."""

    def accept(self) -> tuple[socket.socket, Any]:
        connection, peer = super().accept()
        client = client_of(peer[0])
        present = [whose for each, whose in self._clients.items() if each.fileno() >= 0]
        if len(present) >= MAX_CONNECTIONS or present.count(client) >= self._per_client:
            connection.close()
            raise ConnectionAbortedError
        self._clients[connection] = client
        return connection, peer


def listen(address: Address, ports: Sequence[int], *, behind_proxy: bool) -> Listener:
    """On the first of the ports that is free."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    both = address.version == 6 and address.is_unspecified
    for port in ports:
        try:
            bound = socket.create_server(
                (str(address), port), family=family, backlog=MAX_CONNECTIONS, dualstack_ipv6=both
            )
            return Listener(bound, MAX_CONNECTIONS if behind_proxy else MAX_CONNECTIONS_PER_CLIENT)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                cause = f"cannot listen on port {port}: {error.strerror}"
                remedy = "name an address of this host; a port below 1024 takes root"
                raise Unavailable("cannot_listen", cause, remedy) from None
    cause = f"no port is free for the console, of {', '.join(map(str, ports)) or 'none'}"
    raise Conflict("port_taken", cause, "stop what listens there, or add one to console.ports")
