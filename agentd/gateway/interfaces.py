"""The addresses of this server, asked of the kernel each time, since they come and go."""

import socket
import struct
from collections.abc import Iterator
from ipaddress import ip_address

from agentd.protocol.hosts import Address

RTM_NEWADDR = 20
RTM_GETADDR = 22
NLM_F_REQUEST_DUMP = 0x301
IFA_ADDRESS = 1
IFA_LOCAL = 2

NLMSGHDR = struct.Struct("IHHII")
IFADDRMSG = struct.Struct("BBBBI")
RTATTR = struct.Struct("HH")


def own_addresses() -> set[Address]:
    """By hand, because pyroute2 runs an event loop of its own and takes milliseconds."""
    found: set[Address] = set()
    size = NLMSGHDR.size + IFADDRMSG.size
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(NLMSGHDR.pack(size, RTM_GETADDR, NLM_F_REQUEST_DUMP, 0, 0).ljust(size, b"\0"))
        while True:
            for kind, message in _records(kernel.recv(65536), NLMSGHDR):
                if kind != RTM_NEWADDR:
                    return found
                attributes = dict(_records(message[IFADDRMSG.size :], RTATTR))
                packed = attributes.get(IFA_LOCAL) or attributes.get(IFA_ADDRESS, b"")
                if len(packed) in (4, 16):
                    found.add(ip_address(packed))


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and attributes alike start with their length and type, and are padded to 4."""
    offset = 0
    while offset < len(data):
        length, kind = header.unpack_from(data, offset)[:2]
        yield kind, data[offset + header.size : offset + length]
        offset += (length + 3) & ~3
