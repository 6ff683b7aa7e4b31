"""The doors that lead to one fixed place: a host's port, a session's port, an ssh-agent."""

import socket
from collections.abc import Awaitable, Callable
from ipaddress import IPv4Address

from anyio import Event
from anyio.streams.buffered import BufferedByteReceiveStream

from agentd.gateway.process.guest import Guest
from agentd.gateway.process.streams import Wire, connect, relay

Dial = Callable[[], Awaitable[socket.socket | None]]

LOOPBACK = IPv4Address("127.0.0.1")

SSH_AGENT_FAILURE = b"\x05"
MAX_SSH_AGENT_MESSAGE = 256 * 1024
# List the keys, sign, and say which host the signature is for. The other requests remove keys,
# lock the agent, or have it load a library, which would run outside the session.
SSH_AGENT_REQUESTS = (b"\x0b", b"\x0d", b"\x1b\x00\x00\x00\x18session-bind@openssh.com")


class PendingDial:
    def __init__(self) -> None:
        self.answered = Event()
        self.socket: socket.socket | None = None

    def answer(self, descriptor: int | None) -> None:
        if descriptor is not None:
            self.socket = socket.socket(fileno=descriptor)
        self.answered.set()


async def to_host(guest: Guest, port: int, near: Wire) -> None:
    async with await connect(LOOPBACK, port) as far:
        await relay(near, far, guest.stir)


async def to_session(guest: Guest, port: int, dial: Dial, near: Wire) -> None:
    if inside := await dial():
        async with Wire(inside) as far:
            await far.connect(LOOPBACK, port)
            await relay(near, far, guest.stir)


async def to_ssh_agent(dial: Dial, near: Wire) -> None:
    connection = await dial()
    if connection is None:
        return
    async with Wire(connection) as agent:
        requests, replies = BufferedByteReceiveStream(near), BufferedByteReceiveStream(agent)
        while True:
            request = await _receive_framed(requests)
            reply = SSH_AGENT_FAILURE
            if request.startswith(SSH_AGENT_REQUESTS):
                await agent.send(_framed(request))
                reply = await _receive_framed(replies)
            await near.send(_framed(reply))


def _framed(message: bytes) -> bytes:
    return len(message).to_bytes(4) + message


async def _receive_framed(stream: BufferedByteReceiveStream) -> bytes:
    size = int.from_bytes(await stream.receive_exactly(4))
    if not 0 < size <= MAX_SSH_AGENT_MESSAGE:
        raise ConnectionAbortedError
    return await stream.receive_exactly(size)
