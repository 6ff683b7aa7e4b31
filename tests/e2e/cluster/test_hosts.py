"""Two hosts on a real Temporal server: where jobs run, with which rights, and when one fails."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from agentd.protocol.budgets import Period, Unit
from agentd.protocol.jobs import JobSpec
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import StartSession
from tests.rig import gated
from tests.rig.cluster import cluster
from tests.rig.daemon import LOGINS, as_user, eventually
from tests.rig.jobs import HELD, Desk, began, code_of, command, go, turn
from tests.rig.provider import INPUT_TOKENS, OUTPUT_TOKENS
from tests.rig.repositories import commit_all

PER_CALL = INPUT_TOKENS + OUTPUT_TOKENS


@pytest.fixture(scope="module")
def hosts(shared_provider):
    settings = f"[jobs]\nparallel = 2\n{gated.providers_at(shared_provider.url)}"
    with cluster("home", "away", settings=settings, timeout=4) as running:
        yield running


@pytest.fixture
def temporal(hosts):
    return hosts[0]


@pytest.fixture
def home(hosts):
    """Jobs are submitted here. It is drained, so that they run away."""
    host = hosts[1]
    host.client().cluster.set_draining(True)
    yield host
    jobs = host.client().jobs
    if left := [job.id for job in jobs.all(states=["queued", "running"], limit=1000)]:
        jobs.cancel(left)
        jobs.wait(left)
    for each in hosts[1:]:
        eventually(lambda each=each: not each.client().cluster.this_host().running)
        each.client().cluster.set_draining(False)


@pytest.fixture
def away(hosts):
    return hosts[2]


@pytest.fixture
def alice(home):
    return Desk(home)


@pytest.fixture
def here(home):
    return home.add_project(editors=["bob"], readers=["carol"])


@pytest.fixture
def there(away, here):
    """The same project on the other host, where all three are editors."""
    return away.adopt(here, editors=["bob", "carol"])


@contextmanager
def without_worker(host):
    host.kill_worker()
    try:
        yield
    finally:
        host.start_worker()


def sessions_of(host, job):
    return [
        each for each in host.client().sessions.all(ended_too=True) if each.name == f"job-{job}"
    ]


def test_a_job_runs_where_its_project_is_and_any_amount_passes_both_ways(home, away, alice):
    project = away.add_project()
    given = os.urandom(450_000).hex()
    script = "cat; head -c 2500000 /dev/zero | tr '\\0' x; echo oh >&2"

    job = alice.run(command(script, input=given), project)

    assert (job.state, job.host, job.project) == ("succeeded", "away", project.name)
    expected = (given + "x" * 2_500_000).encode()
    got = alice.jobs.artifact(job.id, "output")
    assert hashlib.sha256(got).digest() == hashlib.sha256(expected).digest()
    assert alice.text(job.id, "errors") == "oh\n"
    assert [each.id for each in alice.jobs.all(project=project.name)] == [job.id]
    eventually(lambda: not (away.state / "jobs" / job.id).exists())
    assert code_of(Desk(home, "bob").submit, command("true"), project) == "no_such_project"


def test_a_dead_workers_job_runs_elsewhere_and_one_result_is_kept(home, away, alice, here, there):
    [job] = alice.submit(command(f"{HELD}; echo $AGENTD_JOB_ATTEMPT"), here)
    began(there, job)
    home.ctl("cluster", "resume")

    with without_worker(away):
        began(here, job)
        go(here)
        [ended] = alice.jobs.wait([job])

    eventually(lambda: not away.client().cluster.this_host().running)  # it was told to stop
    first, second = alice.jobs.get(job).results
    assert (first.host, first.fault.code, second.host) == ("away", "host_lost", "home")
    assert (ended.state, alice.text(job)) == ("succeeded", "2\n")
    assert alice.jobs.find([job]) == [ended]


def test_a_worker_and_a_daemon_that_come_back_find_the_session(home, away, alice, here, there):
    [job] = alice.submit(command(f"{HELD}; echo once"), here)
    began(there, job)

    with without_worker(away):
        away.restart()
    away.await_cluster()
    go(there)

    [ended] = alice.jobs.wait([job])
    assert (ended.state, ended.attempts, alice.text(job)) == ("succeeded", 1, "once\n")
    assert len(sessions_of(away, job)) == 1


def test_a_full_host_leaves_jobs_to_another_and_a_drained_one_finishes_its_own(
    home, away, alice, here, there
):
    elsewhere = away.add_project()
    filling = alice.submit(command(HELD), elsewhere, elsewhere)
    began(elsewhere, filling[0]), began(elsewhere, filling[1])
    home.ctl("cluster", "resume")

    quick = alice.jobs.wait(alice.submit(command("true"), *[here] * 3))

    assert [(job.host, job.attempts) for job in quick] == [("home", 1)] * 3
    assert "away is draining; jobs on it: 2" in away.ctl("cluster", "drain").stdout
    [later] = alice.submit(command("true"), elsewhere)
    go(elsewhere)
    assert "away is drained" in away.ctl("cluster", "drain", "--wait").stdout
    assert alice.states([*filling, later]) == ["succeeded", "succeeded", "queued"]
    away.ctl("cluster", "resume")
    assert alice.jobs.wait([later])[0].state == "succeeded"


@pytest.mark.slow
def test_a_job_in_a_repository_brings_its_patch_home(home, away, alice):
    here = home.add_project(files={"a": "one\n"})
    there = away.adopt(here, path=away.folder(files={"a": "one\n"}))
    for project in (here, there):
        commit_all(project.path)

    job = alice.run(command("echo two > a"), here)
    alice.jobs.apply(job.id)

    assert (job.host, (there.path / "a").read_text()) == ("away", "one\n")
    assert (here.path / "a").read_text() == "two\n"


def test_another_hosts_job_has_no_host_account_and_no_more_rights_than_at_home(
    home, away, alice, here, there
):
    folder = away.folder(files={"own": "hers"})
    [needs_home] = alice.submit(command("true", options={"read": (str(folder),)}), here)
    (there.path / "deep").mkdir()
    inside = alice.run(command("pwd", options={"cwd": f"{here.path}/deep"}), here)
    reader = Desk(home, "carol").run(command("echo tried; touch made"), here)

    assert alice.text(inside.id) == f"{there.path}/deep\n"
    [record] = away.json(
        "audit", "--action", "session.started", "--session", sessions_of(away, inside.id)[0].id
    )
    assert record["actor"] == "root@home"
    assert (reader.exit_code, Desk(home, "carol").text(reader.id)) == (1, "tried\n")
    assert alice.states([needs_home]) == ["queued"]
    home.ctl("cluster", "resume")
    assert alice.jobs.wait([needs_home])[0].host == "home"


def test_a_project_that_both_hosts_have_takes_a_role_on_both(home, away):
    project = away.adopt(home.add_project(), editors=["bob"])
    assert code_of(Desk(home, "bob").submit, command("true"), project) == "no_such_project"


def test_a_host_runs_jobs_only_for_the_people_that_it_lists(home, away, alice):
    project = away.add_project(editors=["bob"])
    away.ctl("cluster", "drain")
    [his] = Desk(home, "bob").submit(command("touch his"), project)

    with away.with_settings(home.entry(), home.entry('["alice"]')):
        away.ctl("cluster", "resume")
        [refused] = home.client().jobs.wait([his])
        assert alice.run(command("true"), project).state == "succeeded"

    assert (refused.state, refused.fault.code) == ("failed", "host_not_trusted")
    assert not (project.path / "his").exists()


def test_what_a_job_spends_elsewhere_counts_once_where_it_was_submitted(
    home, away, alice, here, there
):
    gated.set_key(away, there), gated.set_key(home, here)
    budgets = home.client().budgets
    budgets.set(Scope.PROJECT, here.name, Period.MONTHLY, Unit.TOKENS, 3 * PER_CALL)
    call = gated.CALL.replace('{"messages"', '{"model": "claude-sonnet-4-5", "messages"')

    first = alice.run(command(call), here)
    away.ctl("cluster", "drain"), home.ctl("cluster", "resume")
    own = alice.run(command(call), here)
    home.ctl("cluster", "drain"), away.ctl("cluster", "resume")
    spender = alice.run(command(f"{call}; {HELD}"), here)  # never let go
    refused = alice.run(turn(home, here, "Hello."), here)

    assert (first.host, own.host, first.tokens) == ("away", "home", PER_CALL)
    assert first.cost == own.cost == spender.cost > 0
    assert (spender.fault.code, refused.fault.code) == ("over_budget", "over_budget")
    used = gated.usage_of(home, here)
    assert (used.calls, used.cost) == (3, pytest.approx(3 * first.cost))


def test_the_queue_holds_no_prompt_and_a_forged_ticket_starts_nothing(
    temporal, home, away, alice, here, there
):
    job = alice.run(command("echo codeword"), here)
    stored = temporal.payloads()
    [ticket] = [each for each in stored if job.id.encode() in each]
    assert len(stored) > 4 and not any(b"codeword" in each for each in stored)

    temporal.queue(f"agentd/project/{here.name}", ticket.replace(b'"alice"', b'"carol"'))
    copy = temporal.queue(f"agentd/project/{here.name}", ticket)

    eventually(lambda: "changed on the way" in away.worker_log.read_text())
    temporal.wait(copy)
    assert len(sessions_of(away, job.id)) == 1


def test_the_worker_is_not_root_and_only_it_may_carry_messages(home):
    uid = home.client().cluster.worker_setup().uid
    with open(f"/proc/{home.worker.pid}/status") as status:
        assert {f"Uid:\t{uid}\t{uid}\t{uid}\t{uid}", "Seccomp:\t2"} <= set(
            status.read().splitlines()
        )

    def answer_to(uid, path):
        argv = [
            "curl",
            "-s",
            "--unix-socket",
            home.socket,
            "-d",
            '{"content": ""}',
            f"agentd{path}",
        ]
        return json.loads(subprocess.run(as_user(uid, argv), capture_output=True).stdout)["code"]

    assert answer_to(uid, "/v1/cluster/worker/incoming") == "unknown_key"
    assert answer_to(uid, "/v1/jobs") == "no_slot"
    assert answer_to(LOGINS["alice"], "/v1/cluster/worker/incoming") == "not_the_worker"


def test_doctor_names_a_host_that_does_not_list_this_one(home, away):
    assert home.entry().startswith(home.ctl("cluster", "key").stdout.partition("people")[0])

    with away.with_settings(home.entry(), ""):
        report = json.loads(home.ctl("doctor", "--json", check=False).stdout)

    found = {each["check"]: each for each in report["findings"]}
    assert (found["cluster.worker"]["verdict"], report["healthy"]) == ("ok", False)
    assert "away does not list the sender's key" in found["cluster.hosts.away"]["detail"]
    assert "drained" in found["cluster.hosts.home"]["detail"]


@pytest.mark.slow
def test_a_result_waits_for_its_host_of_origin(home, away, alice, here, there):
    [job] = alice.submit(command(f"{HELD}; echo kept"), here)
    began(there, job)

    home.kill()
    go(there)
    eventually(lambda: "a result waits" in away.log.read_text())
    home.start()

    [ended] = alice.jobs.wait([job])
    assert (ended.state, ended.attempts, alice.text(job)) == ("succeeded", 1, "kept\n")


@pytest.mark.slow
def test_a_result_is_delivered_though_a_crash_has_taken_its_files(home, away, alice, here, there):
    [job] = alice.submit(command(f"{HELD}; echo gone"), here)
    began(there, job)

    home.kill()
    go(there)
    eventually(
        lambda: re.search(f"a result waits.*{job}|{job}.*a result waits", away.log.read_text())
    )
    away.kill()
    shutil.rmtree(away.state / "jobs" / job)
    home.start(), away.start()

    eventually(lambda: alice.states([job]) == ["succeeded"])


@pytest.mark.slow
def test_a_host_leaves_and_joins_the_cluster_with_jobs_queued_and_running(home, alice, here):
    home.ctl("cluster", "resume")
    joined = home.config.read_text()
    ids = alice.submit(command(f"{HELD}; echo $AGENTD_JOB >> ran"), *[here] * 3, parallel=1)
    began(here, ids[0])

    try:
        home.config.write_text(re.sub(r"(?m)^server = .*\n", "", joined))
        home.restart()
        go(here, ids[0]), began(here, ids[1])
    finally:
        home.config.write_text(joined)
        home.restart()
    go(here)

    assert {(job.state, job.attempts) for job in alice.jobs.wait(ids)} == {("succeeded", 1)}
    assert (here.path / "ran").read_text().split() == ids


@pytest.mark.slow
def test_a_job_on_a_silent_host_is_cancelled_and_stops_when_that_is_back(
    home, away, alice, here, there
):
    [job] = alice.submit(command(HELD, retries=1), here)
    began(there, job)

    with without_worker(away):
        alice.jobs.cancel([job])
        assert alice.jobs.wait([job])[0].state == "cancelled"
        assert "away did not answer" in home.ctl("cluster", "status").stderr

    eventually(lambda: not away.client().sessions.all())


@pytest.mark.slow
def test_a_server_that_loses_its_queue_loses_no_job(temporal, away, alice, here, there):
    ids = alice.submit(command(f"{HELD}; echo $AGENTD_JOB >> ran"), *[here] * 4)
    eventually(lambda: len(list(there.path.glob("*.began"))) == 2)

    temporal.kill()
    temporal.start()
    go(there)

    assert {(job.state, job.attempts) for job in alice.jobs.wait(ids)} == {("succeeded", 1)}
    assert sorted((there.path / "ran").read_text().split()) == sorted(ids)


@pytest.mark.slow
def test_people_take_turns_across_projects(home, away, alice):
    hers, his = [away.add_project() for _ in range(3)], away.add_project(editors=["bob"])
    ids = alice.submit(command("sleep 0.2"), *hers * 100)
    eventually(lambda: "succeeded" in alice.states(ids[:9]))

    assert Desk(home, "bob").run(command("true"), his).state == "succeeded"

    assert alice.states(ids).count("queued") > 200


@pytest.mark.slow
def test_the_job_of_a_removed_project_fails(home, alice, here):
    [job] = alice.submit(JobSpec(StartSession(argv=("true",))), here)
    home.client().projects.remove(here.name)
    assert alice.jobs.wait([job])[0].fault.code == "no_such_project"
