"""Where a session may connect. Pure functions: nothing here touches the network.

A connection is judged twice. The destination, as the session wrote it, must be on the allowlist
before it is even looked up, since a DNS query can carry data out. Then each address that it
resolves to is judged, since whoever owns a name can point it at anything.
"""

from collections.abc import Collection, Iterable
from enum import StrEnum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from agentd.protocol.hosts import ALL_PORTS, ANY, Address, Destination, Network, Rule


class Zone(StrEnum):
    PUBLIC = "public"
    PRIVATE = "private"
    LOOPBACK = "loopback"
    LINK_LOCAL = "link-local"
    THIS_HOST = "this server's own"
    UNUSABLE = "unusable"


# Clouds keep their metadata service, which hands out credentials, on a link-local address, or
# on one of these.
_METADATA = frozenset(
    map(ip_address, ("100.100.100.200", "168.63.129.16", "fd00:ec2::254", "fd20:ce::254"))
)
# Spelled out because `is_global` differs between patch releases of Python.
_NOT_PUBLIC = tuple(
    map(
        ip_network,
        (
            "10.0.0.0/8",
            "100.64.0.0/10",
            "172.16.0.0/12",
            "192.0.0.0/24",
            "192.0.2.0/24",
            "192.168.0.0/16",
            "198.18.0.0/15",
            "198.51.100.0/24",
            "203.0.113.0/24",
            "240.0.0.0/4",
            "::/3",
            "2001::/23",
            "2001:db8::/32",
            "3fff::/20",
            "4000::/2",
            "8000::/1",
        ),
    )
)
_THIS_NETWORK = ip_network("0.0.0.0/8")
_NAT64 = ip_network("64:ff9b::/96")


def zone_of(address: Address, own: Collection[Address] = ()) -> Zone:
    """`own` holds the server's addresses, behind which are the same services as on loopback."""
    carried = _carried(address)
    if carried.is_unspecified or carried.is_multicast or carried in _THIS_NETWORK:
        return Zone.UNUSABLE
    if carried.is_loopback:
        return Zone.LOOPBACK
    if carried.is_link_local or carried in _METADATA:
        return Zone.LINK_LOCAL
    if address in own or carried in own:
        return Zone.THIS_HOST
    if any(carried in network for network in _NOT_PUBLIC):
        return Zone.PRIVATE
    return Zone.PUBLIC


def lists(rules: Iterable[Rule], destination: Destination) -> bool:
    """The first judgement: is the destination on the allowlist?"""
    host = destination.host
    if isinstance(host, str):
        return any(destination.port in rule.ports and rule.covers_name(host) for rule in rules)
    return any(
        destination.port in rule.ports and (rule.host == ANY or _holds(rule, host))
        for rule in rules
    )


def listed_port(rules: Iterable[Rule], name: str) -> int | None:
    """One of the ports on which the name is allowed. Without any, it may not be looked up."""
    return next((next(iter(rule.ports)) for rule in rules if rule.covers_name(name)), None)


def reaches(rules: Iterable[Rule], address: Address, port: int, zone: Zone) -> bool:
    """The second: may a listed destination be reached at this address?"""
    if zone is Zone.PUBLIC:
        return True
    naming = [rule.host for rule in rules if port in rule.ports and _holds(rule, address)]
    return any(_names(network, zone) for network in naming if not isinstance(network, str))


def is_within(rule: Rule, ceiling: Iterable[Rule], own: Collection[Address] = ()) -> bool:
    """Whether all that `rule` would allow is allowed by the rules of `ceiling`."""
    ports: set[int] = set()
    for wider in ceiling:
        if _covers(wider, rule.host, own):
            if wider.ports == ALL_PORTS:
                return True
            ports.update(wider.ports)
    return ports.issuperset(rule.ports)


def names_the_host(rule: Rule, own: Collection[Address]) -> bool:
    """Whether it would open a port of the server itself, or the server's metadata service."""
    if isinstance(rule.host, str) or rule.host.num_addresses > 1:
        return False
    zone = zone_of(rule.host.network_address, own)
    return zone in (Zone.LOOPBACK, Zone.THIS_HOST, Zone.LINK_LOCAL)


def _covers(wider: Rule, host: str | Network, own: Collection[Address]) -> bool:
    if isinstance(host, str):
        return wider.covers_name(host)
    if host.num_addresses == 1:
        zone = zone_of(host.network_address, own)
        if wider.host == ANY:
            # Not even a public address: it might be the server's own, which this would name.
            return False
        if zone is not Zone.PUBLIC and not isinstance(wider.host, str):
            return host.network_address in wider.host and _names(wider.host, zone)
    return _holds(wider, host.network_address) and _holds(wider, host.broadcast_address)


def _names(network: Network, zone: Zone) -> bool:
    """A private network may be named whole. The server itself and its metadata, only exactly."""
    if zone is Zone.PRIVATE:
        return True
    return zone is not Zone.UNUSABLE and network.num_addresses == 1


def _holds(rule: Rule, address: Address) -> bool:
    return not isinstance(rule.host, str) and address in rule.host


def _carried(address: Address) -> Address:
    """The IPv4 address that a packet to `address` ends up at, if it is only a wrapper for one."""
    if not isinstance(address, IPv6Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
