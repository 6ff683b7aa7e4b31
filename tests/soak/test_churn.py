"""`make soak`: thousands of sessions in shared folders, while our own processes are killed."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from agentd.errors import AgentdError
from agentd.protocol.people import AddPerson
from agentd.protocol.projects import ChangeProject
from agentd.protocol.sessions import StartSession
from tests.bench.measure import pss_mib
from tests.rig.daemon import eventually
from tests.rig.folders import snapshot

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

SESSIONS = int(os.environ.get("SOAK_SESSIONS", "5000"))
CALLERS = 4
PEOPLE = [f"person{number}" for number in range(20)]
FILES = {
    "AGENTS.md": b"\xef\xbb\xbfour own\r\ntext",
    ".claude/notes": "kept",
    "src/main.c": "int x;",
}
# What a caller may be told while something is being killed. Anything else is a fault.
EXCUSES = {
    *("no_daemon", "daemon_gone", "launcher_died", "tmux_gone", "tmux_refused"),
    *("no_gateway", "session_ended", "no_such_session"),
}


def members(group):
    """{pid: command line} of all that is in a cgroup and beneath it."""
    found = {}
    for procs in group.rglob("cgroup.procs"):
        with suppress(OSError):
            for pid in procs.read_text().split():
                found[int(pid)] = Path(f"/proc/{pid}/cmdline").read_bytes()
    return found


def children(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in files for child in file.read_text().split()]


class Churn:
    def __init__(self, daemon):
        self.daemon = daemon
        self.group = Path(daemon.client().daemon.status().cgroup)
        self.tally = Counter()
        for name in PEOPLE:
            daemon.client().people.add(AddPerson(name, login=""))
        self.projects = [daemon.add_project(files=files, editors=PEOPLE) for files in (FILES, {})]
        for project in self.projects:
            daemon.client().projects.change(project.name, ChangeProject(prompts={"": "Be brief."}))

    def session(self, seed):
        """Start and end one session, trying again for as long as there is an excuse."""
        choose = random.Random(seed)
        sessions = self.daemon.client(choose.choice(PEOPLE)).sessions
        project, kind = (
            choose.choice(self.projects).name,
            choose.choice(["exec", "exits", "stopped"]),
        )
        argv = ("sleep", "600") if kind == "stopped" else ("ls", "-AR")
        request = StartSession(project, argv=argv, protect=("kept/",), checkpoint=False)
        for _ in range(300):
            try:
                if kind == "exec":
                    sessions.run(request)
                elif kind == "exits":
                    sessions.wait(sessions.start(request).id, timeout=60)
                else:
                    sessions.stop(sessions.start(request).id)
                return
            except AgentdError as error:
                assert error.code in EXCUSES, error.args
                self.tally[error.code] += 1
                time.sleep(0.2)
        raise AssertionError("the daemon did not recover")

    def run(self, seeds):
        with ThreadPoolExecutor(CALLERS) as pool:
            list(pool.map(self.session, seeds))

    def kill_at_random(self, done):
        choose = random.Random(0)
        while not done.wait(choose.uniform(0.5, 4)):
            victim = choose.choice(["daemon", "launcher", "gateway", "tmux", "relay"])
            if victim == "daemon":
                self.daemon.restart()
            elif pids := self.find(victim):
                with suppress(ProcessLookupError):
                    os.kill(choose.choice(pids), signal.SIGKILL)
            self.tally[f"killed {victim}"] += 1

    def find(self, kind):
        """Only ever the daemon's child, or members of its own cgroup."""
        if kind == "launcher":
            return children(self.daemon.process.pid)
        mark = {"gateway": b"agentd.gateway", "tmux": b"tmux.sock", "relay": b"forkserver"}[kind]
        return sorted(pid for pid, line in members(self.group / "helpers").items() if mark in line)

    def settle(self):
        """Stop the sessions whose callers were cut off, and count what the daemon holds."""
        sessions = self.daemon.client().sessions
        for name in PEOPLE:  # so that each has all that is made on first use
            self.daemon.client(name).sessions.start(StartSession(self.projects[0].name))
        for session in sessions.all():
            sessions.stop(session.id, 0)
        time.sleep(2)
        pids = [self.daemon.process.pid, *self.find("launcher"), *self.find("gateway")]
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids), pss_mib(pids)


def test_nothing_is_lost_and_nothing_leaks(make_daemon):
    mounts, ptys = Path("/proc/self/mountinfo").read_text(), set(os.listdir("/dev/pts"))
    daemon = make_daemon().start().add_people()
    churn = Churn(daemon)
    before = [snapshot(project.path) for project in churn.projects]
    stormy, warm = SESSIONS * 7 // 10, SESSIONS * 8 // 10

    done = threading.Event()
    with ThreadPoolExecutor(1) as killer:
        killing = killer.submit(churn.kill_at_random, done)
        try:
            churn.run(range(stormy))
        finally:
            done.set()
        killing.result()
    # A restart would hide a leak, so the last stretch is one daemon's.
    churn.run(range(stormy, warm))
    descriptors, memory = churn.settle()
    churn.run(range(warm, SESSIONS))
    descriptors_later, memory_later = churn.settle()
    print(
        dict(churn.tally), f"{descriptors=} {descriptors_later=} {memory=:.1f} {memory_later=:.1f}"
    )

    assert [snapshot(project.path) for project in churn.projects] == before
    assert daemon.json("leases") == []
    assert descriptors_later <= descriptors + 2 * CALLERS  # a spare init has two
    assert memory_later <= memory * 1.05
    assert list((daemon.state / "sockets").iterdir()) == []
    assert (
        len(list(churn.group.glob("*/"))) <= 1 + CALLERS
    )  # the helpers, and a spare for each caller
    left = members(churn.group)
    assert sum(line.startswith(b"sleep") for line in left.values()) <= len(PEOPLE)  # one a server

    daemon.close()
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in left))
    assert not churn.group.exists()
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert set(os.listdir("/dev/pts")) <= ptys
