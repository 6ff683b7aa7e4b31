"""What a host believes of the bytes in the queue, and how files pass in parts."""

import json
import os
import time
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import trio
from pydantic import ValidationError

from agentd.agents.accounts import Members
from agentd.errors import AgentdError
from agentd.features.cluster import keys, transfer
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.intake import Intake
from agentd.features.cluster.keys import PrivateKey
from agentd.features.cluster.messages import MAX_PART, Presence, Probe, Report, Ticket, Usage
from agentd.features.cluster.messenger import Messenger, as_text, dump, from_text
from agentd.features.cluster.spending import Spending
from agentd.features.jobs.artifacts import Artifacts
from agentd.features.jobs.orders import Order
from agentd.features.jobs.store import Target
from agentd.gateway.messages import Spent
from agentd.protocol import wire
from agentd.protocol.cluster import Delivery
from agentd.protocol.jobs import Artifact, AttemptResult, JobSpec, JobState
from agentd.protocol.sessions import StartSession
from agentd.settings.cluster import ClusterSettings

JOB = "0123456789ab"
ONE, OTHER, THIRD = (PrivateKey(os.urandom(64)) for _ in range(3))


def code_of(call, *arguments):
    with pytest.raises(AgentdError) as refused:
        call(*arguments)
    return refused.value.code


def hosts_of(name, key, **listed):
    entries = {"one": {"key": ONE.public.text}, "other": {"key": OTHER.public.text} | listed}
    settings = SimpleNamespace(cluster=ClusterSettings(host=name, hosts=entries))
    people = SimpleNamespace(find=lambda name: SimpleNamespace(uid=name) if name != "eve" else None)
    groups = SimpleNamespace(names_for=lambda uid: ("ops",) if uid == "bob" else ())
    hosts = Hosts(SimpleNamespace(settings=settings), people, groups)
    vars(hosts)["own_key"] = key
    return hosts


def test_an_envelope_opens_only_whole_for_its_recipient_and_in_its_context():
    sealed = ONE.seal(b"codeword", OTHER.public, b"call")

    assert b"codeword" not in sealed and OTHER.unseal(sealed, ONE.public, b"call") == b"codeword"
    wrong = [(THIRD, sealed, ONE, b"call"), (OTHER, sealed, THIRD, b"call")]
    wrong += [(OTHER, sealed, ONE, b"answer"), (ONE, sealed, OTHER, b"call")]
    for at in range(32, len(sealed)):
        flipped = sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]
        wrong += [(OTHER, flipped, ONE, b"call"), (OTHER, sealed[:at], ONE, b"call")]
    codes = {code_of(key.unseal, it, sender.public, context) for key, it, sender, context in wrong}
    assert codes == {"bad_signature"}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_message_lasts_as_long_as_clocks_may_differ(monkeypatch, sign):
    now, sealed = time.time(), ONE.seal(b"x", OTHER.public, b"")
    monkeypatch.setattr(keys, "time", SimpleNamespace(time=lambda: now + sign * 290))
    assert OTHER.unseal(sealed, ONE.public, b"") == b"x"
    monkeypatch.setattr(keys, "time", SimpleNamespace(time=lambda: now + sign * 310))
    assert code_of(OTHER.unseal, sealed, ONE.public, b"") == "expired"


async def test_a_message_is_taken_once_and_its_answer_fits_no_other():
    caller, callee = Messenger(hosts_of("one", ONE)), Messenger(hosts_of("other", OTHER))
    heard, outcomes = [], []

    async def probe(host, message):
        heard.append((host, message.job))
        return Presence(has_job=True)

    async def call():
        try:
            outcomes.append((await caller.call("other", Probe(job=JOB))).has_job)
        except AgentdError as error:
            outcomes.append(error.code)

    callee.handle(Probe, probe)
    answer = None
    for _ in range(2):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(call)
            [message] = await caller.outgoing()
            if answer is None:
                first, answer = message.content, await callee.receive(message.content)
            caller.delivered(Delivery(message.id, answer))

    strangers = as_text(THIRD.public.signing + from_text(first)[32:])
    for content in (first, strangers, "", "é"):
        with pytest.raises(AgentdError) as refused:
            await callee.receive(content)
        outcomes.append(refused.value.code)
    assert heard == [("one", JOB)]
    assert outcomes == [True, "bad_signature", "replayed", *["unknown_key"] * 2, "bad_message"]


@pytest.mark.parametrize(
    ("listed", "submits", "runs"),
    [
        ({}, "", ""),
        ({"people": ["*"]}, "alice bob", "alice bob"),
        ({"people": ["@ops"]}, "bob", "bob"),
        ({"people": ["alice", "eve"], "runs_for": []}, "alice", ""),
        ({"runs_for": ["*"]}, "", "alice bob"),
    ],
)
def test_a_host_acts_only_for_those_listed_who_exist_here(listed, submits, runs):
    hosts, names = hosts_of("one", ONE, **listed), ("alice", "bob", "eve")
    assert [name for name in names if hosts.may_submit("other", name)] == submits.split()
    assert [name for name in names if hosts.may_run("other", name)] == runs.split()
    assert not hosts.may_submit("third", "alice") and not hosts.may_run("third", "alice")


def test_files_arrive_whole_though_parts_repeat_and_a_strange_name_is_no_path(tmp_path):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    source, target = Artifacts(tmp_path / "a"), Artifacts(tmp_path / "b")
    sizes = {Artifact.CHECK: MAX_PART, Artifact.ERRORS: 3, Artifact.PATCH: 2 * MAX_PART + 1}
    files = {name: os.urandom(size) for name, size in sizes.items()}
    for name, content in files.items():
        source.write(JOB, 1, name, content)
    result = AttemptResult(1, JobState.SUCCEEDED, "other", 0, 0, artifacts=sizes | {"../x": 5})

    offset = 0
    while offset is not None:
        part = transfer.read(source, JOB, result, offset)
        report = Report(job=JOB, attempt=1, offset=offset, part=part)
        offset = transfer.write(target, JOB, result, report)
        assert transfer.write(target, JOB, result, report) == offset

    assert {path.name: path.read_bytes() for path in tmp_path.glob("b/jobs/*/*/*")} == files
    assert not list(tmp_path.rglob("x"))


def test_only_the_files_of_the_last_result_stay(tmp_path):
    target = Artifacts(tmp_path)

    def send(part, offset=0, **sizes):
        result = AttemptResult(1, JobState.SUCCEEDED, "other", 0, 0, artifacts=sizes)
        report = Report(job=JOB, attempt=1, offset=offset, part=part)
        return transfer.write(target, JOB, result, report)

    assert send(b"old-old-", errors=4, output=4, patch=1) == 8
    assert send(b"x", offset=9, errors=4, output=4, patch=2) == 8
    assert send(b"new", output=3) is None
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*/*/1/*")} == {"output": b"new"}


@pytest.mark.parametrize("lie", [{"cost": 1e308}, {"cost": -1}, {"tokens": 10**30}])
def test_a_result_with_an_impossible_figure_is_refused(lie):
    with pytest.raises(ValidationError, match="no attempt ends so"):
        Report(job=JOB, attempt=1, result=AttemptResult(1, JobState.FAILED, "other", 0, 0, **lie))


@pytest.mark.parametrize(
    ("runs_for", "account", "day", "charged"),
    [
        ("alice", "hers", "2020-01-01", [7]),
        ("alice", "others", "2020-01-01", [None]),
        ("alice", "hers", "9999-01-01", []),
        ("bob", "hers", "2020-01-01", []),
    ],
)
def test_a_host_charges_only_what_the_person_could_have_spent(runs_for, account, day, charged):
    budgets = Mock()
    budgets.balances.payers.accounts.named = lambda name: SimpleNamespace(
        id=7, members=Members(frozenset(), frozenset(), everyone=name == "hers")
    )
    usage = Usage(run="r", account=account, spent=Spent(session="s", provider="p", day=day))
    job = Mock(person="alice", target=Target(1, "shop"))

    spending = Spending(hosts_of("one", ONE, runs_for=[runs_for]), Mock(), budgets)
    spending.enter("other", job, Report(job=JOB, attempt=1, usage=(usage,)))

    entered = budgets.balances.usage.enter_calls.call_args_list
    assert [call.args[0].account_id for call in entered] == charged


def test_an_order_is_held_to_its_grant_and_to_what_a_request_could_say():
    def admit(job=JOB, attempt=1, **options):
        spec = JobSpec(StartSession(argv=("true",), **options), input="\0")
        order = Order(job, attempt, 0, "root", None, None, None, "https://example.org/a/b", spec)
        ticket = Ticket(job=job, person="alice")
        return intake.admit("other", ticket, 1, json.dumps(wire.encode(order)).encode())

    attempts, thirds = Mock(), "f" * 12
    attempts.journal.attempts = {1: Mock(order=Mock(job=thirds, origin="third"))}
    intake = Intake(Mock(own_name="one"), Mock(), attempts, Mock(get=lambda job: None))

    assert admit(hide=(r"a\u0000",)).token == "host:other"
    for lie in ({"attempt": -1}, {"job": thirds}, {"hide": ("a\\\0",)}, {"read": ("/etc",)}):
        assert code_of(partial(admit, **lie)) == "bad_order"


async def test_a_failure_in_carrying_a_message_out_quotes_nothing_to_the_queue():
    async def probe(host, message):
        raise ValueError("codeword")

    callee = Messenger(hosts_of("other", OTHER))
    callee.handle(Probe, probe)
    with pytest.raises(AgentdError) as refused:
        await callee.receive(
            as_text(ONE.seal(b"Probe\n" + dump(Probe(job=JOB)), OTHER.public, b"call"))
        )
    assert refused.value.cause == "other has failed with ValueError"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"server": "example.org"}, "pattern"),
        ({"tls_cert": "/cert"}, "both tls_cert and tls_key"),
        ({"tls": False, "tls_ca": "/ca"}, "tls is off"),
        ({"server": "example.org:7233", "tls": False, "api_key_file": "/key"}, "needs tls"),
        ({"hosts": {"a": {"key": ONE.public.text[:-4]}}}, "pattern"),
        ({"hosts": dict.fromkeys("ab", {"key": ONE.public.text})}, "the same key"),  # noqa: RUF024
    ],
)
def test_settings_that_cannot_be_meant_are_refused(given, cause):
    with pytest.raises(ValidationError, match=cause):
        ClusterSettings(**given)
