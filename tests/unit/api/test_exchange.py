"""What the control socket holds for a client that does not read, whatever the route."""

import json
import os
import socket
from collections import Counter
from contextlib import closing

import trio
import trio.testing
from starlette.responses import Response

from agentd.api import peers
from agentd.api.exchange import ControlExchange
from agentd.api.problems import RequestCheck

LARGE = peers.MAX_BUFFERED * 2 // 3


async def call(nursery, buffered, size, body=b""):
    """Ask for an answer of that size. Returns when the daemon can do no more."""
    client, link = socket.socketpair()

    async def serve():
        with closing(peers.ControlPeer(link, buffered, by_token=False)) as peer:
            await ControlExchange(peer).serve(RequestCheck(Response(bytes(size))))

    client.sendall(b"GET / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    nursery.start_soon(serve)
    await trio.testing.wait_all_tasks_blocked()
    return client


def answer_on(client):
    with client, client.makefile("rb") as file:
        head, _, body = file.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body


async def test_large_answers_are_bounded_and_an_unread_one_is_dropped(nursery, mock_clock):
    buffered = Counter()
    unread = await call(nursery, buffered, LARGE)

    status, problem = answer_on(await call(nursery, buffered, LARGE))
    assert (status, json.loads(problem)["code"]) == (429, "too_much_buffered")
    assert answer_on(await call(nursery, buffered, 10)) == (200, bytes(10))

    mock_clock.jump(peers.WRITE_TIMEOUT + 1)
    await trio.testing.wait_all_tasks_blocked()
    assert buffered[os.geteuid()] == 0
    status, body = answer_on(unread)
    assert status == 200 and len(body) < LARGE


async def test_a_slow_reader_gets_all_of_its_answer(nursery, mock_clock):
    received = b""
    with await call(nursery, Counter(), 2**21) as client:
        while data := client.recv(2**20):
            received += data
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(peers.WRITE_TIMEOUT / 3)
    assert received.endswith(bytes(2**21))


async def test_large_requests_count_against_the_same_bound(nursery):
    buffered = Counter({os.geteuid(): peers.MAX_BUFFERED})
    assert answer_on(await call(nursery, buffered, 1, b'"%s"' % (b"x" * 140_000)))[0] == 429
    assert answer_on(await call(nursery, buffered, 1, b'"x"'))[0] == 200
