"""Calls to the daemon over its socket.

Not `http.client`: it cannot receive descriptors, and importing it would add a fifth to the time
that `agentctl exec` takes. Asking in HTTP/1.0 leaves no framing to parse but the head.
"""

import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from agentd.errors import AgentdError, Unavailable, with_status
from agentd.kernel.channel import receive_bytes
from agentd.protocol import locations, wire
from agentd.protocol.text import check_name
from agentd.protocol.wire import ACT_AS_HEADER, SPEAK_FOR_HEADER

T = TypeVar("T")

_FROM_A_PROXY = {502: "no_daemon", 503: "no_daemon", 504: "daemon_gone"}


class NoDaemon(Unavailable):
    """Nothing answers on the socket, or it stopped answering."""


class Relayed(int):
    """A local descriptor that stands for one on another host."""

    failure: AgentdError | None = None
    """Why its call's output has ended early, if it has."""


def check_relay(fd: int) -> None:
    if isinstance(fd, Relayed) and fd.failure:
        raise fd.failure


def default_socket() -> str:
    """AGENTD_SOCKET, or the socket in AGENTD_RUNTIME_DIR, or the service's, or a private one."""
    if path := os.environ.get("AGENTD_SOCKET"):
        return path
    usual = locations.SYSTEM if is_installed() else locations.private()
    folder = os.environ.get("AGENTD_RUNTIME_DIR") or usual.runtime_dir
    return os.path.join(folder, locations.CONTROL_SOCKET)


def is_installed() -> bool:
    """Whether this host has a shared daemon, running or not."""
    socket_path = os.path.join(locations.SYSTEM.runtime_dir, locations.CONTROL_SOCKET)
    return os.path.exists(socket_path) or os.path.exists(locations.SYSTEM.service)


def route(*parts: str) -> str:
    """Join path segments, quoting each so that a name cannot span several."""
    return "/" + "/".join(quote(os.fsencode(part or " "), safe="") for part in parts)


def target_of(path: str, query: Mapping[str, Any]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"/v1{path}?{urlencode(given, doseq=True, errors='replace')}".removesuffix("?")


def content_of(body: object) -> bytes:
    return b"" if body is None else json.dumps(wire.encode(body)).encode()


class Connection:
    """Each call opens a new connection, so threads can share this, and it survives a restart."""

    is_remote = False
    """Whether the daemon is reached by a URL, so that our paths mean nothing to it."""

    def __init__(
        self,
        socket_path: str | None = None,
        act_as: str | None = None,
        token: str | None = None,
        speak_for: str | None = None,
    ) -> None:
        self.token = token
        self.speak_for = speak_for if speak_for is None else check_name(speak_for, "person")
        self.socket_path = socket_path or default_socket()
        self.act_as = act_as if act_as is None else check_name(act_as, "person")

    @property
    def is_own_account(self) -> bool:
        """Whether the daemon takes us for this process's Unix account, and so may use its home."""
        return not (self.act_as or self.token)

    def call(self, kind: type[T], method: str, path: str, body: object = None, **query: Any) -> T:
        content = b"".join(self.stream(method, path, body, query, []))
        return wire.decode(kind, json.loads(content or b"null"))

    def call_with_descriptors(
        self, kind: type[T], method: str, path: str, body: object = None, **query: Any
    ) -> tuple[T, list[int]]:
        fds: list[int] = []
        content = b"".join(self.stream(method, path, body, query, fds))
        return wire.decode(kind, json.loads(content or b"null")), fds

    def lines(self, path: str, **query: Any) -> Iterator[bytes]:
        """The lines of a streamed answer. The daemon has accepted the request when this returns."""
        return _split(self.stream("GET", path, None, query, []))

    def stream(
        self, method: str, path: str, body: object, query: Mapping[str, Any], fds: list[int]
    ) -> Iterator[bytes]:
        """Send a request and read the head of its answer. The body is read as it is iterated."""
        link = self._connect()
        try:
            with suppress(ConnectionError):  # a refusal can come before the request is read
                link.sendall(self._request(method, path, body, query))
            received = b""
            while b"\r\n\r\n" not in received:
                if not (data := _receive(link, fds)):
                    raise daemon_gone()
                received += data
        except BaseException:
            link.close()
            raise
        head, _, rest = received.partition(b"\r\n\r\n")
        status_line, *header_lines = head.decode("latin-1").lower().split("\r\n")
        headers = dict(line.split(": ", 1) for line in header_lines)
        chunks = _body(link, rest, int(headers.get("content-length", -1)))
        if (status := int(status_line.split()[1])) >= 400:
            raise problem_of(status, b"".join(chunks))
        return chunks

    def _request(self, method: str, path: str, body: object, query: Mapping[str, Any]) -> bytes:
        content = content_of(body)
        headers = {"Host": "agentd", "Content-Length": len(content), **self._headers()}
        head = [f"{method} {target_of(path, query)} HTTP/1.0"]
        head += (f"{name}: {value}" for name, value in headers.items())
        return "\r\n".join([*head, "", ""]).encode() + content

    def _headers(self) -> dict[str, str]:
        headers = {
            "Authorization": self.token and f"Bearer {quote(self.token)}",
            SPEAK_FOR_HEADER: self.speak_for,
            ACT_AS_HEADER: self.act_as,
        }
        return {name: value for name, value in headers.items() if value}

    def _connect(self) -> socket.socket:
        link = socket.socket(socket.AF_UNIX)
        try:
            # By way of a descriptor, since a socket's address holds only 107 bytes.
            handle = os.open(self.socket_path, os.O_PATH)
            try:
                link.connect(f"/proc/self/fd/{handle}")
            finally:
                os.close(handle)
        except OSError as error:
            link.close()
            cause = f"no daemon answers at {self.socket_path}: {error.strerror}"
            if isinstance(error, PermissionError):
                remedy = "ask the daemon's owner to let you through the folders that lead there"
                raise Unavailable("no_access", cause, remedy) from None
            remedy = "start the service, or a private daemon with `agentctl run` or `ps --all`"
            raise NoDaemon("no_daemon", cause, remedy) from None
        return link


def _receive(link: socket.socket, fds: list[int]) -> bytes:
    try:
        data, more, _ = receive_bytes(link, 2**16)
    except ConnectionResetError:
        return b""
    fds += more
    return data


def daemon_gone() -> NoDaemon:
    remedy = "see in `agentctl ps` whether it was done, once the daemon is back"
    return NoDaemon("daemon_gone", "the daemon went away before it had answered", remedy)


def _body(link: socket.socket, data: bytes, length: int) -> Iterator[bytes]:
    """Yield `length` bytes, or with a negative length everything until the daemon closes."""
    with link:
        yield data
        remaining = length - len(data)
        while remaining and (data := _receive(link, [])):
            remaining -= len(data)
            yield data
        if remaining > 0:
            raise daemon_gone()


def _split(chunks: Iterator[bytes]) -> Iterator[bytes]:
    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from lines


def problem_of(status: int, content: bytes) -> AgentdError:
    """The refusal of the daemon, of a console, or of a proxy in front of that."""
    try:
        problem = json.loads(content)
        code, cause, remedy = problem["code"], problem["detail"], problem["remedy"]
    except (ValueError, KeyError, TypeError):
        problem, code = {}, _FROM_A_PROXY.get(status, "bad_answer")
        cause = f"the answer was HTTP {status}, with no explanation"
        remedy = "check that the socket or the address is agentd's, and that it is running"
    if code in ("no_daemon", "daemon_gone"):
        return NoDaemon(code, cause, remedy)
    error = with_status(status, code, cause, remedy)
    error.session = problem.get("session")
    return error


class Calls:
    """The base of one subject's calls."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call
