"""The guard's limits on bodies, which a real client would take minutes to reach."""

import pytest
import trio

from agentd.console import guard
from agentd.console.site import Site


async def read_and_answer(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 204, "headers": []})


@pytest.fixture
def post(monkeypatch):
    monkeypatch.setattr(guard.credentials, "require_token", lambda _: trio.sleep(0))
    guarded = guard.Guard(read_and_answer, Site("http://localhost", "/nonexistent"))

    async def status_of(size, pause=0):
        """The body comes in three parts, each after that pause."""
        parts, sent = [False, True, True], []

        async def receive():
            await trio.sleep(pause)
            return {"type": "http.request", "more_body": parts.pop()}

        async def send(message):
            sent.append(message)

        headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
        headers.append((b"content-length", b"%d" % size))
        await guarded({"type": "http", "path": "/", "headers": headers}, receive, send)
        return sent[0]["status"]

    return status_of


async def test_the_time_limit_is_for_the_whole_body(post, autojump_clock):
    assert await post(3, guard.BODY_TIMEOUT / 4) == 204
    assert await post(3, guard.BODY_TIMEOUT / 2.5) == 408


async def test_stalled_uploads_keep_out_only_large_ones_and_not_for_ever(post, autojump_clock):
    async with trio.open_nursery() as uploads:
        for _ in range(guard.MAX_BODIES // guard.MAX_BODY):
            uploads.start_soon(post, guard.MAX_BODY, 3600)
        await trio.sleep(1)
        assert (await post(2**20), await post(100)) == (429, 204)
    assert await post(2**20) == 204
