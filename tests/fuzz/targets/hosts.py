"""A host is refused, or has one spelling, which no other reader takes for another host."""

import re
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from agentd.errors import Invalid
from agentd.gateway import rules
from agentd.protocol.hosts import Destination, Rule

SEEDS = [
    *(b"Example.org.", b"example.org:22", b"*.example.org:*", b"*", b"192.0.2.7:8080"),
    *(b"192.0.2.0/24", b"[2001:db8::1]:443", b"[::ffff:192.0.2.7]", b"[2001:db8::/32]:*"),
]
WORDS = [b"*.", b":*", b"0x", b"::", b"%lo", b"/32", b"/128", b"::ffff:", b"://", b"@", b"\n"]


def check(data):
    text = data.decode(errors="replace")
    destination, rule = _parsed(Destination, text, 443), _parsed(Rule, text)
    if rule:
        assert Rule.parse(str(rule)) == rule
        assert re.fullmatch(r"[a-z0-9_.:*/\[\]-]+", str(rule))
    if not destination:
        return
    assert Destination.parse(str(destination)) == destination
    assert rules.lists([rule], destination), "allowing it as it was written must allow it"
    url = urlsplit(f"http://{destination}/")
    assert (url.hostname, url.port) == (str(destination.host), destination.port)
    if isinstance(destination.host, str):
        with suppress(OSError):
            address = socket.inet_aton(destination.host)
            raise AssertionError(f"the C library reads this name as the address {address}")


def _parsed(kind, *arguments):
    try:
        return kind.parse(*arguments)
    except Invalid as error:
        assert error.cause.isascii() and error.cause.isprintable()
        return None
