"""HTTP on the control socket, with the peer's uid from the kernel and descriptors in answers.

anycorn has neither, so we accept connections ourselves and hand each to a subclass of its
connection class, with a `state` that no other connection shares.
"""

import os
import socket
import struct
from collections import Counter
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast

import anycorn
import anyio
import anyio.abc
import structlog
from anycorn.app_wrappers import ASGIWrapper
from anycorn.events import Event, RawData
from anycorn.tcp_server import TCPServer
from anycorn.worker_context import WorkerContext
from fastapi import FastAPI

from agentd.api import problems
from agentd.api.peers import Peer
from agentd.errors import AgentdError, TooMany
from agentd.kernel.beneath import closing
from agentd.people.callers import identify
from agentd.people.slots import People
from agentd.protocol.locations import CONTROL_SOCKET

log = structlog.get_logger()

MOST_CONNECTIONS = 1024
"""For each uid."""


def listen(runtime_dir: Path) -> socket.socket:
    """Anyone may connect: who is served is decided by uid."""
    listener = socket.socket(socket.AF_UNIX)
    # By way of a descriptor, since a socket's address holds only 107 bytes.
    with closing(os.open(runtime_dir, os.O_PATH)) as folder:
        address = f"/proc/self/fd/{folder}/{CONTROL_SOCKET}"
        with suppress(FileNotFoundError):
            os.unlink(address)
        listener.bind(address)
        os.chmod(address, 0o666)
    listener.listen(socket.SOMAXCONN)
    return listener


class ControlServer:
    def __init__(self, app: FastAPI, people: People) -> None:
        self._app = ASGIWrapper(cast(Any, app))
        self._people = people
        self._context = WorkerContext(max_requests=None)
        self._config = anycorn.Config()
        self._config.include_server_header = False
        self._connections = Counter[int]()

    async def serve(self, listening: socket.socket, until: anyio.Event | None = None) -> None:
        """Whoever connects after `until` is left in the socket's queue, for the next daemon."""
        listener = await anyio.abc.SocketListener.from_socket(listening)
        async with (
            listener,
            anyio.create_task_group() as connections,
            anyio.create_task_group() as accepting,
        ):
            accepting.start_soon(self._accept, listener, connections)
            await (until.wait() if until else anyio.sleep_forever())
            accepting.cancel_scope.cancel()

    async def _accept(self, listener: anyio.abc.SocketListener, tasks: anyio.abc.TaskGroup) -> None:
        while True:
            try:
                tasks.start_soon(self._serve_one, await listener.accept())
            except OSError as error:  # out of descriptors, most likely: let some be closed
                log.error("cannot accept a connection", cause=str(error))
                await anyio.sleep(0.1)

    async def _serve_one(self, stream: anyio.abc.SocketStream) -> None:
        raw = stream.extra(anyio.abc.SocketAttribute.raw_socket)
        _, uid, _ = struct.unpack("iII", raw.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        peer = Peer(uid)
        self._connections[uid] += 1
        try:
            async with stream:
                if refusal := self._refusal(uid):
                    await stream.send(_raw_answer(refusal))
                else:
                    state = {"peer": peer}
                    await _Connection(self._app, self._config, self._context, state, stream).run()
        except anyio.BrokenResourceError:
            pass
        except Exception:
            log.exception("a connection failed", uid=uid)
        finally:
            self._connections[uid] -= 1
            peer.close_enclosed()

    def _refusal(self, uid: int) -> AgentdError | None:
        """Decided before a byte of theirs is read."""
        try:
            identify(self._people, uid)
        except AgentdError as error:
            return error
        if self._connections[uid] > MOST_CONNECTIONS:
            cause = f"you have over {MOST_CONNECTIONS} connections to the daemon"
            return TooMany("too_many_connections", cause, "close some")
        return None


def _raw_answer(error: AgentdError) -> bytes:
    body = problems.body_of(error)
    head = (
        f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\n"
        f"content-type: {problems.MEDIA_TYPE}\r\n"
        f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
    )
    return head.encode() + body


class _Connection(TCPServer):
    async def protocol_send(self, event: Event) -> None:
        peer: Peer = self.state["peer"]
        if not (peer.enclosed and isinstance(event, RawData) and event.data):
            return await super().protocol_send(event)
        stream = cast(anyio.abc.UNIXSocketStream, self.stream)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            await stream.send_fds(event.data, peer.enclosed)
        peer.close_enclosed()

    async def _read_data(self) -> None:
        try:
            await super()._read_data()
        finally:
            self.state["peer"].gone.set()
