"""When schedules run and which deliveries they take, by a clock that the test sets."""

import base64
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
import trio
import trio.testing

from agentd.errors import AgentdError, Forbidden
from agentd.features.notifications.kinds import Kinds
from agentd.features.schedules import signatures, triggers
from agentd.features.schedules.history import History
from agentd.features.schedules.scheduler import Scheduler
from agentd.features.schedules.store import MAX_RUNS, Authority, Schedule, ScheduleStore, Trigger
from agentd.features.schedules.timetable import Timetable
from agentd.protocol.daemon import Event
from agentd.protocol.jobs import JobSpec, JobState, SubmitJobs
from agentd.protocol.schedules import Overlap, ScheduleState
from agentd.store.database import open_database
from tests.rig.jobs import code_of
from tests.rig.schedules import github, standard

BERLIN = ZoneInfo("Europe/Berlin")
SECRET = signatures.new_secret()


def at(text):
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or BERLIN).timestamp()


def shown(moment):
    return f"{datetime.fromtimestamp(moment, BERLIN):%d %H:%M %Z}"


class Host:
    """A real store and scheduler, with a queue that only notes what it gets."""

    def __init__(self, database, tasks):
        self.store, self.tasks, self.now = ScheduleStore(database), tasks, 0
        self.batches, self.state, self.before_submit = {}, JobState.SUCCEEDED, None
        self.events = []
        publish = lambda type, **data: self.events.append(data | {"type": type})  # noqa: E731
        self.history = History(self.store, SimpleNamespace(publish=publish))
        self.restart()

    def restart(self):
        parts = self.store, self, self.history, lambda: self.now
        self.scheduler, self.triggers = Scheduler(*parts, self.tasks), triggers.Triggers(*parts)

    def add(self, cron, now, *, overlap=Overlap.SKIP, catch_up=True, uid=1):
        self.now, name = at(now), f"person{uid}"
        rules = Timetable(cron, "Europe/Berlin"), overlap, catch_up, ScheduleState.ACTIVE
        self.schedule = Schedule(name, uid, name, "s", Authority(name), (), (), *rules, None, "", 0)
        with self.store.database as database:
            insert = "INSERT INTO people (uid, gid, name, admin, git_name, git_email)"
            database.execute(f"{insert} VALUES (?, 1, ?, 0, '', '')", (uid, name))
        self.store.add(self.schedule, SubmitJobs(JobSpec(text="a prompt")))
        self.store.plan(self.schedule, self.now)
        self.store.set_trigger(self.schedule, Trigger(SECRET, False, Authority(name)))

    async def jump_to(self, moment):
        """Returns the next time."""
        self.now = at(moment) if isinstance(moment, str) else moment
        for _ in range(3):  # as the loop does each time that a person's task ends
            due = self.scheduler.start_due()
            await trio.testing.wait_all_tasks_blocked()
        return due

    async def run_until(self, moment):
        due = self.now
        while due <= at(moment):
            due = await self.jump_to(due)
        self.now = at(moment)

    async def deliver(self, headers, payload=b"{}"):
        try:
            return (await self.triggers.deliver(self.schedule.id, headers, payload)).batch and "ran"
        except AgentdError as error:
            return error.code

    def submitted(self):
        return [shown(moment) for moment in self.batches.values()]

    def outcomes(self):
        runs = reversed(self.store.runs(self.schedule))
        return [run.fault.code if run.fault else run.outcome for run in runs]

    async def submit(self, schedule, authority, key, payload=None):
        await (self.before_submit(schedule) if self.before_submit else trio.lowlevel.checkpoint())
        self.batches.setdefault(key, self.now)
        return key

    submit_payload = submit

    def batch_with(self, schedule, key):
        return key if key in self.batches else None

    def state_of(self, batch):
        return batch and self.state


@pytest.fixture
async def host(tmp_path, nursery):
    with closing(open_database(tmp_path / "db")) as database:
        yield Host(database, nursery)


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("30 2 * * *", ["28 03:00 CEST", "29 02:30 CEST"]),
        ("0,30 2,3 28 * *", ["28 03:00 CEST", "28 03:30 CEST"]),
        ("30 * * * *", ["28 01:30 CET", "28 03:30 CEST"]),
    ],
)
async def test_when_clocks_go_forward_a_fixed_time_in_the_gap_runs_at_its_end(host, cron, expected):
    host.add(cron, "2027-03-28 01:00")
    await host.run_until("2027-03-29 03:00")
    assert host.submitted()[:2] == expected


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("30 2 * * *", ["25 02:30 CEST", "26 02:30 CET"]),
        ("30 * * * *", ["25 02:30 CEST", "25 02:30 CET"]),
    ],
)
async def test_when_clocks_go_back_a_fixed_time_runs_once(host, cron, expected):
    host.add(cron, "2026-10-25 01:45")
    await host.run_until("2026-10-26 03:00")
    assert host.submitted()[:2] == expected


async def test_a_catch_up_in_the_repeated_hour_is_not_followed_by_a_second_run(host):
    host.add("30 2 * * *", "2026-10-25 01:45")
    await host.jump_to("2026-10-25 02:10+01:00")
    await host.run_until("2026-10-26 03:00")
    assert host.submitted() == ["25 02:10 CET", "26 02:30 CET"]


async def test_after_downtime_it_runs_once_for_all_that_it_missed(host):
    host.add("@hourly", "2026-06-01 00:30")
    assert shown(await host.jump_to("2026-06-04 09:20")) == "04 10:00 CEST"
    assert host.submitted() == ["04 09:20 CEST"]


@pytest.mark.parametrize(("back", "then"), [("09:20", []), ("09:04", ["submitted"])])
async def test_without_catch_up_only_a_time_of_the_last_minutes_still_runs(host, back, then):
    host.add("@hourly", "2026-06-01 00:30", catch_up=False)
    assert shown(await host.jump_to(f"2026-06-04 {back}")) == "04 10:00 CEST"
    assert host.outcomes() == ["missed", *then]


@pytest.mark.parametrize(
    ("overlap", "times", "skipped"),
    [
        (Overlap.SKIP, ["01:00", "04:00"], 2),
        (Overlap.WAIT, ["01:00", "03:40", "04:00"], 0),
        (Overlap.ALLOW, ["01:00", "02:00", "03:00", "04:00"], 0),
    ],
)
async def test_while_the_last_run_is_still_going(host, overlap, times, skipped):
    host.add("@hourly", "2026-06-01 00:30", overlap=overlap, catch_up=False)
    host.state = JobState.RUNNING
    await host.run_until("2026-06-01 03:40")
    host.state = JobState.FAILED
    await host.run_until("2026-06-01 04:30")
    assert [text.split()[1] for text in host.submitted()] == times
    assert host.outcomes().count("still_running") == skipped


async def test_the_end_of_a_run_wakes_the_one_that_waits(host):
    host.add("@hourly", "2026-06-01 00:30", overlap=Overlap.WAIT)
    host.state = JobState.RUNNING
    await host.run_until("2026-06-01 02:10")
    await host.scheduler.recovered([])
    await trio.testing.wait_all_tasks_blocked()
    host.state = JobState.SUCCEEDED
    host.scheduler.notice(Event("job.batch_ended", 0, None, None, None, {}))
    await trio.testing.wait_all_tasks_blocked()
    assert host.submitted() == ["01 01:00 CEST", "01 02:10 CEST"]


async def test_a_long_run_is_not_forgotten_with_the_history_and_is_told_once(host):
    host.add("* * * * *", "2026-06-01 00:00")
    host.state = JobState.RUNNING
    await host.run_until("2026-06-01 01:50")
    assert (len(host.batches), host.outcomes()) == (1, ["still_running"] * MAX_RUNS)
    assert [event.get("again") for event in host.events].count(False) == 1


async def test_a_run_that_a_crash_left_unrecorded_is_not_submitted_again(host):
    host.add("@hourly", "2026-06-01 00:30", catch_up=False)
    await host.jump_to("2026-06-01 01:00")
    with host.store.database as database:
        database.execute("DELETE FROM schedule_runs")
        host.store.plan(host.schedule, at("2026-06-01 00:30"))
    host.restart()
    await host.jump_to("2026-06-01 01:30")
    assert (host.submitted(), host.outcomes()) == (["01 01:00 CEST"], ["submitted"])


async def test_a_clock_that_is_set_back_repeats_nothing_and_a_wrong_one_stalls_nothing(host):
    host.add("@hourly", "2026-06-01 00:30")
    await host.jump_to("2026-06-01 01:00")
    assert shown(await host.jump_to("2026-06-01 00:50")) == "01 02:00 CEST"
    await host.jump_to("2036-06-09 12:00")
    assert await host.jump_to("2026-06-01 02:10") == at("2026-06-01 03:00")


async def test_one_persons_submission_may_hang_or_fail_without_holding_up_others(host):
    async def trouble(schedule):
        if schedule.uid == 1:
            await trio.sleep_forever()
        if schedule.uid == 3:
            raise KeyError

    for uid in (1, 2, 3):
        host.add("@hourly", "2026-06-01 00:30", uid=uid)
    host.before_submit = trouble
    await host.run_until("2026-06-01 02:30")
    assert (len(host.batches), host.outcomes()) == (2, ["internal_error"] * 2)


@pytest.mark.parametrize("change", ["pause", "remove"])
async def test_a_change_during_a_submission_holds(host, change):
    async def meanwhile(schedule):
        host.store.pause(schedule, "") if change == "pause" else host.store.remove(schedule)

    host.add("@hourly", "2026-06-01 00:30")
    host.before_submit = meanwhile
    await host.run_until("2026-06-01 05:00")
    assert len(host.batches) == 1


@pytest.mark.parametrize(
    "cron",
    [
        *("", "@reboot", "* * * * * *", "60 * * * *", "0 0 * * ²L", "1," * 100 + "1 * * * *"),
        *("0 0 30 2 *", "0 0 */31 2 mon#5"),
    ],
)
def test_a_bad_expression_is_refused(cron):
    assert code_of(Timetable(cron, "UTC").check, 0) == "bad_cron"


@pytest.mark.parametrize("zone", ["", "Europe", "Berlin", "../../etc/passwd", "/etc/localtime"])
def test_a_bad_time_zone_is_refused(zone):
    assert code_of(Timetable("@daily", zone).check, 0) == "bad_timezone"


def test_a_proposal_is_told_without_the_agents_words_and_ones_own_pause_not_at_all():
    config = SimpleNamespace(settings=SimpleNamespace(console_url=None))
    kinds = Kinds(config, SimpleNamespace(find=lambda _: SimpleNamespace(uid=1)), None)

    def told(type, **data):
        data |= {"schedule": "3f0eb3b26623", "name": "click-here", "code": "a_code"}
        return kinds.of(Event(f"schedule.{type}", 0, "bob", None, None, data))

    assert told("proposed").people == (1,) and "click-here" not in str(told("proposed"))
    assert told("paused", by="bob") is None
    assert told("paused", by=None).type == told("trigger_lapsed").type == "schedule.blocked"


def test_the_published_examples_of_both_signatures_pass():
    headers = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }
    secret, payload = "whsec_" + "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}'
    assert signatures.verify(secret, headers, payload, 1614265330).expires_at
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"x-hub-signature-256": f"sha256={digest}"}
    assert signatures.verify("It's a Secret to Everybody", headers, b"Hello, World!", 0).digest


async def test_only_what_was_signed_is_taken(host):
    host.add(None, "2026-06-01 00:30")
    good = standard(SECRET, b"{}", "one", host.now)
    changes = [{name: text} for name in good for text in ("", "é", "9" * 5000, good[name] + "0")]
    as_hex = base64.b64decode(good["webhook-signature"][3:]).hex()
    for headers, payload in (
        *((good | change, b"{}") for change in changes),
        (good, b"{} "),
        ({}, b"{}"),
        (github("another", b"{}"), b"{}"),
        ({"x-hub-signature-256": f"sha256={as_hex}"}, f"one.{host.now:.0f}.{{}}".encode()),
        (standard(SECRET, b"{}", "with.dot", host.now), b"{}"),
    ):
        assert await host.deliver(headers, payload) == "bad_signature"
    for skew in (-301, 301):
        assert await host.deliver(standard(SECRET, b"{}", at=host.now + skew)) == "stale_signature"
    assert not host.outcomes() and await host.deliver(good) == "ran"


async def test_a_delivery_is_taken_once_however_it_comes_again(host):
    host.add(None, "2026-06-01 00:30")
    first, undated, results = standard(SECRET, b"{}", "one", host.now), github(SECRET, b"{}"), []

    async def send(headers):
        results.append(await host.deliver(headers))

    async with trio.open_nursery() as together:
        for headers in (first, first, undated, undated):
            together.start_soon(send, headers)
    assert sorted(results) == ["ran", "ran", "replayed", "replayed"]
    host.now += 3600
    assert await host.deliver(standard(SECRET, b"{}", "one", host.now)) == "replayed"
    host.now += 400 * 86400
    assert await host.deliver(standard(SECRET, b"{}", "two", host.now)) == "ran"
    assert [await host.deliver(each) for each in (first, undated)] == [
        "stale_signature",
        "replayed",
    ]
    assert len(host.batches) == 3


async def test_githubs_ping_runs_nothing_even_without_its_label(host):
    host.add(None, "2026-06-01 00:30")
    assert await host.deliver(github(SECRET, b"{}") | {"x-github-event": "ping"}) is None
    assert await host.deliver(github(SECRET, b"{}")) == "replayed"
    assert not host.batches


async def test_a_refused_delivery_is_recorded_and_may_be_sent_again(host):
    async def refuse(schedule):
        raise Forbidden("not_editor", "", "")

    host.add(None, "2026-06-01 00:30")
    host.before_submit = refuse
    assert await host.deliver(github(SECRET, b"{}")) == "not_editor"
    host.before_submit = None
    for payload in (b"{}", b"\xff", b"x" * (64 * 1024 + 1)):
        await host.deliver(github(SECRET, payload), payload)
    assert host.outcomes() == ["not_editor", "submitted", "bad_payload", "payload_too_large"]


async def test_deliveries_are_limited_in_rate_and_in_what_is_remembered(host, monkeypatch):
    host.add(None, "2026-06-01 00:30")
    results = [await host.deliver(standard(SECRET, b"{}", at=host.now)) for _ in range(63)]
    assert results == ["ran"] * 60 + ["too_many_deliveries"] * 3
    assert host.outcomes()[60:] == ["too_many_deliveries"]
    host.now += 60
    monkeypatch.setattr(triggers, "MAX_UNDATED", 1)
    results = [await host.deliver(github(SECRET, text), text) for text in (b"1", b"2")]
    assert results == ["ran", "secret_used_up"]
