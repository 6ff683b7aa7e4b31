"""Reach a destination that has been judged: directly, or through the company's proxy."""

import base64
import ctypes
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from itertools import chain, zip_longest
from urllib.parse import unquote, urlsplit

import h11
from anyio import (
    BrokenResourceError,
    CapacityLimiter,
    EndOfStream,
    Event,
    create_task_group,
    fail_after,
    move_on_after,
    to_thread,
)
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from agentd.gateway import rules
from agentd.gateway.messages import Configure
from agentd.gateway.process.http import Headers, Peer, Refusal, Url
from agentd.gateway.process.streams import SocketStream, connect
from agentd.kernel.syscall import libc
from agentd.protocol.hosts import Address, Destination, Rule, parse_host

# How long one address has to itself before the next is tried beside it (RFC 8305).
HEAD_START = 0.25
MAX_ADDRESSES = 8
MAX_DNS_REPLY = 65535
C_IN = 1
HTTPS_PORT = 443


@dataclass(frozen=True)
class Route:
    """Only `addresses` are dialled: a second look-up could give another answer than was judged."""

    destination: Destination
    addresses: tuple[Address, ...]
    is_proxied: bool

    def limited_to(self, may_reach: Callable[[Address], bool]) -> tuple["Route", Address | None]:
        """The route by the addresses that pass, and the address for which it is refused, if any."""
        passed = tuple(filter(may_reach, self.addresses))
        # An upstream proxy picks an address by itself, so there every one has to pass.
        is_usable = bool(passed) and not self.is_proxied
        refused = [] if is_usable else [each for each in self.addresses if each not in passed]
        first = min(refused, key=lambda address: address.version, default=None)
        return Route(self.destination, passed, self.is_proxied), first


class Dialer:
    def __init__(self) -> None:
        self._tls = ssl.create_default_context()
        # Python 3.13 turns this on, and then rejects many a company's authority that curl accepts.
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._proxy_lookups = CapacityLimiter(16)
        self.configure(Configure())

    def configure(self, settings: Configure) -> None:
        self.settings = settings
        self._pinned = {parse_host(name): ip_address(at) for name, at in settings.hosts.items()}
        self._bypass = tuple(map(Rule.parse, settings.upstream_bypass))
        self._proxy: Destination | None = None
        self._proxy_headers: Headers = []
        if settings.upstream:
            url = urlsplit(settings.upstream)
            self._proxy = Destination.parse(url.netloc.rpartition("@")[2], 80)
            if url.username:
                login = unquote(f"{url.username}:{url.password or ''}").encode()
                self._proxy_headers = [
                    (b"Proxy-Authorization", b"Basic " + base64.b64encode(login))
                ]

    async def find(self, destination: Destination, lookups: CapacityLimiter) -> Route:
        host = destination.host
        addresses = await self._resolve(host, lookups)
        is_proxied = self._is_proxied(destination, addresses)
        # Behind a company's proxy it is common that only the proxy can look up outside names.
        if not addresses and not is_proxied:
            raise Refusal(502, "unknown_host", f"{host} does not resolve", "check its spelling")
        return Route(destination, addresses, is_proxied)

    def _is_proxied(self, destination: Destination, addresses: tuple[Address, ...]) -> bool:
        host = destination.host
        is_here = host == "localhost" if isinstance(host, str) else host.is_loopback
        if not self._proxy or is_here or rules.lists(self._bypass, destination):
            return False
        if not self.settings.upstream_is_inherited:
            return True
        is_outside = not addresses or rules.Zone.PUBLIC in map(rules.zone_of, addresses)
        return destination.port == HTTPS_PORT and host not in self._pinned and is_outside

    async def tunnel(self, route: Route) -> tuple[SocketStream, bytes]:
        """A connection to the destination, and what has already been read from it."""
        with self._explained(route):
            wire = await self._first_hop(route)
            try:
                return wire, await self._ask_proxy(wire, route) if route.is_proxied else b""
            except BaseException:
                wire.socket.close()
                raise

    @asynccontextmanager
    async def request(
        self, route: Route, url: Url, method: bytes, headers: Headers
    ) -> AsyncIterator[tuple[h11.Request, ByteStream]]:
        """The request for `url`, and the connection to send it on."""
        target = "/" + url.path.removeprefix("/")
        # After an upgrade the session writes to this connection, so the proxy must not read it.
        is_upgrade = any(name == b"Upgrade" for name, _ in headers)
        if route.is_proxied and not url.is_secure and not is_upgrade:
            target, headers = f"http://{url.authority}{target}", headers + self._proxy_headers
            with self._explained(route):
                wire = await self._first_hop(route)
        else:
            wire, _ = await self.tunnel(route)
        async with wire:
            stream = await self._secured(wire, route) if url.is_secure else wire
            yield h11.Request(method=method, target=target, headers=headers), stream

    async def _secured(self, wire: SocketStream, route: Route) -> TLSStream:
        with self._explained(route):
            name = str(route.destination.host)
            return await TLSStream.wrap(
                wire, hostname=name, ssl_context=self._tls, standard_compatible=False
            )

    async def _resolve(self, host: str | Address, lookups: CapacityLimiter) -> tuple[Address, ...]:
        if not isinstance(host, str):
            return (host,)
        if host in self._pinned:
            return (self._pinned[host],)
        return await to_thread.run_sync(look_up, host, limiter=lookups)

    async def _first_hop(self, route: Route) -> SocketStream:
        if self._proxy and route.is_proxied:
            addresses = await self._resolve(self._proxy.host, self._proxy_lookups)
            return await _race(addresses, self._proxy.port)
        return await _race(route.addresses, route.destination.port)

    async def _ask_proxy(self, wire: SocketStream, route: Route) -> bytes:
        proxy, target = Peer(wire, h11.CLIENT), str(route.destination).encode()
        headers = [(b"Host", target), *self._proxy_headers]
        request = h11.Request(method="CONNECT", target=target, headers=headers)
        await proxy.send(request, h11.EndOfMessage())
        while isinstance(answer := await proxy.receive(), h11.InformationalResponse):
            pass
        if not isinstance(answer, h11.Response):
            raise ConnectionResetError
        if answer.status_code >= 300:
            cause = f"the upstream proxy answered {answer.status_code} for {route.destination}"
            raise Refusal(502, "upstream_refused", cause, "ask an administrator")
        return proxy.state.trailing_data[0]

    @contextmanager
    def _explained(self, route: Route) -> Iterator[None]:
        target = f"{route.destination}{' (by the upstream proxy)' if route.is_proxied else ''}"
        try:
            with fail_after(self.settings.patience):
                yield
        except TimeoutError:
            raise Refusal(504, "unreachable", f"{target} does not answer", "try again") from None
        except ssl.SSLCertVerificationError as error:
            cause = f"the certificate of {target} is not trusted: {error.verify_message}"
            remedy = "if a private authority signed it, add that to the server's trust store"
            raise Refusal(502, "bad_certificate", cause, remedy) from None
        except (OSError, BrokenResourceError, EndOfStream, h11.RemoteProtocolError) as error:
            why = ascii(getattr(error, "strerror", None) or "it broke off").strip("'")
            cause = f"{target} can't be reached: {why}"
            raise Refusal(502, "unreachable", cause, "check the host and the port") from None


def look_up(name: str) -> tuple[Address, ...]:
    """The addresses of `name`, the two families taking turns, since either may be broken."""
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return ()
    addresses = list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
    preferred = [address for address in addresses if address.version == addresses[0].version]
    others = [address for address in addresses if address not in preferred]
    in_turns = chain.from_iterable(zip_longest(preferred, others))
    return tuple(address for address in in_turns if address is not None)[:MAX_ADDRESSES]


def look_up_records(name: str, kind: int) -> bytes:
    """The whole DNS reply, or nothing if the name has no record of that type."""
    reply = ctypes.create_string_buffer(MAX_DNS_REPLY)
    size = libc.res_query(name.encode(), C_IN, kind, reply, MAX_DNS_REPLY)
    return reply.raw[:size] if 0 < size < MAX_DNS_REPLY else b""


async def _race(addresses: tuple[Address, ...], port: int) -> SocketStream:
    """The first of the addresses to answer."""
    connected: list[SocketStream] = []
    failure = OSError(0, "its name does not resolve")

    async def attempt(address: Address, failed: Event) -> None:
        nonlocal failure
        try:
            connected.append(await connect(address, port))
            attempts.cancel_scope.cancel()
        except OSError as error:
            failure = error
            failed.set()

    try:
        async with create_task_group() as attempts:
            for address in addresses:
                failed = Event()
                attempts.start_soon(attempt, address, failed)
                with move_on_after(HEAD_START):
                    await failed.wait()
        if not connected:
            raise failure
        return connected.pop(0)
    finally:
        for loser in connected:
            loser.socket.close()
