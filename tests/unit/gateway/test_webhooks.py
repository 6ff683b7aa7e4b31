"""Posting a notification, in the process that serves every session."""

import anyio

from agentd.gateway.messages import PostWebhook
from agentd.gateway.process import webhooks
from agentd.gateway.process.dialer import Dialer


class BrokenDialer(Dialer):
    async def find(self, destination, lookups):
        raise RuntimeError("a bug")


def test_a_post_that_fails_in_an_unforeseen_way_does_not_end_the_gateway(capsys):
    command = PostWebhook(number=7, url="http://example.org", headers={}, body="", allowed=None)

    answer = anyio.run(webhooks.post, BrokenDialer(), command)

    assert (answer.number, answer.status) == (7, 502)
    assert "a bug" in capsys.readouterr().err
