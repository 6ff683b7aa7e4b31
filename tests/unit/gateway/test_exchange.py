import socket

import h11

from agentd.gateway.process.http import Exchange, Peer, Refusal
from agentd.gateway.process.streams import SocketStream


async def test_a_server_that_speaks_first_is_passed_on_or_refused():
    # Whether its words are read before the request is sent is up to the scheduler.
    for greeting in [b"SSH-2.0-server\r\n\r\n", b"HTTP/1.1 204 Early\r\n\r\n"] * 25:
        (session, near), (far, server) = socket.socketpair(), socket.socketpair()
        with session, near, far, server:
            session.sendall(b"GET / HTTP/1.1\r\nHost: example.org\r\n\r\n")
            server.sendall(greeting)
            client = Peer(SocketStream(near), h11.SERVER)
            try:
                await Exchange(client, 60, lambda: None).run(
                    await client.receive(), SocketStream(far)
                )
            except Refusal as refusal:
                assert (greeting[:3], refusal.code) == (b"SSH", "bad_answer")
            else:
                assert session.recv(100).startswith(b"HTTP/1.1 204")
