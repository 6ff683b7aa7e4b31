"""The rules of notifications that need no daemon: URLs, formats, the outbox and the back-off."""

import json
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import trio

from agentd.errors import Invalid
from agentd.features.admin.instruments import Instruments
from agentd.features.notifications import dispatcher, formats
from agentd.features.notifications.kinds import Kinds, Notification
from agentd.features.notifications.outbox import MAX_PENDING, Channel, Outbox, Queue
from agentd.features.notifications.sender import NotDelivered
from agentd.features.notifications.waits import Waits
from agentd.gateway import upstream
from agentd.gateway.webhook_urls import WebhookUrl
from agentd.people.slots import People
from agentd.protocol.daemon import Event
from agentd.protocol.notifications import WebhookFormat
from agentd.protocol.people import AddPerson
from agentd.settings.schema import Settings
from agentd.store.database import open_database

BUDGET = {"scope": "project", "name": "shop", "period": "month", "unit": "usd", "used": 8}


@pytest.mark.parametrize(
    ("url", "format", "body"),
    [
        ("https://hooks.slack.com/services/T0/B0/x", "slack", '{"text": "a_b_c"}'),
        (f"https://example.org/hooks/{'a1' * 13}", "mattermost", '{"text": "a_b_c"}'),
        ("https://discord.com/api/webhooks/1/x?wait=1", "discord", r'{"content": "a\\_b\\_c"}'),
        ("https://ntfy.example.org/topic", "ntfy", "a_b_c"),
    ],
)
def test_each_service_gets_the_body_that_it_takes(url, format, body):
    assert formats.format_of(url) == format
    notification = Notification("test", 0, "a_b_c", (), {})
    assert formats.render(WebhookFormat(format), notification, []).text == body
    linked = replace(notification, url="https://example.org/a_b")
    assert "https://example.org/a_b" in formats.render(WebhookFormat(format), linked, []).text


@pytest.mark.parametrize(
    ("url", "plain"),
    [
        ("HTTPS://example.org?m={{.text}}#part", "https://example.org?m={{.text}}"),
        ("http://a:b@[::1]:8/caf\xe9%20", "http://[::1]:8/caf%C3%A9%20"),
        ("https://b\xfccher.example.org/x", "https://xn--bcher-kva.example.org/x"),
    ],
)
def test_a_url_is_sent_in_ascii_without_its_login(url, plain):
    assert WebhookUrl.parse(url).plain == plain


@pytest.mark.parametrize(
    "url",
    [
        *("", "hunter2", "ftp://example.org/hunter2", "https:///hunter2", "https://[hunter2/"),
        *("https://example.org:hunter2/", "https://example.org/hunter2 x", "https://hunter2..org"),
        *("https://example.org/hunter2\r\nHost: x", "https://example.org/" + "hunter2" * 600),
    ],
    ids=lambda url: url[:40],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(Invalid) as refusal:
        WebhookUrl.parse(url)
    assert refusal.value.code == "bad_url" and "hunter2" not in str(refusal.value.args)


def test_the_settings_webhook_goes_by_the_proxy_for_its_scheme():
    environment = {"http_proxy": "example.org:1", "HTTPS_PROXY": "http://example.org:2"}
    assert upstream.as_curl("http://example.org", environment).upstream.endswith(":1")
    assert upstream.as_curl("https://example.org", environment).upstream.endswith(":2")
    del environment["http_proxy"]
    assert upstream.as_curl("http://example.org", environment).upstream is None


@pytest.mark.parametrize("url", ["example.org", "https://example.org/a", "https://a:b@example.org"])
def test_the_consoles_url_is_a_scheme_and_a_host(url):
    with pytest.raises(ValueError, match="write a URL like"):
        Settings(console_url=url)


def test_a_turns_time_leaves_out_its_waits():
    instruments = Instruments()
    for at, state in ((0, "idle"), (1, "working"), (3, "waiting"), (50, "working"), (51, "idle")):
        data = {"state": state, "agent": "claude"}
        instruments.hear(Event("session.state", at, session="s", data=data))
    value = instruments.registry.get_sample_value
    assert value("agentd_turn_duration_seconds_sum", {"agent": "claude"}) == 3


class Rig:
    """A dispatcher with a real outbox, whose attempts are only noted."""

    def __init__(self, database, nursery):
        config = SimpleNamespace(settings=Settings(), rootless=False)
        self.people, self.outbox = People(database, config), Outbox(database)
        self.uids = {name: self.people.add(AddPerson(name)).uid for name in ("ann", "ben", "cat")}
        self.attempts, self.failure, self.channels = [], None, [Channel.PERSONAL]
        kinds, waits = Kinds(config, self.people, None), Waits(config, None)
        results = Instruments().notifications
        self.dispatcher = dispatcher.Dispatcher(
            config, kinds, self.outbox, self, waits, self.people, results, nursery
        )

    def takes(self, queue, kind):
        return queue.channel in self.channels

    async def send(self, queue, notification, to):
        body = json.loads(formats.render(WebhookFormat.JSON, notification, to).text)
        self.attempts.append((trio.current_time(), queue.channel, body))
        if self.failure:
            raise self.failure

    def warn(self, *people, limit=10):
        data = BUDGET | {"limit": limit, "text": "shop is at {80}%", "notify": list(people)}
        self.dispatcher.hear(Event("budget.warning", trio.current_time(), None, "shop", data=data))


@pytest.fixture
async def rig(tmp_path, nursery, autojump_clock):
    clock = SimpleNamespace(time=trio.current_time)
    with (
        closing(open_database(tmp_path / "db")) as database,
        mock.patch.object(dispatcher, "time", clock),
    ):
        made = Rig(database, nursery)
        await made.dispatcher.recovered([])
        yield made


async def test_a_budget_is_told_to_each_person_concerned_and_once_to_the_settings(
    rig, autojump_clock
):
    rig.channels.append(Channel.COMMAND)
    rig.people.set_suspended(rig.people.get("ann"), True)
    rig.warn("ann", "ben", "cat", "ben", "nobody")
    await trio.sleep(1)

    told = [(channel, [to["person"] for to in body["to"]]) for _, channel, body in rig.attempts]
    assert sorted(told) == [
        ("command", ["ben", "cat"]),
        ("personal", ["ben"]),
        ("personal", ["cat"]),
    ]
    assert (BUDGET | {"text": "shop is at {80}%"}).items() <= rig.attempts[0][2].items()


async def test_the_settings_hear_of_a_budget_that_concerns_no_person(rig, autojump_clock):
    rig.channels.append(Channel.WEBHOOK)
    rig.warn()
    await trio.sleep(1)
    [(_, channel, body)] = rig.attempts
    assert (channel, body["type"], body["to"], body["url"]) == (
        "webhook",
        "budget.warning",
        [],
        None,
    )


async def test_the_back_off_doubles_up_to_an_hour_and_ends_after_a_day(rig, autojump_clock):
    rig.failure = NotDelivered("http_503", "", "", is_permanent=False)
    rig.warn("ann")
    await trio.sleep(3 * 86400)

    times = [at for at, _, _ in rig.attempts]
    assert times[:4] == [0, 5, 15, 35] and times[-1] - times[-2] == 3600
    assert 86400 < times[-1] <= 86400 + 3600


async def test_retry_after_holds_back_all_that_is_pending_for_that_address(rig, autojump_clock):
    rig.failure = NotDelivered("http_429", "", "", is_permanent=False, retry_after=100)
    rig.warn("ann")
    rig.warn("ann")
    await trio.sleep(150)
    assert [at for at, _, _ in rig.attempts] == [0, 100]


async def test_a_full_queue_drops_its_oldest_and_says_so(rig, autojump_clock):
    for limit in range(MAX_PENDING + 5):
        rig.warn("ann", limit=limit)
    rig.warn("ben", limit=-1)
    await trio.sleep(1)

    limits = sorted(body["limit"] for _, _, body in rig.attempts)
    assert limits == [-1, *range(5, MAX_PENDING + 5)]
    assert rig.outbox.results(rig.uids["ann"])[1].code == "too_many"
    assert rig.outbox.count(Queue(rig.uids["ann"], Channel.PERSONAL)) == 0
