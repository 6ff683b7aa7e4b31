"""nftables rules that hand a network namespace's outgoing TCP to one listener on its loopback.

In nft's own language, with a default route that leads back into `lo`:

    type filter hook prerouting priority 0
        ip daddr != 127.0.0.0/8 meta l4proto tcp tproxy to 127.0.0.1:PORT accept
        ip daddr != 127.0.0.0/8 meta l4proto tcp reject with tcp reset
        ip daddr 127.0.0.1 tcp dport 53 tproxy to 127.0.0.1:PORT accept
    type filter hook output priority 0
        ip daddr != 127.0.0.0/8 meta l4proto != tcp drop

The listener needs IP_TRANSPARENT, and `getsockname` tells it where a connection was meant to go.
`reject` and `drop` make what would otherwise hang fail at once: a connection while there is no such
listener, and a datagram, for whose sender a drop at the output hook is EPERM. The rule for port 53
saves every session a second listener for DNS over TCP.
"""

import functools
import os
import socket
import struct
from collections.abc import Iterator
from typing import Any

from pyroute2.netlink import NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST
from pyroute2.netlink.nfnetlink import NFNL_SUBSYS_NFTABLES, nfgen_msg
from pyroute2.netlink.nfnetlink import nftsocket as nft
from pyroute2.nftables.expressions import genex, verdict

NETLINK_NETFILTER = 12

_NFNL_MSG_BATCH_BEGIN, _NFNL_MSG_BATCH_END = 16, 17
_NF_INET_PRE_ROUTING, _NF_INET_LOCAL_OUT = 0, 3
_NF_DROP, _NF_ACCEPT = 0, 1
_NFT_PAYLOAD_NETWORK_HEADER, _NFT_PAYLOAD_TRANSPORT_HEADER = 1, 2
_NFT_REJECT_TCP_RST = 1
_DADDR_OFFSET, _DPORT_OFFSET = 16, 2
_DNS_PORT = 53
_TABLE = "agentd"
_NLMSGERR = struct.Struct("16xi")


def divert(netfilter: socket.socket, port: int) -> None:
    """Add the rules in the namespace that the NETLINK_NETFILTER socket was made in."""
    netfilter.send(_batch(port))
    try:  # The kernel does the work within `send`, and answers only if it failed.
        (error,) = _NLMSGERR.unpack_from(netfilter.recv(4096, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return
    raise OSError(-error, os.strerror(-error))


@functools.cache
def _batch(port: int) -> bytes:
    """Encoded once, since pyroute2 takes far longer over that than the kernel over the rest."""
    equal, unequal = nft.Cmp.NFT_CMP_EQ, nft.Cmp.NFT_CMP_NEQ
    outgoing = [
        _expr("payload", dreg=1, base=_NFT_PAYLOAD_NETWORK_HEADER, offset=_DADDR_OFFSET, len=1),
        _expr("cmp", sreg=1, op=unequal, data=_value(bytes([127]))),
        _expr("meta", dreg=1, key=nft.Meta.NFT_META_L4PROTO),
    ]
    tcp, not_tcp = (
        [*outgoing, _expr("cmp", sreg=1, op=op, data=_value(bytes([socket.IPPROTO_TCP])))]
        for op in (equal, unequal)
    )
    dns = [
        _expr("meta", dreg=1, key=nft.Meta.NFT_META_L4PROTO),
        _expr("cmp", sreg=1, op=equal, data=_value(bytes([socket.IPPROTO_TCP]))),
        _expr("payload", dreg=1, base=_NFT_PAYLOAD_TRANSPORT_HEADER, offset=_DPORT_OFFSET, len=2),
        _expr("cmp", sreg=1, op=equal, data=_value(_DNS_PORT.to_bytes(2))),
        _expr("payload", dreg=1, base=_NFT_PAYLOAD_NETWORK_HEADER, offset=_DADDR_OFFSET, len=4),
        _expr("cmp", sreg=1, op=equal, data=_value(socket.inet_aton("127.0.0.1"))),
    ]
    to_listener = [
        _expr("immediate", dreg=1, data=_value(socket.inet_aton("127.0.0.1"))),
        _expr("immediate", dreg=2, data=_value(port.to_bytes(2))),
        _expr("tproxy", family=socket.AF_INET, reg_addr=1, reg_port=2),
        *verdict(_NF_ACCEPT),
    ]
    reset = [_expr("reject", type=_NFT_REJECT_TCP_RST)]
    changes = [
        _new(nft.nft_table_msg, nft.NFT_MSG_NEWTABLE, name=_TABLE),
        *_chain(
            "prerouting", _NF_INET_PRE_ROUTING, tcp + to_listener, tcp + reset, dns + to_listener
        ),
        *_chain("output", _NF_INET_LOCAL_OUT, not_tcp + verdict(_NF_DROP)),
    ]
    return b"".join([_marker(_NFNL_MSG_BATCH_BEGIN), *changes, _marker(_NFNL_MSG_BATCH_END)])


def _chain(name: str, hook: int, *rules: list[Any]) -> Iterator[bytes]:
    at = {"attrs": [("NFTA_HOOK_HOOKNUM", hook), ("NFTA_HOOK_PRIORITY", 0)]}
    yield _new(nft.nft_chain_msg, nft.NFT_MSG_NEWCHAIN, table=_TABLE, name=name, hook=at)
    for rule in rules:
        yield _new(
            nft.nft_rule_msg, nft.NFT_MSG_NEWRULE, table=_TABLE, chain=name, expressions=rule
        )


def _expr(name: str, **attributes: object) -> Any:
    return genex(name, attributes)


def _value(data: bytes) -> dict[str, Any]:
    return {"attrs": [("NFTA_DATA_VALUE", data)]}


def _new(kind: Any, command: int, **attributes: object) -> bytes:
    message = kind()
    message["nfgen_family"] = socket.AF_INET
    message["attrs"] = [(kind.name2nla(name), value) for name, value in attributes.items()]
    return _encoded(message, NFNL_SUBSYS_NFTABLES << 8 | command, NLM_F_CREATE | NLM_F_APPEND)


def _marker(command: int) -> bytes:
    message = nfgen_msg()
    message["res_id"] = NFNL_SUBSYS_NFTABLES
    return _encoded(message, command, 0)


def _encoded(message: Any, command: int, flags: int) -> bytes:
    message["header"].update(type=command, flags=NLM_F_REQUEST | flags)
    message.encode()
    return bytes(message.data)
