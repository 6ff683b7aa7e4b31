"""Listeners with one fixed destination: a host's port, a session's port, an ssh-agent."""

import socket
from collections.abc import Awaitable, Callable
from ipaddress import IPv4Address, IPv6Address

from anyio import Event
from anyio.streams.buffered import BufferedByteReceiveStream

from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.session import GatewaySession
from agentd.gateway.process.streams import SocketStream, connect, relay

# Asks the supervisor for a socket on the far side, of IPv6 or not.
Dial = Callable[[bool], Awaitable[socket.socket | None]]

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


async def to_host(session: GatewaySession, dialer: Dialer, port: int, near: SocketStream) -> None:
    if port in dialer.settings.console_ports:  # the forward may be older than the setting
        return
    async with await connect(LOOPBACK, port) as far:
        await relay(near, far, session.touch)


async def to_session(session: GatewaySession, port: int, dial: Dial, near: SocketStream) -> None:
    # A server that was told to listen on `localhost` may have taken either.
    for address in (LOOPBACK, IPv6Address("::1")):
        inside = await dial(address.version == 6)
        if inside is None:
            return None
        async with SocketStream(inside) as far:
            try:
                await far.connect(address, port)
            except ConnectionRefusedError:
                continue
            return await relay(near, far, session.touch)


async def to_ssh_agent(dial: Dial, near: SocketStream) -> None:
    connection = await dial(False)
    if connection is None:
        return
    async with SocketStream(connection) as agent:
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
