"""Calls to a daemon on another host, by token, through its console's port."""

import http.client
import ipaddress
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from agentd.client.connection import (
    Connection,
    NoDaemon,
    content_of,
    daemon_gone,
    problem_of,
    target_of,
)
from agentd.errors import AgentdError, Invalid, Unauthorized, Unavailable
from agentd.protocol import wire

T = TypeVar("T")

CONNECT_TIMEOUT = 20.0

# A call may wait for hours in silence. By these it learns in about a minute that the host is gone.
_KEEP_ALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}


class RemoteConnection(Connection):
    """It follows no redirect and uses no proxy, so the token goes to this address alone."""

    is_remote = True

    def __init__(
        self,
        url: str,
        act_as: str | None,
        token: str | None,
        speak_for: str | None,
        ca_file: str | None,
    ) -> None:
        self._is_secure, self._host, self._port, self._authority = _parse(url)
        self.url = f"{'https' if self._is_secure else 'http'}://{self._authority}"
        if not token:
            remedy = "make one on that host with `agentctl token create`"
            raise Unauthorized("no_token", f"{self.url} needs a token", remedy)
        super().__init__(self.url, act_as, token, speak_for)
        self._tls = _trusting(ca_file) if self._is_secure else None

    def call_with_descriptors(
        self, kind: type[T], method: str, path: str, body: object = None, **query: Any
    ) -> tuple[T, list[int]]:
        from agentd.client import websocket  # which needs more than the standard library

        url = f"ws{self.url.removeprefix('http')}{target_of(path, query)}"
        with self._dial() as link:
            try:
                answer, fds = websocket.call(
                    link, self._tls, url, self._headers(), content_of(body)
                )
            except OSError as error:
                raise self._unreachable(error) from None
        return wire.decode(kind, answer), fds

    def stream(
        self, method: str, path: str, body: object, query: Mapping[str, Any], fds: list[int]
    ) -> Iterator[bytes]:
        headers = {"Host": self._authority, "Content-Type": "application/json", **self._headers()}
        with closing(http.client.HTTPConnection(self._host, self._port)) as exchange:
            exchange.sock = link = self._connect()
            try:
                with suppress(OSError):  # a refusal can come before the request is read
                    exchange.request(method, target_of(path, query), content_of(body), headers)
                answer = http.client.HTTPResponse(link, method=method)
                answer.begin()
            except (OSError, http.client.HTTPException):
                raise daemon_gone() from None
        if answer.status >= 300 or answer.headers.get_content_type() == "text/html":
            raise problem_of(answer.status, b"".join(_body(answer)))
        return _body(answer)

    def _connect(self) -> socket.socket:
        link = self._dial()
        try:
            if self._tls:
                link = self._tls.wrap_socket(link, server_hostname=self._host)
        except OSError as error:
            raise self._unreachable(error) from None
        link.settimeout(None)
        return link

    def _dial(self) -> socket.socket:
        try:
            link = socket.create_connection((self._host, self._port), CONNECT_TIMEOUT)
        except OSError as error:
            raise self._unreachable(error) from None
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in {socket.TCP_NODELAY: 1, **_KEEP_ALIVE}.items():
            link.setsockopt(socket.IPPROTO_TCP, option, value)
        return link

    def _unreachable(self, error: OSError) -> AgentdError:
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = f"the certificate of {self.url} is not trusted: {error.verify_message}"
            remedy = "check the address; name a private authority in `ca_file` or SSL_CERT_FILE"
            return Unavailable("bad_certificate", cause, remedy)
        cause = f"cannot reach {self.url}: {error.strerror or error}"
        return NoDaemon("no_daemon", cause, "check the address, and that its console is running")


def _body(answer: http.client.HTTPResponse) -> Iterator[bytes]:
    """A stream of events just ends when it is cut, as on the socket. Its reader can resume it."""
    with answer:
        with suppress(OSError, http.client.HTTPException):
            while chunk := answer.read1(2**16):
                yield chunk
            if not answer.length:
                return
        if answer.headers.get_content_type() != "text/event-stream":
            raise daemon_gone()


def _parse(url: str) -> tuple[bool, str, int, str]:
    """Whether it has TLS, its host, its port, and both as in `Host`."""
    # The address is not repeated, as somebody may have put a token into it.
    cause = "a console's address has a host and a port, and no token, login, path or query"
    refusal = Invalid("bad_host", cause, "write https://HOST[:PORT]")
    try:
        parts = urlsplit(url)
        host, port, authority = parts.hostname, parts.port, parts.netloc.encode("idna").decode()
    except ValueError:
        raise refusal from None
    if not host or "@" in authority or parts.path.strip("/") or parts.query or parts.fragment:
        raise refusal
    if parts.scheme not in ("http", "https") or not authority.isprintable() or " " in authority:
        raise refusal
    is_secure = parts.scheme == "https"
    if not (is_secure or _is_loopback(host)):
        cause = f"the token would travel to {host} unencrypted"
        raise Invalid("needs_tls", cause, "use https://; plain http is only for loopback")
    return is_secure, host, port or (443 if is_secure else 80), authority


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _trusting(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = f"cannot load the certificates in {ca_file}: {error.strerror}"
        raise Invalid("bad_ca_file", cause, "name a PEM file") from None
