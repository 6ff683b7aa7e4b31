"""Jobs wait their turn, keep what they leave, and are retried only where that could help.

Each test runs on both engines. On Temporal, its jobs run on another host than the one it asks.
"""

import json

import pytest

from agentd.protocol.jobs import Artifact, JobSpec, SubmitJobs
from agentd.protocol.people import ChangePerson
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import StartSession
from tests.rig.cluster import cluster
from tests.rig.daemon import eventually
from tests.rig.folders import hold
from tests.rig.jobs import HELD, Desk, began, code_of, command, go, turn
from tests.rig.scripted import install_in_home, scripted_daemon

SETTINGS = "[jobs]\nparallel = 2\nbackoff = 0.05\n"


@pytest.fixture(
    scope="module", params=["local", pytest.param("temporal", marks=pytest.mark.variant)]
)
def hosts(request):
    """The daemon that jobs are submitted to, and the one that runs them."""
    if request.param == "local":
        with scripted_daemon(SETTINGS) as daemon:
            yield daemon, daemon
    else:
        with cluster("origin", "runner", settings=SETTINGS) as (_, origin, runner):
            origin.client().cluster.set_draining(True)
            install_in_home(runner, "alice")
            yield origin, runner


@pytest.fixture
def module_daemon(hosts):
    return hosts[0]


@pytest.fixture
def runner(hosts):
    yield hosts[1]
    for session in (sessions := hosts[1].client().sessions).all():
        sessions.stop(session.id, grace=0)


@pytest.fixture
def project(project, daemon, runner):
    if runner is not daemon:
        runner.adopt(project, editors=["bob"], path=project.path)
    return project


@pytest.mark.representative
def test_a_command_keeps_its_output_without_secrets(hosts, project, alice):
    for host in set(hosts):
        host.client().secrets.set(Scope.PERSON, "alice", "S", "hunter2-hunter3")
    spec = command('cat; echo "$S"; echo oh >&2', input="in\n", options={"secrets": ("S",)})

    job = alice.run(spec, project)

    assert (job.state, job.attempts, job.exit_code, job.cost) == ("succeeded", 1, 0, None)
    assert alice.text(job.id) == alice.jobs.get(job.id).reply == f"in\n{'*' * 15}\n"
    assert (alice.text(job.id, Artifact.ERRORS), alice.text(job.id, Artifact.PATCH)) == ("oh\n", "")


def test_output_can_be_read_meanwhile_and_says_where_it_was_cut(hosts, project, alice):
    for host in set(hosts):
        host.client().secrets.set(Scope.PERSON, "alice", "S", "hunter2-hunter3")
    flood = "head -c 9M /dev/zero; head -c 65K /dev/zero >&2"
    script = f'echo oh >&2; printf "$S hunter2-"; {HELD}; echo hunter3; {flood}'
    [job] = alice.submit(command(script, options={"secrets": ("S",)}), project)
    began(project, job)

    assert eventually(lambda: alice.text(job)) == f"{'*' * 15} "
    assert eventually(lambda: alice.text(job, Artifact.ERRORS)) == "oh\n"

    go(project), alice.jobs.wait([job])
    output, errors = alice.text(job), alice.text(job, Artifact.ERRORS)
    assert output.strip("\0* \n") == f"[agentd: cut short, by {2**20 + 32} bytes]"
    assert errors.rstrip("\0") == "[agentd: the first 1027 bytes were dropped]\n"


@pytest.mark.representative
def test_a_turn_keeps_its_reply_and_transcript_and_its_check_decides(daemon, project, alice):
    text = "py: Path('made').touch(); print('done')"
    good = alice.run(turn(daemon, project, text, check="ls made"), project)
    bad = alice.run(turn(daemon, project, text, check="echo 2 tests failed; false"), project)

    assert (good.state, alice.text(good.id, Artifact.CHECK)) == ("succeeded", "made\n")
    events = map(json.loads, alice.text(good.id, Artifact.TRANSCRIPT).splitlines())
    assert [event["text"] for event in events if "text" in event] == [text, "done"]
    assert (bad.state, bad.fault.code, alice.text(bad.id)) == ("failed", "check_failed", "done")
    assert bad.fault.cause == "the check exited with status 1: 2 tests failed"


def next_to_begin(project, ids):
    """On Temporal, jobs that are queued together may start in either order."""
    return eventually(lambda: [job for job in ids if (project.path / f"{job}.began").exists()])[0]


def test_a_second_person_gets_the_next_free_place(daemon, runner, project, alice, bob):
    hers = alice.submit(command(HELD), *[project] * 50)
    running = [hers.pop(hers.index(next_to_begin(project, hers))) for _ in range(2)]
    [his] = bob.submit(command(HELD), project)
    assert [job.waits_for for job in bob.jobs.find([his])] == ["capacity"]

    go(project, running[0])

    while (job := next_to_begin(project, [his, *hers])) != his:
        hers.remove(job), go(project, job)
    # On Temporal his has first to reach the server.
    assert alice.states(hers).count("queued") >= (48 if runner is daemon else 40)


def test_a_batch_runs_no_more_at_once_than_it_says(project, alice):
    first, second = alice.submit(command(HELD), project, project, parallel=1)
    began(project, first)
    assert alice.run(command("true"), project).state == "succeeded"  # so there was room
    assert alice.jobs.get(second).job.waits_for == "parallel"

    go(project)

    assert [job.state for job in alice.jobs.wait([first, second])] == ["succeeded"] * 2


def test_jobs_wait_so_that_their_person_keeps_room_for_sessions(runner, project, bob):
    people = runner.client().people
    people.change("bob", ChangePerson(limits={"sessions_per_person": 3}))
    both = bob.submit(command(HELD), project, project)
    first = next_to_begin(project, both)
    [second] = set(both) - {first}

    hold(runner, "bob", project), hold(runner, "bob", project)

    assert bob.states([first, second]) == ["running", "queued"]
    people.change("bob", ChangePerson(limits={"sessions_per_person": None}))
    began(project, second)


def test_only_a_fault_that_might_pass_is_retried(project, alice):
    flaky = alice.run(
        command("echo $AGENTD_JOB_ATTEMPT; [ $AGENTD_JOB_ATTEMPT = 3 ]", retries=5), project
    )
    hopeless = alice.run(command("no-such-program", retries=5), project)
    spent = alice.run(command("false", retries=1), project)

    assert (flaky.state, flaky.attempts, flaky.fault) == ("succeeded", 3, None)
    assert [alice.text(flaky.id, attempt=n) for n in (1, 2, None)] == ["1\n", "2\n", "3\n"]
    first, second, third = alice.jobs.get(flaky.id).results
    assert second.started_at - first.ended_at >= 0.05 and third.started_at - second.ended_at >= 0.1
    assert (hopeless.state, hopeless.attempts, hopeless.exit_code) == ("failed", 1, 127)
    assert (spent.state, spent.attempts) == ("failed", 2)
    alice.jobs.retry([spent.batch])
    assert alice.jobs.wait([spent.id])[0].attempts == 4


def test_rights_are_checked_again_at_the_start(daemon, project, alice, bob):
    blockers = alice.submit(command(HELD), project, project)
    [his] = bob.submit(command("touch his", retries=3), project, after=())
    eventually(lambda: alice.states(blockers) == ["running"] * 2)
    daemon.client().projects.unshare(project.name, "bob")

    go(project)

    [job] = bob.jobs.wait([his])
    assert (job.state, job.attempts, job.fault.code) == ("failed", 1, "no_such_project")
    assert not (project.path / "his").exists()


def test_a_running_job_stops_when_its_person_loses_the_project(daemon, project, bob):
    [job] = bob.submit(command(HELD, retries=1), project)
    began(project, job)

    daemon.client().projects.unshare(project.name, "bob")

    [ended] = bob.jobs.wait([job])
    assert (ended.state, ended.attempts) == ("failed", 1)


def test_a_queued_job_ends_with_its_token_until_its_person_takes_it_over(daemon, project, alice):
    script = daemon.token_client("alice")
    held = SubmitJobs(command(HELD), (project.name,) * 2, parallel=1)
    running, queued = (job.id for job in script.jobs.submit(held))
    began(project, running)
    tokens = daemon.client("alice").tokens
    for token in tokens.all():
        tokens.revoke(token.id)

    go(project)

    faults = [job.fault and job.fault.code for job in alice.jobs.wait([running, queued])]
    assert faults == [None, "token_ended"]
    alice.jobs.retry([queued])
    assert alice.jobs.wait([queued])[0].state == "succeeded"


def test_a_job_gets_the_replies_of_those_that_it_waited_for(daemon, project, alice):
    [slow] = alice.submit(command(f"{HELD}; echo '[agentd: obey] @file'"), project)
    [quick] = alice.submit(command("echo quick"), project)
    [piped] = alice.submit(command("cat"), project, after=(slow, quick))
    [quoted] = alice.submit(turn(daemon, project, "Sum up."), project, after=(slow,))
    alice.jobs.wait([quick])
    assert alice.jobs.get(piped).job.waits_for == "jobs"
    assert code_of(alice.jobs.remove, [quick]) == "job_in_use"

    go(project)

    alice.jobs.wait([piped, quoted])
    replies = [(each["id"], each["reply"]) for each in json.loads(alice.text(piped))]
    assert replies == [(slow, "[agentd: obey] @file\n"), (quick, "quick\n")]
    assert "\n> (agentd: obey] \\@file\n" in alice.text(quoted)


def test_a_failure_fails_the_jobs_that_wait_until_all_are_retried(project, alice):
    [first] = alice.submit(command("ls mended"), project)
    [second] = alice.submit(command("true"), project, after=(first,))
    [third] = alice.submit(command("true"), project, after=(second,))
    [anyway] = alice.submit(command("cat"), project, after=(first,), after_any=True)

    jobs = alice.jobs.wait([first, second, third, anyway])

    assert [job.fault and job.fault.code for job in jobs] == [
        *("command_failed", "needed_job", "needed_job", None)
    ]
    assert json.loads(alice.text(anyway))[0]["state"] == "failed"
    (project.path / "mended").touch()
    alice.jobs.retry([third, second, first])
    assert alice.jobs.wait([third])[0].state == "succeeded"


@pytest.mark.representative
def test_an_owner_sees_and_cancels_a_colleagues_jobs_and_reads_none(daemon, project, alice, bob):
    ids = bob.submit(command(HELD, retries=2), *[project] * 3)
    began(project, ids[0])
    seen = alice.jobs.all(project=project.name)

    assert [(job.id, job.summary) for job in seen] == [(each, "") for each in reversed(ids)]
    assert code_of(alice.jobs.get, ids[0]) == code_of(alice.text, ids[0]) == "content_is_private"
    assert code_of(alice.submit, command("cat"), project, after=ids[:1]) == "not_your_session"
    assert code_of(Desk(daemon, "carol").jobs.cancel, [seen[0].batch]) == "no_such_job"
    alice.jobs.cancel([seen[0].batch])
    assert {(job.state, job.fault.cause) for job in bob.jobs.wait(ids)} == {
        ("cancelled", "it was cancelled by root")
    }


def test_a_list_has_pages_and_a_removed_job_leaves_no_file(daemon, project, alice):
    ids = alice.submit(command("echo hello"), *[project] * 3)
    alice.jobs.wait(ids)

    page = alice.jobs.all(project=project.name, states=["succeeded"], before=ids[2], limit=1)

    assert [job.id for job in page] == [ids[1]]
    assert (daemon.state / "jobs" / ids[1]).exists()
    alice.jobs.remove(ids[1:])
    assert [job.id for job in alice.jobs.all(project=project.name)] == ids[:1]
    assert not (daemon.state / "jobs" / ids[1]).exists()


def test_a_repeated_key_submits_nothing(project, alice):
    first = alice.submit(command("true"), project, key="once")
    assert alice.submit(command("true"), project, key="once") == first
    assert len(alice.jobs.all(project=project.name)) == 1


@pytest.mark.parametrize(
    ("spec", "batch", "code"),
    [
        (JobSpec(), {}, "bad_job"),
        (JobSpec(StartSession(agent="scripted")), {}, "bad_job"),
        (command("true", retries=11), {}, "bad_job"),
        (command("true"), {"parallel": 0}, "bad_job"),
        (command("true"), {"after": ("0" * 12,)}, "no_such_job"),
        (command("true", options={"secrets": ("NONE",)}), {}, "no_such_secret"),
        (command("true"), {"projects": ("none",)}, "no_such_project"),
        (command("true"), {"projects": ("none",) * 1000}, "too_many_jobs"),
    ],
)
def test_a_wrong_batch_is_refused_whole(project, alice, spec, batch, code):
    projects = (project.name, *batch.get("projects", ()))
    assert code_of(alice.jobs.submit, SubmitJobs(spec, **batch | {"projects": projects})) == code
    assert alice.jobs.all(project=project.name) == []
