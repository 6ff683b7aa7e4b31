"""Parsing and printing the hosts in requests to the gateway and in allowlists."""

import ipaddress
import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Self

from agentd.errors import Invalid

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

ANY = "*"
WEB_PORTS = frozenset({80, 443})
ALL_PORTS = range(1, 65536)

_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?")
# The C library reads 2130706433 and 0x7f.1 as addresses, so they must never pass for names.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_HOST_AND_PORT = re.compile(r"(?:\[(?P<v6>[^]]*:[^]]*)]|(?P<host>[^]:[]*))(?::(?P<port>[^:]*))?")


@dataclass(frozen=True)
class Destination:
    """One host and port, in the canonical form that is compared and printed."""

    host: str | Address
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> Self:
        host, port = _split(text)
        if port is not None:
            return cls(parse_host(host), _port(port))
        if default_port is None:
            raise _malformed(text, "has no port")
        return cls(parse_host(host), default_port)

    def __str__(self) -> str:
        return f"{_bracketed(str(self.host))}:{self.port}"


@dataclass(frozen=True)
class Rule:
    """One entry of an allowlist.

    `host` is a name, `*.` and a name (all that is beneath it, not the name itself), `*` (every
    name and every public address), or a network, of which one address is the smallest.
    """

    host: str | Network
    ports: frozenset[int] | range = WEB_PORTS

    @classmethod
    def parse(cls, text: str) -> Self:
        if "://" in text:
            raise _malformed(text, "is a URL, not a host")
        host, port = _split(text.strip())
        if port is None:
            return cls(_pattern(host))
        return cls(_pattern(host), ALL_PORTS if port == ANY else frozenset({_port(port)}))

    def covers_name(self, name: str) -> bool:
        """Whether `name`, which may be a pattern itself, is among this rule's names."""
        if not isinstance(self.host, str):
            return False
        if self.host.startswith(ANY):
            return name.endswith(self.host.removeprefix(ANY))
        return name == self.host

    def __str__(self) -> str:
        host = str(self.host)
        if not isinstance(self.host, str) and self.host.num_addresses == 1:
            host = str(self.host.network_address)
        if self.ports == WEB_PORTS:
            return _bracketed(host)
        return f"{_bracketed(host)}:{ANY if self.ports == ALL_PORTS else min(self.ports)}"


def parse_host(text: str) -> str | Address:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return _name(text)
    if isinstance(address, IPv4Address):
        return address
    if address.scope_id:
        raise _malformed(text, "names a network interface")
    return address.ipv4_mapped or address


def _pattern(text: str) -> str | Network:
    if text == ANY:
        return ANY
    if text.startswith("*."):
        return "*." + _name(text.removeprefix("*."))
    if "%" in text:
        raise _malformed(text, "names a network interface")
    if "/" in text:
        try:
            network = ipaddress.ip_network(text)
        except ValueError:
            raise _malformed(text, "is neither a host nor a network") from None
        if isinstance(network, ipaddress.IPv6Network) and (
            first := network.network_address.ipv4_mapped
        ):
            return ipaddress.IPv4Network((first, network.prefixlen - 96))  # as `parse_host` does
        return network
    host = parse_host(text)
    return host if isinstance(host, str) else ipaddress.ip_network(host)


def _name(text: str) -> str:
    if not text.isascii():
        raise _malformed(text, "is not ASCII (write it in its xn-- form)")
    name = text.lower().removesuffix(".")
    labels = name.split(".")
    if len(name) > 253 or not all(map(_LABEL.fullmatch, labels)) or _NUMBER.fullmatch(labels[-1]):
        raise _malformed(text, "is not a host name or an address")
    return name


def _split(text: str) -> tuple[str, str | None]:
    match = _HOST_AND_PORT.fullmatch(text)
    if match is None:
        raise _malformed(text, "is not HOST[:PORT] (an IPv6 address goes in brackets)")
    return match["v6"] or match["host"], match["port"]


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) not in ALL_PORTS:
        raise _malformed(text, "is not a port from 1 to 65535")
    return int(text)


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _malformed(text: str, problem: str) -> Invalid:
    return Invalid(
        "bad_host",
        f"{text[:100]!a} {problem}",
        "write a host like example.org, example.org:22, '*.example.org' or 192.0.2.7:8080",
    )
