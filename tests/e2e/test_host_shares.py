"""The host and the daemon survive what sessions do, and people share the CPU equally."""

import os
import time
from pathlib import Path

import pytest

from agentd.confine.cgroups import usage
from agentd.kernel import cgroups
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import eventually
from tests.rig.hosting import own_daemon

SMALL = """
[limits]
total_memory = "200M"
total_tasks = 200
ptys = 30
[slots]
gateway_uid = 81000
first_uid = 81001
last_uid = 81100
"""
SCORE = "/proc/self/oom_score_adj"
FORK = "my $n; while (defined(my $p = fork)) { $p or sleep 600, exit; last if ++$n > 300 } $| = 1;"


@pytest.fixture(scope="module")
def module_daemon():
    with own_daemon(SMALL) as daemon:
        yield daemon


@pytest.fixture
def small(module_daemon):
    yield module_daemon
    sessions = module_daemon.client().sessions
    for session in sessions.all():
        sessions.stop(session.id, grace=0)


def finding(daemon, check):
    """Other findings may fail, as over a project whose folder an earlier test has moved."""
    return {it["check"]: it for it in daemon.json("doctor", check=False)["findings"]}.get(check)


def test_by_default_sessions_cannot_have_the_whole_host_and_are_killed_first(team, project):
    own, base = cgroups.own(), Path(team.client().daemon.status().cgroup)

    def limit(controller, unified, legacy):
        file = own[controller] / base.name / legacy if controller in own else base / unified
        return int(file.read_text())

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert limit("memory", "memory.max", "memory.limit_in_bytes") <= memory * 0.8
    pids = int(Path("/proc/sys/kernel/pid_max").read_text())
    assert limit("pids", "pids.max", "pids.max") <= pids / 2
    scores = team.sh("alice", project, f"cat {SCORE}; echo 0 >{SCORE}; cat {SCORE}").stdout.split()
    is_bound = finding(team, "kernel.oom")["verdict"] == "ok"
    assert scores == (["1000", "1000"] if is_bound else ["100", "0"])


@pytest.mark.parametrize("first", ["", f"echo 0 >{SCORE};"], ids=["as it is", "score lowered"])
def test_past_the_total_memory_the_largest_process_dies_and_no_other(small, first):
    project = small.add_project(editors=["bob"])
    bystander = small.run("bob", project, "cat", options=["--no-checkpoint"])
    take = "dd if=/dev/zero of=/dev/null count=1 bs={} 2>/dev/null; echo $?"

    assert small.sh("alice", project, take.format("20M")).stdout == "0\n"
    hog = small.sh("alice", project, first + take.format("400M"))

    assert hog.stdout == "137\n" and "memory limit" in hog.stderr
    assert small.client().sessions.get(bystander).state == "running"


def test_one_session_that_forks_without_end_leaves_tasks_for_the_others(small):
    project = small.add_project(editors=["bob"])
    bomb = small.run("alice", project, "perl", "-e", FORK + 'print "made $n."; sleep 600')

    small.screen_with(bomb, "made 47.")  # with itself, init and the spawner, a quarter of all

    assert small.sh("bob", project, "echo $(echo forked)").stdout == "forked\n"
    greedy = small.sh("alice", project, f"perl -e '{FORK} print $n'", "--tasks", "1000")
    assert 100 < int(greedy.stdout) < 150


def test_people_get_equal_cpu_however_many_sessions_they_run(small):
    project = small.add_project(editors=["bob"])
    base = Path(small.client().daemon.status().cgroup)
    spin = ("taskset", "-c", str(min(os.sched_getaffinity(0))), "sha1sum", "/dev/zero")

    def start(person, count, argv):
        request = StartSession(project.name, argv=argv, checkpoint=False)
        return [base / small.client(person).sessions.start(request).id for _ in range(count)]

    start("bob", 3, ("cat",))
    people = start("alice", 5, spin), start("bob", 1, spin)

    def used():
        return [sum(usage([group]).cpu_seconds for group in groups) for groups in people]

    def is_fair():
        before = used()
        time.sleep(1)
        alices, bobs = (now - then for now, then in zip(used(), before, strict=True))
        return 0.6 * bobs < alices < 1.6 * bobs

    eventually(is_fair)


def started(daemon, person, project, *argv):
    """Not by `run -d`, which fails if the session is stopped before it returns."""
    return daemon.client(person).sessions.start(StartSession(project.name, argv=argv)).id


def test_past_a_persons_ptys_their_session_with_the_most_is_stopped(small):
    project = small.add_project(editors=["bob"])

    def hold(person, count):
        script = f'open $p[$_], "+<", "/dev/ptmx" or die for 1..{count}; print "held\\n"; sleep 600'
        session = started(small, person, project, "perl", "-e", script)
        if count < 25:
            small.screen_with(session, "held")
        return session

    spared, greedy = [hold("bob", 20), hold("alice", 10)], hold("alice", 25)

    sessions = small.client().sessions
    assert sessions.wait(greedy).ended_by == "ptys"
    assert [sessions.get(one).state for one in spared] == ["running"] * 2


def test_a_pty_counts_while_only_its_slave_is_open(small):
    script = "import os, time\nfor _ in range(40): os.close(os.openpty()[0])\ntime.sleep(600)"
    session = started(small, "alice", small.add_project(), "python3", "-c", script)
    assert small.client().sessions.wait(session).ended_by == "ptys"


def test_doctor_names_the_totals_and_warns_if_they_leave_the_host_nothing(small):
    assert "200 MiB and 200 tasks" in finding(small, "cgroups.limits")["detail"]
    try:
        small.config.write_text(SMALL.replace("200M", "100000G"))
        small.ctl("reload")
        assert finding(small, "cgroups.limits")["verdict"] == "warn"
    finally:
        small.config.write_text(SMALL)
        small.ctl("reload")


def test_doctor_says_when_another_daemon_has_the_same_uids(small, make_daemon):
    other = make_daemon("[slots]\ngateway_uid = 82000\nfirst_uid = 81091\nlast_uid = 81200").start()

    found = finding(small, "slots.range")
    assert found["verdict"] == "warn" and "81091 to 81100" in found["detail"]

    other.close()
    assert finding(small, "slots.range") is None
