"""What a host believes of the bytes in the queue, and how files pass in parts."""

import os
import time
from types import SimpleNamespace

import pytest
import trio
from pydantic import ValidationError

from agentd.errors import AgentdError
from agentd.features.cluster import keys, transfer
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.keys import PrivateKey
from agentd.features.cluster.messages import MAX_PART, Presence, Probe, Report
from agentd.features.cluster.messenger import Messenger, as_text, from_text
from agentd.features.jobs.artifacts import Artifacts
from agentd.protocol.cluster import Delivery
from agentd.protocol.jobs import Artifact, AttemptResult, JobState
from agentd.settings.schema import ClusterSettings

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
