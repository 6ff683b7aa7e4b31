"""A remote call whose answer has descriptors.

The caller gets local pipes or a local pty, and a thread joins them to the real ones. So code that
was written for the socket works unchanged.
"""

import asyncio
import json
import os
import socket
import ssl
import threading
import tty
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus
from websockets.frames import CloseCode

from agentd.client.channels import INPUT, TERMINAL, Channels
from agentd.client.connection import Relayed, daemon_gone, problem_of
from agentd.errors import AgentdError, TooLarge, Unavailable

_SIZE_PERIOD = 0.1
"""Only a process that a pty controls is told of a new size, so we have to look."""

_Answered = Future[tuple[Any, list[int]]]


def call(
    link: socket.socket,
    tls: ssl.SSLContext | None,
    url: str,
    headers: Mapping[str, str],
    content: bytes,
) -> tuple[Any, list[int]]:
    """The answer's JSON and descriptors. `link` is connected, and stays the caller's to close."""
    answered = _Answered()
    ours = link.dup()

    async def run() -> None:
        with ours:
            options: dict[str, Any] = {"compression": None, "max_size": None, "proxy": None}
            async with connect(
                url, sock=ours, ssl=tls, additional_headers=headers, **options
            ) as ws:
                await ws.send(content.decode())
                await _relay(ws, answered)

    def work() -> None:
        try:
            asyncio.run(run())
        except Exception as error:
            if answered.done():
                raise
            # Given a socket, websockets follows no redirect, and wraps it in a ValueError.
            refusal = error.__cause__
            answered.set_exception(refusal if isinstance(refusal, InvalidStatus) else error)

    threading.Thread(target=work, name="agentd-websocket", daemon=True).start()
    try:
        return answered.result()
    except InvalidStatus as error:
        raise problem_of(error.response.status_code, bytes(error.response.body)) from None
    except ConnectionClosed as error:
        if error.rcvd and error.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
            raise TooLarge("body_too_large", "the request is too large", "send less") from None
        raise daemon_gone() from None
    except InvalidHandshake:
        raise daemon_gone() from None
    except KeyboardInterrupt:
        link.shutdown(socket.SHUT_RDWR)
        raise


async def _relay(ws: ClientConnection, answered: _Answered) -> None:
    answer = json.loads(await ws.recv())
    _raise_refusal(answer)
    pairs = [_pair(kind) for kind in answer["channels"]]
    theirs = [Relayed(fd) for fd, _ in pairs]

    async def send(message: bytes | str) -> None:
        if isinstance(message, bytes):
            await channels.report_sizes()  # so that no key overtakes a new size
        with suppress(ConnectionClosed):
            await ws.send(message)

    async def listen() -> None:
        try:
            while True:
                if isinstance(message := await ws.recv(), str):
                    _raise_refusal(json.loads(message))
                channels.deliver(message)
        except (AgentdError, ConnectionClosed) as error:
            if channels.expects_more():
                for fd in theirs:
                    fd.failure = error if isinstance(error, AgentdError) else _lost()
        channels.hang_up()

    async def watch_sizes() -> None:
        while TERMINAL in channels.kinds:
            await asyncio.sleep(_SIZE_PERIOD)
            await channels.report_sizes()

    with closing(Channels([fd for _, fd in pairs], send)) as channels:
        answered.set_result((answer["body"], list(theirs)))
        async with asyncio.TaskGroup() as tasks:
            helpers = tasks.create_task(listen()), tasks.create_task(watch_sizes())
            await channels.carry()
            for helper in helpers:
                helper.cancel()


def _pair(kind: str) -> tuple[int, int]:
    """The caller's end, and ours."""
    if kind == TERMINAL:
        master, slave = os.openpty()
        tty.setraw(slave)
        return master, slave
    reader, writer = os.pipe()
    return (writer, reader) if kind == INPUT else (reader, writer)


def _raise_refusal(message: Any) -> None:
    if message.get("status", 0) >= 400:
        raise problem_of(message["status"], json.dumps(message["body"]).encode())


def _lost() -> AgentdError:
    cause = "the connection to the console was lost before the output had ended"
    return Unavailable("connection_lost", cause, "see in `agentctl ps --all` what became of it")
