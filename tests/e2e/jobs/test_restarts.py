"""A restart or a kill of the daemon loses no job, and runs none twice."""

import os
import random
import signal
import time

import pytest

from tests.rig.daemon import eventually
from tests.rig.jobs import HELD, began, command, go, turn


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_jobs_go_on_and_end_while_no_daemon_runs(daemon, project, alice, number):
    [script] = alice.submit(command(f"{HELD}; echo once", check="echo checked"), project)
    text = "py: Path('asked').touch(); wait_for('go'); print('answered')"
    [agent] = alice.submit(turn(daemon, project, text), project)
    [queued] = alice.submit(command("echo later"), project)
    began(project, script), eventually((project.path / "asked").exists)
    pids = [session.pid for session in daemon.client().sessions.all()]

    daemon.kill(number)
    go(project)
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}/exe") for pid in pids))
    daemon.start()

    jobs = alice.jobs.wait([script, agent, queued])
    assert [(job.state, job.attempts) for job in jobs] == [("succeeded", 1)] * 3
    assert [alice.text(job.id) for job in jobs] == ["once\n", "answered", "later\n"]
    assert alice.text(script, "check") == "checked\n"


def test_a_shutdown_that_stops_sessions_starts_no_other_job(daemon, project, alice):
    [retried] = alice.submit(command(HELD, retries=1), project)
    once, queued = alice.submit(command(HELD), project, project)
    began(project, retried), began(project, once)

    daemon.close()
    assert not (project.path / f"{queued}.began").exists()
    go(project)
    daemon.start()

    jobs = alice.jobs.wait([retried, once, queued])
    assert [job.state for job in jobs] == ["succeeded", "failed", "succeeded"]
    assert jobs[1].fault.code == "interrupted"


def test_kills_at_any_moment_lose_no_job_and_repeat_none(daemon, project, alice):
    kills, chance = int(os.environ.get("KILLS", "6")), random.Random(19)
    ids = alice.submit(command('echo "$AGENTD_JOB" | tee -a ran'), *[project] * (5 * kills))

    for _ in range(kills):
        time.sleep(chance.uniform(0, 0.3))
        daemon.restart()

    jobs = alice.jobs.wait(ids)
    assert {(job.state, job.attempts, job.fault) for job in jobs} == {("succeeded", 1, None)}
    assert sorted((project.path / "ran").read_text().split()) == sorted(ids)
    assert [alice.text(each) for each in ids] == [f"{each}\n" for each in ids]
