"""`make soak`: jobs and conversations at work, while the daemon is killed again and again.

Each job and turn writes its name to a file in its person's home, so that what has really run is
known without asking the daemon.
"""

import itertools
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import partial

import pytest

from agentd.client.conversations import across_restarts
from tests.rig.daemon import eventually, unique
from tests.rig.folders import snapshot
from tests.rig.jobs import Desk, command, turn
from tests.rig.scripted import Talk, scripted_daemon, text_of

KILLS = int(os.environ.get("SOAK_KILLS", "1000"))
SEED = int(os.environ.get("SOAK_SEED", "0"))
MAX_EVENTS = 12
"""Between two kills. They are counted and not timed, so that a slow machine gets as much done."""
PEOPLE = "alice", "bob"
FILES = {"AGENTS.md": b"\xef\xbb\xbfour own\r\ntext", ".claude/notes": "kept", "main.c": "int x;"}
COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a"
GIT_STATE = "git for-each-ref; git worktree list; git status --porcelain --ignored"
PIECES = 20

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600 + 10 * KILLS)]


def noting(name):
    return f'echo "{name}" >> ~/ran'


def without_git(project):
    return {path: it for path, it in snapshot(project.path).items() if ".git" not in str(path)}


class Work:
    """Each method goes on until `done`, and returns the names of what must have run once."""

    def __init__(self, daemon):
        self.daemon, self.done = daemon, threading.Event()
        self.folder, self.repository = (
            daemon.add_project("alice", FILES, editors=PEOPLE[1:]) for _ in range(2)
        )
        daemon.sh("alice", self.repository, COMMIT)

    def state(self):
        git = self.daemon.sh("alice", self.repository, GIT_STATE).stdout
        return snapshot(self.folder.path), without_git(self.repository), git

    def jobs(self, person):
        desk, choose, ran = Desk(self.daemon, person), random.Random(f"{SEED}{person}"), []
        note = f"{noting('$AGENTD_JOB')}; echo $AGENTD_JOB"
        check = noting("$AGENTD_JOB-check")
        kinds = (
            (command(note), self.folder),
            (command(f"{note}; sleep 0.3", check=check, checkpoint=True), self.folder),
            (turn(self.daemon, self.folder, f"py: os.system({note!r})"), self.folder),
            (command(f"{note}; echo $AGENTD_JOB >> main.c", check=check), self.repository),
        )
        while not self.done.is_set():
            spec, project = choose.choice(kinds)
            ids = []
            for size in (2, 1):  # a command's second batch waits for the first
                batch = {"key": unique("key"), "after": () if spec.text else tuple(ids)}
                ids += across_restarts(partial(desk.submit, spec, *[project] * size, **batch))
            for job in across_restarts(partial(desk.jobs.wait, ids)):
                assert (job.state, job.attempts) == ("succeeded", 1), job.fault
                assert across_restarts(partial(desk.text, job.id)).strip() == job.id
                if project is self.repository:
                    assert f"{job.id}\n" in across_restarts(partial(desk.text, job.id, "patch"))
                ran += [job.id, *[f"{job.id}-check"] * bool(spec.check)]
        return ran

    def turns(self, talk):
        choose, seen, ran = random.Random(f"{SEED}{talk.name}"), [], []
        stream = talk.calls.events(talk.id)
        for number in itertools.takewhile(lambda _: not self.done.is_set(), itertools.count(1)):
            name = f"{talk.name}-{number}"
            script = f"for n in range({PIECES}): say(f'{name}.{{n}} '); time.sleep(0.02)"
            talk.send(f"py: run({noting(name)!r})\n{script}")
            events = [next(stream)]
            while events[-1].type != "turn_ended":
                events.append(next(stream))
            assert events[-1].reason == "completed", events[-1]
            assert text_of(events).split() == [f"{name}.{n}" for n in range(PIECES)]
            seen += events
            ran.append(name)
            if choose.random() < 0.2:  # so that kills also meet it as it wakes
                across_restarts(partial(talk.calls.sleep, talk.id))
        assert [event.number for event in seen] == list(range(1, len(seen) + 1))
        assert across_restarts(partial(talk.calls.transcript, talk.id))[: len(seen)] == seen
        return ran

    def await_events(self, count):
        """Each is a line of the daemon's log."""
        with self.daemon.log.open("rb") as log:
            log.seek(0, os.SEEK_END)
            lines = []
            eventually(lambda: lines.extend(log) or len(lines) >= count or self.done.is_set())

    def kill(self):
        choose = random.Random(SEED)
        for number in range(1, KILLS + 1):
            self.await_events(choose.randint(0, MAX_EVENTS))
            if self.done.wait(choose.uniform(0, 0.05)):
                return
            self.daemon.restart()
            if number % 100 == 0:
                print(f"{number} kills", flush=True)


def test_no_job_or_event_is_lost_and_none_is_repeated():
    with scripted_daemon() as daemon:
        work, began = Work(daemon), time.monotonic()
        before = work.state()
        talks = [Talk(daemon, work.folder, person) for person in PEOPLE]
        with ThreadPoolExecutor(5) as pool:
            jobs = [pool.submit(work.jobs, person) for person in PEOPLE]
            turns = [pool.submit(work.turns, talk) for talk in talks]
            killing = pool.submit(work.kill)
            try:
                wait([*jobs, *turns, killing], return_when=FIRST_COMPLETED)
            finally:
                work.done.set()
        killing.result()
        jobs, turns = ([name for it in each for name in it.result()] for each in (jobs, turns))
        kept = vars(daemon.client().jobs.totals())
        print(f"{KILLS} kills in {time.monotonic() - began:.0f} s: {len(turns)} turns, jobs {kept}")

        ran = [name for each in PEOPLE for name in (daemon.home(each) / "ran").read_text().split()]
        assert jobs and turns and Counter(ran) == Counter(jobs + turns)
        assert sum(kept.values()) == sum(not name.endswith("-check") for name in jobs)
        for talk in talks:
            talk.calls.sleep(talk.id)
        eventually(lambda: not daemon.client().sessions.all())
        assert work.state() == before
        assert daemon.json("leases") == []
