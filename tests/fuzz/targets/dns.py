"""Whatever a session sends its resolver, only an allowed name is looked up."""

import os
from ipaddress import ip_address

import anyio

from agentd.gateway.messages import Admit
from agentd.gateway.process import dns
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.session import GatewaySession

POLICY = Admit(session="s", allowed=("*.example.org",))
HEADER = b"\0\7\1\0\0\1\0\0\0\0\0\0"
SEEDS = [
    HEADER + b"\2db\7example\3org\0\0\1\0\1",
    HEADER + b"\3app\11localhost\0\0\34\0\1",
    HEADER + b"\0011\003128\00219\003198\7in-addr\4arpa\0\0\14\0\1",
]
WORDS = [b"\xc0\x0c", b".", b"\7example\3org", b"\77" + b"a" * 63, b"\n"]


def _look_up_records(name, kind):
    assert name.endswith(".example.org") and name.isascii(), "this was looked up"
    return b""


class Offline(Dialer):
    async def _resolve(self, host, lookups):
        _look_up_records(host, 1)
        return (ip_address("192.0.2.7"),)


dns.look_up_records = _look_up_records
DIALER = Offline()


def check(data):
    session = GatewaySession(POLICY, lambda session: None)
    session.names.load(os.memfd_create("names"))
    reply = anyio.run(dns.answer, session, DIALER, data, backend="trio")
    session.names.close()
    assert reply is None or (reply[:2] == data[:2] and len(reply) <= 512)
