"""Reading a webhook's URL, and judging where it leads. No message quotes more than its host."""

import base64
import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from agentd.errors import Forbidden, Invalid
from agentd.gateway import rules
from agentd.protocol.hosts import ANY, Address, Destination, Rule

MAX_LENGTH = 4096
_PORTS = {"http": 80, "https": 443}
_REMEDY = "give the URL alone, as the service shows it, such as https://chat.example.org/hooks/KEY"


@dataclass(frozen=True)
class WebhookUrl:
    destination: Destination
    plain: str = field(repr=False)
    """In ASCII, with no user name, password or fragment."""
    headers: dict[str, str] = field(repr=False)
    """What the user name and the password have become."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text.isprintable() or " " in text or len(text.encode()) > MAX_LENGTH:
            cause = f"the URL is not one word of at most {MAX_LENGTH} bytes"
            raise Invalid("bad_url", cause, _REMEDY)
        try:
            parts = urlsplit(text)
            login, _, authority = parts.netloc.rpartition("@")
            host, colon, port = authority.partition(":")
            authority = host.encode("idna").decode() + colon + port
            destination = Destination.parse(authority, _PORTS[parts.scheme])
        except (ValueError, KeyError, Invalid):
            cause = "the URL does not start with https:// or http:// and a host"
            raise Invalid("bad_url", cause, _REMEDY) from None
        path = quote(parts.path + (parts.query and f"?{parts.query}"), safe=string.punctuation)
        user, _, password = login.partition(":")
        credentials = base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
        headers = {"Authorization": f"Basic {credentials}"} if login else {}
        return cls(destination, f"{parts.scheme}://{authority}{path}", headers)


def require_listed(
    allowed: Sequence[Rule], destination: Destination, own: Collection[Address]
) -> None:
    """Refuse what needs no look-up to be refused. As in a ceiling, `*` is any name, no address."""
    host, port = destination.host, destination.port
    if isinstance(host, str):
        if not rules.lists(allowed, destination):
            cause = f"the settings let nobody reach {destination}"
            raise Forbidden("host_not_allowed", cause, _how_to_allow(destination))
        return
    named = [rule for rule in allowed if rule.host != ANY]
    zone = rules.zone_of(host, own)
    if not (rules.lists(named, destination) and rules.reaches(named, host, port, zone)):
        raise refusal(destination, host, own)


def refusal(destination: Destination, address: Address, own: Collection[Address]) -> Forbidden:
    zone = rules.zone_of(address, own)
    cause = f"the settings let nobody reach {destination} at {address} ({zone} address)"
    remedy = _how_to_allow(Destination(address, destination.port))
    return Forbidden("address_not_allowed", cause, remedy)


def _how_to_allow(wanted: Destination) -> str:
    return f"choose another URL, or ask an administrator to add {wanted} to notify.allow"
