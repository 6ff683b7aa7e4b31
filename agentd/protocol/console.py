"""What `agentctl web` needs to know of the daemon's settings."""

from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from agentd.errors import Invalid
from agentd.protocol.hosts import Address, parse_host

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class ConsoleOptions:
    listen: str
    """ADDRESS:PORT."""
    url: str | None = None
    """Where browsers reach it, if not at that address."""
    tls_cert: str | None = None
    tls_key: str | None = None
    behind_proxy: bool = False

    def check(self) -> None:
        """Refuse whatever would send a token across a network in the clear."""
        address, _ = parse_listen(self.listen)
        url = urlsplit(parse_origin(self.url)) if self.url else None
        has_tls = bool(self.tls_cert or self.behind_proxy)
        if self.tls_key and not self.tls_cert:
            raise Invalid("bad_tls", "the key has no certificate", "give that too")
        if not has_tls and not (address.is_loopback and _is_local(url and url.hostname)):
            cause = "beyond loopback, the console needs TLS"
            remedy = "give it a certificate and a key, or say that it is behind a proxy with TLS"
            raise Invalid("needs_tls", cause, remedy)
        if not url and (self.behind_proxy or address.is_unspecified):
            cause = "the console does not know where browsers will reach it"
            raise Invalid(
                "needs_url", cause, "name that with --url, or for a team with console_url"
            )
        if url and has_tls != (url.scheme == "https"):
            cause = f"the console's URL is {url.scheme}, but it has {'' if has_tls else 'no '}TLS"
            remedy = "use https with a certificate or behind a proxy, and http without either"
            raise Invalid("bad_url", cause, remedy)


@dataclass(frozen=True)
class ConsoleSetup:
    uid: int
    """The uid and gid that a console takes when root starts it."""
    ports: tuple[int, ...]
    """For people's own consoles, in the order in which to try them."""
    team: ConsoleOptions


def parse_listen(text: str) -> tuple[Address, int]:
    host, _, port = text.rpartition(":")
    try:
        if int(port) in range(2**16):
            return ip_address("127.0.0.1" if host == "localhost" else host.strip("[]")), int(port)
    except ValueError:
        pass
    cause = f"{text!r} is not an address and a port"
    raise Invalid("bad_address", cause, "write it like 127.0.0.1:7380 or [::]:443")


def parse_origin(text: str) -> str:
    """The URL as a browser writes it in `Origin`."""
    try:
        url = urlsplit(text)
        has_more = url.path.strip("/") or url.query or url.fragment or "@" in url.netloc
        if url.scheme in _DEFAULT_PORTS and url.hostname and not has_more:
            host = str(parse_host(url.hostname))
            port = "" if url.port in (None, _DEFAULT_PORTS[url.scheme]) else f":{url.port}"
            return f"{url.scheme}://{f'[{host}]' if ':' in host else host}{port}"
    except ValueError:
        pass
    cause = "the console's URL must have a scheme and a host, and no path"
    raise Invalid("bad_url", cause, "write it like https://agents.example.org")


def _is_local(name: str | None) -> bool:
    host = parse_host(name or "localhost")
    return host == "localhost" if isinstance(host, str) else host.is_loopback
