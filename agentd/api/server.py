"""The control socket: who gets a connection is decided by the uid that the kernel reports."""

import os
import socket
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import anyio
import anyio.abc
import structlog
from prometheus_client import Histogram
from starlette.types import ASGIApp

from agentd.api.exchange import ControlExchange
from agentd.api.peers import ControlPeer
from agentd.errors import AgentdError, TooMany
from agentd.kernel import beneath
from agentd.people.callers import identify
from agentd.people.slots import People
from agentd.protocol.daemon import Event
from agentd.protocol.locations import CONTROL_SOCKET

log = structlog.get_logger()

MAX_CONNECTIONS = 1024
"""For each uid."""


def listen(runtime_dir: Path) -> socket.socket:
    """Anyone may connect: who is served is decided by uid."""
    listener = socket.socket(socket.AF_UNIX)
    # By way of a descriptor, since a socket's address holds only 107 bytes.
    with beneath.closing(os.open(runtime_dir, os.O_PATH)) as folder:
        address = f"/proc/self/fd/{folder}/{CONTROL_SOCKET}"
        with suppress(FileNotFoundError):
            os.unlink(address)
        listener.bind(address)
        os.chmod(address, 0o666)
    listener.listen(socket.SOMAXCONN)
    return listener


class ControlServer:
    def __init__(self, app: ASGIApp, people: People, durations: Histogram) -> None:
        self._app = app
        self._people = people
        self._durations = durations
        self._connections = Counter[int]()
        self._buffered = Counter[int]()
        self._peers: set[ControlPeer] = set()

    def recheck(self, event: Event) -> None:
        """After a change to a person, end the open calls that would now be refused."""
        for peer in self._peers if event.type.startswith("person.") else ():
            try:
                identify(self._people, peer.uid, peer.act_as)
            except AgentdError as error:
                peer.cut_off(error)

    async def serve(self, listener: socket.socket, until: anyio.Event) -> None:
        """Serve until `until` is set. Later connections stay queued for the next daemon."""
        listener.setblocking(False)
        async with anyio.create_task_group() as connections, anyio.create_task_group() as accepting:
            accepting.start_soon(self._accept, listener, connections)
            await until.wait()
            accepting.cancel_scope.cancel()

    async def _accept(self, listener: socket.socket, tasks: anyio.abc.TaskGroup) -> None:
        while True:
            await anyio.wait_readable(listener)
            try:
                tasks.start_soon(self._serve_one, ControlPeer(listener.accept()[0], self._buffered))
            except BlockingIOError:
                pass
            except OSError as error:  # out of descriptors, most likely: let some be closed
                log.error("cannot accept a connection", cause=str(error))
                await anyio.sleep(0.1)

    async def _serve_one(self, peer: ControlPeer) -> None:
        self._connections[peer.uid] += 1
        self._peers.add(peer)
        exchange = ControlExchange(peer)
        try:
            with closing(peer):
                if refusal := self._refusal(peer.uid):
                    await exchange.refuse(refusal)
                else:
                    await exchange.serve(self._app)
            if exchange.timing:  # once the caller has its answer
                operation, seconds = exchange.timing
                self._durations.labels(operation).observe(seconds)
        except Exception:
            log.exception("a connection failed", uid=peer.uid)
        finally:
            self._connections[peer.uid] -= 1
            self._peers.remove(peer)

    def _refusal(self, uid: int) -> AgentdError | None:
        """Why this uid may not be served, if so. It is decided before the request is read."""
        try:
            identify(self._people, uid)
        except AgentdError as error:
            return error
        if self._connections[uid] > MAX_CONNECTIONS:
            cause = f"you have over {MAX_CONNECTIONS} connections to the daemon"
            return TooMany("too_many_connections", cause, "close some")
        return None
