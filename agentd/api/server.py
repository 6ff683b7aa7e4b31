"""Who gets a connection: on the control socket by uid, and on the token socket by token."""

import os
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import anyio
import anyio.abc
import structlog
from prometheus_client import Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Scope

from agentd.api.connections import TokenConnections
from agentd.api.exchange import ControlExchange
from agentd.api.peers import ControlPeer, bearer_token
from agentd.errors import AgentdError, Forbidden, TooMany
from agentd.kernel import beneath
from agentd.people.callers import identify, identify_token
from agentd.people.slots import People
from agentd.people.tokens import TokenStore
from agentd.protocol.daemon import Event
from agentd.protocol.wire import NO_DESCRIPTORS_HEADER

log = structlog.get_logger()

MAX_CONNECTIONS = 1024
"""To the control socket, for each uid."""


def listen(runtime_dir: Path, name: str) -> socket.socket:
    """Anyone may connect: who is served is decided by uid, or by token."""
    listener = socket.socket(socket.AF_UNIX)
    # By way of a descriptor, since a socket's address holds only 107 bytes.
    with beneath.closing(os.open(runtime_dir, os.O_PATH)) as folder:
        address = f"/proc/self/fd/{folder}/{name}"
        with suppress(FileNotFoundError):
            os.unlink(address)
        listener.bind(address)
        os.chmod(address, 0o666)
    listener.listen(socket.SOMAXCONN)
    return listener


class ControlServer:
    def __init__(
        self,
        app: ASGIApp,
        people: People,
        tokens: TokenStore,
        durations: Histogram,
        is_worker: Callable[[int], bool],
    ) -> None:
        self._app = app
        self._people = people
        self._tokens = tokens
        self._durations = durations
        self._is_worker = is_worker
        self._by_token = TokenConnections()
        self._connections = Counter[int]()
        self._buffered = Counter[int]()
        self._peers: set[ControlPeer] = set()

    def heard(self, event: Event) -> None:
        if event.type.startswith("person."):
            self.recheck()

    def recheck(self) -> None:
        """End the open calls that would now be refused."""
        for peer in self._peers:
            try:
                if not peer.by_token:
                    self._require_known(peer.uid)
                peer.identify()
            except AgentdError as error:
                peer.cut_off(error)

    async def serve(self, listener: socket.socket, until: anyio.Event, by_token: bool) -> None:
        """Serve until `until` is set. Later connections stay queued for the next daemon."""
        listener.setblocking(False)
        async with anyio.create_task_group() as connections, anyio.create_task_group() as accepting:
            accepting.start_soon(self._accept, listener, connections, by_token)
            await until.wait()
            accepting.cancel_scope.cancel()

    async def _accept(
        self, listener: socket.socket, tasks: anyio.abc.TaskGroup, by_token: bool
    ) -> None:
        while True:
            await anyio.wait_readable(listener)
            try:
                peer = ControlPeer(listener.accept()[0], self._buffered, by_token=by_token)
                tasks.start_soon(self._serve_one, peer)
            except BlockingIOError:
                pass
            except OSError as error:  # out of descriptors, most likely: let some be closed
                log.error("cannot accept a connection", cause=str(error))
                await anyio.sleep(0.1)

    async def _serve_one(self, peer: ControlPeer) -> None:
        self._peers.add(peer)
        exchange = ControlExchange(peer)
        try:
            with closing(peer):
                await (self._serve_token if peer.by_token else self._serve_uid)(peer, exchange)
            if exchange.timing:  # once the caller has its answer
                operation, seconds = exchange.timing
                self._durations.labels(operation).observe(seconds)
        except Exception:
            log.exception("a connection failed", uid=peer.uid)
        finally:
            self._peers.remove(peer)

    async def _serve_uid(self, peer: ControlPeer, exchange: ControlExchange) -> None:
        self._connections[peer.uid] += 1
        try:
            if refusal := self._refusal(peer.uid):
                await exchange.refuse(refusal)
            else:
                await exchange.serve(self._app)
        finally:
            self._connections[peer.uid] -= 1

    async def _serve_token(self, peer: ControlPeer, exchange: ControlExchange) -> None:
        # With isolation = "landlock", a session has the host's view of the folders.
        if peer.uid != os.geteuid() and self._people.by_uid(peer.uid):
            refusal = Forbidden(
                "from_session", "no session may call the daemon", "call from outside"
            )
            return await exchange.refuse(refusal)
        self._by_token.add(peer)
        try:
            await exchange.serve(self._app, partial(self._admit, peer))
        finally:
            self._by_token.remove(peer)

    def _admit(self, peer: ControlPeer, scope: Scope) -> None:
        """A request with no token stays anonymous, and is for its route to refuse."""
        headers = Headers(scope=scope)
        peer.takes_descriptors = NO_DESCRIPTORS_HEADER not in headers
        if secret := bearer_token(headers):
            identify_again = partial(identify_token, self._people, self._tokens, secret)
            self._by_token.admit(peer, identify_again().require_person())
            peer.identify = identify_again

    def _require_known(self, uid: int) -> None:
        """The cluster's worker is no person, so every route but its own refuses it."""
        try:
            identify(self._people, uid)
        except Forbidden:
            if not self._is_worker(uid):
                raise

    def _refusal(self, uid: int) -> AgentdError | None:
        """Why this uid may not be served, if so. It is decided before the request is read."""
        try:
            self._require_known(uid)
        except AgentdError as error:
            return error
        if self._connections[uid] > MAX_CONNECTIONS:
            cause = f"you have over {MAX_CONNECTIONS} connections to the daemon"
            return TooMany("too_many_connections", cause, "close some")
        return None
