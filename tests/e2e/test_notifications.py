"""Notifications, from a real daemon through its gateway to receivers on loopback."""

import json
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from agentd.errors import AgentdError
from agentd.features.notifications.waits import MIN_INTERVAL
from agentd.protocol.budgets import Period, Unit
from agentd.protocol.notifications import SetWebhook
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.secrets import Scope
from tests.rig import gated, schedules, web
from tests.rig.daemon import LOGINS, Daemon, eventually, unique
from tests.rig.jobs import Desk, command
from tests.rig.scripted import Talk, scripted_daemon

KEY = "s3cr3t-hook-key"
SETTINGS = """
console_url = "https://agentd.example.org/"
checkpoints.enabled = false
network.hosts = { "example.org" = "127.0.0.1" }

[notify]
allow = ["127.0.0.1:*"]
retry = 0.02
delay = 0
"""
ASK = "py: run('echo words-of-the-session', ask=True)"


class Receiver(web.Server):
    """Answers with `status`."""

    def __init__(self):
        super().__init__(self._take)
        self.url = f"http://example.org:{self.port}/hooks/{KEY}"
        self.status, self.headers = "204 No Content", ""
        self.requests, self.accepted = [], []

    def _take(self, connection):
        head, body = web.read_request(connection)
        status = self.status
        self.requests.append((head.decode(), body.decode()))
        if status.startswith("2"):
            self.accepted.append(body)
        connection.sendall(web.reply(b"", status, self.headers))

    def messages(self, count):
        eventually(lambda: len(self.accepted) >= count)
        return [json.loads(body) for body in self.accepted]


@pytest.fixture(scope="module")
def module_daemon():
    with scripted_daemon(SETTINGS) as daemon:
        yield daemon
        logs = [daemon.log, *daemon.state.glob("gateway.log*"), *daemon.state.rglob("audit*/*")]
        assert not [log for log in logs if KEY.encode() in log.read_bytes()]


@pytest.fixture
def daemon(module_daemon):
    yield module_daemon
    sessions = module_daemon.client().sessions
    for session in sessions.all():
        sessions.stop(session.id, grace=0)


@pytest.fixture
def project(daemon):
    return daemon.add_project("alice", editors=["bob"])


@pytest.fixture
def receiver(daemon):
    """Makes one, which becomes the webhook of `person`."""
    with ExitStack() as stack:

        def make(person=None, **options):
            made = stack.enter_context(Receiver())
            if person:
                calls = daemon.client(person).notifications
                calls.set(SetWebhook(made.url, **options))
                stack.callback(calls.remove)
            return made

        yield make


def with_notify(daemon, settings):
    return gated.reloaded(daemon, daemon.config.read_text().replace("[notify]", settings))


def spend(daemon, person="alice", unit=Unit.USD):
    """A budget of nothing is spent as soon as it is set."""
    budgets, which = daemon.client(person).budgets, (Scope.PERSON, person, Period.DAILY, unit)
    budgets.set(*which, 0)
    budgets.remove(*which)


def webhook_of(daemon, person="alice"):
    return daemon.client(person).notifications.get()


def code_of(call, *arguments):
    with pytest.raises(AgentdError) as refusal:
        call(*arguments)
    assert KEY not in refusal.value.cause + refusal.value.remedy
    return refusal.value.code


def metric(daemon, name, **labels):
    families = text_string_to_metric_families(daemon.client().service.metrics())
    samples = [sample for family in families for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_a_person_sets_tests_and_removes_a_webhook_whose_url_is_never_shown(daemon, receiver):
    ntfy, bob = receiver(), {"uid": LOGINS["bob"]}
    url = ntfy.url.replace("//", "//bob:p%40ss@")
    assert KEY not in daemon.refused("notify", "set", url, status=2, **bob)

    shown = daemon.ctl("notify", "set", "--format", "ntfy", input=f"\ufeff{url}\r\n", **bob).stdout
    changed = daemon.json("notify", "set", "--kind", "budget.spent", **bob)
    daemon.ctl("notify", "test", **bob)

    assert f"example.org:{ntfy.port}" in shown and KEY not in shown + str(changed)
    assert (changed["format"], changed["kinds"]) == ("ntfy", ["budget.spent"])
    [(head, body)] = ntfy.requests
    assert head.startswith(f"POST /hooks/{KEY} ") and "Basic Ym9iOnBAc3M=" in head
    assert body == "agentd can notify bob here"
    assert code_of(webhook_of, daemon, "alice") == "no_webhook"
    assert daemon.json("notify", "remove", **bob)["last_sent_at"]
    audited = str(daemon.json("audit", "--action", "set_webhook"))
    assert "secret_url" in audited and KEY not in audited
    files = [path for path in daemon.state.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_a_budget_is_told_to_whom_it_concerns_if_they_want_that_kind(daemon, project, receiver):
    alices, bobs = receiver("alice", kinds=("budget.spent",)), receiver("bob")
    talk = Talk(daemon, project)
    talk.send(ASK)
    talk.request()
    daemon.client().sessions.wait(talk.info.session, ["waiting"])
    daemon.client("alice").budgets.set(Scope.PROJECT, project.name, Period.MONTHLY, Unit.USD, 0)
    spend(daemon, "bob")

    [told], [bobs_own] = alices.messages(1), bobs.messages(1)
    assert told["text"] == f"the monthly budget of the project {project.name} ($0.00) is spent"
    assert (told["type"], told["url"]) == ("budget.spent", "https://agentd.example.org/usage")
    assert (bobs_own["scope"], bobs_own["name"]) == ("person", "bob")


def test_a_batch_of_jobs_is_told_once_when_it_has_ended(daemon, project, receiver):
    alices, desk = receiver("alice"), Desk(daemon)
    desk.run(command("true"), project)
    desk.submit(command("mkdir once", options={"name": "nightly"}), project, project)

    first, second = alices.messages(2)
    assert (first["type"], first["states"]) == ("job.succeeded", {"succeeded": 1})
    assert second["text"] == "alice's jobs nightly have ended: 1 succeeded, 1 failed"
    link = f"https://agentd.example.org/jobs?batch={second['batch']}"
    assert (second["type"], second["url"]) == ("job.failed", link)


def test_a_schedule_that_does_not_run_is_told_once_with_the_cause(daemon, project, receiver):
    bobs, alice = receiver("bob"), daemon.client("alice")
    schedule = schedules.add(daemon.client("bob"), project)
    alice.projects.unshare(project.name, "bob")
    for count in (1, 2):
        schedules.come_due(daemon, schedule)
        eventually(lambda count=count: len(alice.schedules.get(schedule.id).runs) == count)
    alice.schedules.pause(schedule.id)

    refused, paused = bobs.messages(2)
    assert refused["text"] == f"bob's schedule {schedule.name} has not run (not_editor)"
    assert (paused["type"], paused["code"]) == ("schedule.blocked", "paused")
    assert paused["url"] == f"https://agentd.example.org/schedules/{schedule.id}"


def test_a_wait_is_told_with_a_link_and_the_next_must_keep_its_distance(daemon, project, receiver):
    alices, talk = receiver("alice"), Talk(daemon, project)
    talk.send("py: [run('echo words-of-the-session', ask=True) for _ in range(4)]")
    [told] = alices.messages(1)
    for _ in range(3):
        talk.answer("allow")
    talk.request()
    spend(daemon)  # which is queued behind any wait that is due
    eventually(lambda: b"budget.spent" in b"".join(alices.accepted))
    waits = [each for each in alices.messages(2) if each["type"] == "session.waiting"]

    assert told["text"] == f"alice's {talk.name} in {project.name} is waiting for an answer"
    assert told["url"] == f"https://agentd.example.org/chat/{talk.id}"
    assert len(waits) <= 1 + (time.time() - told["at"]) // MIN_INTERVAL
    assert "words-of" not in str(alices.requests)


def test_a_wait_that_is_answered_within_the_delay_is_not_told(daemon, project, receiver):
    alices, talk = receiver("alice"), Talk(daemon, project)
    with gated.reloaded(daemon, daemon.config.read_text().replace("delay = 0", 'delay = "1h"')):
        talk.send(ASK)
        eventually(lambda: webhook_of(daemon).pending == 1)
        talk.answer("allow")
        eventually(lambda: webhook_of(daemon).pending == 0)
    spend(daemon)
    assert [each["type"] for each in alices.messages(1)] == ["budget.spent"]


def test_retries_keep_their_id_across_a_crash_and_hold_up_nobody(daemon, project, receiver):
    alices, bobs = receiver("alice"), receiver("bob")
    told, untold = Talk(daemon, project), Talk(daemon, project)
    told.send(ASK)
    alices.messages(1)
    eventually(lambda: webhook_of(daemon).pending == 0)
    alices.status = "503 Service Unavailable"
    untold.send(ASK)
    eventually(lambda: len(alices.requests) > 2)
    assert "HTTP 503" in daemon.ctl("notify", "show", person="alice").stdout

    spend(daemon, "bob")
    bobs.messages(1)
    daemon.kill()
    daemon.start()
    alices.status = "200 OK"
    alices.messages(2)
    daemon.client().sessions.wait(told.info.session, ["waiting"])
    spend(daemon)

    messages = alices.messages(3)
    assert [each["name"] for each in messages] == [told.name, untold.name, "alice"]
    tries = [head for head, body in alices.requests if untold.name in body]
    assert all(f"Idempotency-Key: {messages[1]['id']}" in head for head in tries)


@pytest.mark.parametrize("status", ["404 Not Found", "307 Temporary Redirect"])
def test_a_refusal_is_not_retried_nor_a_redirect_followed(daemon, receiver, status):
    alices, elsewhere = receiver("alice"), receiver()
    alices.status, alices.headers = status, f"Location: {elsewhere.url}\r\n"
    failed = metric(daemon, "agentd_notifications_total", result="failed")
    spend(daemon)

    assert eventually(lambda: webhook_of(daemon).last_failure).code == f"http_{status[:3]}"
    assert (webhook_of(daemon).pending, len(alices.requests), elsewhere.connections) == (0, 1, 0)
    assert metric(daemon, "agentd_notifications_total", result="failed") == failed + 1


def test_a_persons_url_reaches_only_what_the_settings_allow(daemon, receiver):
    alices, calls = receiver("alice"), daemon.client("alice").notifications
    calls.test()
    closed = daemon.config.read_text().replace('allow = ["127.0.0.1:*"]', "")
    with gated.reloaded(daemon, closed):
        assert code_of(calls.test) == "address_not_allowed"  # by what the name resolves to
        literal = SetWebhook(alices.url.replace("example.org", "127.0.0.1"))
        assert code_of(calls.set, literal) == "address_not_allowed"
    with gated.reloaded(daemon, f'network.ceiling = ["*:*", "127.0.0.1:*"]\n{closed}'):
        assert code_of(calls.test) == "address_not_allowed"  # no owner has allowed it
    with gated.reloaded(daemon, f"network.ceiling = []\n{closed}"):
        assert code_of(calls.test) == code_of(calls.set, SetWebhook(alices.url))
        assert webhook_of(daemon).last_failure.code == "host_not_allowed"
    assert alices.connections == 1


def test_a_suspended_person_gets_none_and_a_removed_ones_url_is_deleted(daemon, receiver):
    people, hook, name = daemon.client().people, receiver(), unique("dave")
    dave = people.add(AddPerson(name))
    daemon.client(name).notifications.set(SetWebhook(hook.url))
    hook.status = "500 Internal Server Error"
    spend(daemon, name)
    eventually(lambda: hook.requests)

    people.suspend(name)
    with closing(sqlite3.connect(f"file:{daemon.state}/agentd.db?mode=ro", uri=True)) as database:
        query = f"SELECT 1 FROM notifications WHERE person = {dave.uid}"
        eventually(lambda: not database.execute(query).fetchall())
    hook.status = "200 OK"
    people.unsuspend(name)
    spend(daemon, name, Unit.TOKENS)

    assert [each["unit"] for each in hook.messages(1)] == ["tokens"]
    daemon.ctl("person", "remove", name)
    assert not (daemon.state / f"webhooks/{dave.uid}").exists()


def test_the_settings_hooks_get_only_waits_unless_they_ask_and_say_whom_it_concerns(
    daemon, project, receiver, scratch
):
    team, heard = receiver(), scratch / "heard"
    daemon.client().people.change("alice", ChangePerson(git_email="alice@example.org"))
    fails_once = f"mkdir {scratch}/once 2>/dev/null && exit 1; cat >> {heard}"
    hooks = f"""[notify]
        command = {json.dumps(["sh", "-c", fails_once])}
        webhook = "http://127.0.0.1:{team.port}/{KEY}"
    """
    with with_notify(daemon, hooks):
        spend(daemon)
        talk = Talk(daemon, project)
        talk.send(ASK)
        [told] = team.messages(1)
        assert json.loads(eventually(lambda: heard.exists() and heard.read_text())) == told
    with with_notify(daemon, f'{hooks}kinds = ["budget.spent"]\nformat = "discord"'):
        spend(daemon)
        assert "is spent\nhttps://agentd.example.org/usage" in team.messages(2)[1]["content"]

    assert told.pop("id") and told.pop("at")
    login = daemon.client().people.get("alice").login
    assert told == {
        "type": "session.waiting",
        "session": talk.info.session,
        "name": talk.name,
        "person": "alice",
        "project": project.name,
        "agent": "scripted",
        "text": f"alice's {talk.name} in {project.name} is waiting for an answer",
        "url": f"https://agentd.example.org/chat/{talk.id}",
        "to": [{"person": "alice", "login": login, "email": "alice@example.org"}],
    }


def test_metrics_time_requests_starts_checkpoints_and_turns_but_no_wait(daemon, project):
    def counts():
        return [
            metric(daemon, "agentd_request_duration_seconds_count", operation="start_conversation"),
            metric(daemon, "agentd_session_start_duration_seconds_count", kind="chat"),
            metric(daemon, "agentd_checkpoint_duration_seconds_count"),
            metric(daemon, "agentd_turn_duration_seconds_count", agent="scripted"),
        ]

    before = counts()
    talk = Talk(daemon, project, checkpoint=True)
    talk.reply("hello")
    daemon.client().sessions.wait(talk.info.session, ["idle"])

    # A checkpoint at the start, and one at each end of the turn.
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 3, 1]
    text = daemon.client().service.metrics()
    assert 'operation="wait_for_session"' not in text and 'operation="stream_' not in text


def test_a_private_daemon_without_root_posts_too(scratch):
    daemon = Daemon(scratch / "private", '[notify]\nallow = ["127.0.0.1:*"]', uid=LOGINS["alice"])
    daemon.start()
    try:
        with Receiver() as hook:
            daemon.ctl("notify", "set", input=f"http://127.0.0.1:{hook.port}/")
            daemon.ctl("notify", "test")
            assert [each["type"] for each in hook.messages(1)] == ["test"]
    finally:
        daemon.close()
