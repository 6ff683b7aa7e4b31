"""What a checkpoint costs, beside `git status` in the same tree."""

import itertools
import os
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from agentd.protocol.sessions import StartSession
from tests.bench.measure import Result, medians, ms, ratio
from tests.rig.checkpoints import overlap_with_copies, work
from tests.rig.repositories import git

FILES = 20_000
EDITED = 10
ROUNDS = 5
OVERLAPS = 10_000


class Repository:
    """Clean and packed. A checkpoint's cost is how much later a session starts with one."""

    def __init__(self, daemon, count):
        files = {f"p{n // 800}/m{n // 20}/file{n}.py": f"value = {n}\n" * 80 for n in range(count)}
        self.daemon, self.folder = daemon, daemon.folder("alice")
        self._names, self._project = itertools.cycle(files), None
        orders = ["commit refs/heads/main\ncommitter a <> 0 +0000\ndata 0\n"]
        orders += [f"M 644 inline {name}\ndata {len(text)}\n{text}" for name, text in files.items()]
        git(self.folder, "init", "--quiet", "--initial-branch=main")
        git(self.folder, "fast-import", "--quiet", stdin="".join(orders))  # `git add` takes minutes
        git(self.folder, "reset", "--quiet", "--hard")
        time.sleep(1.5)  # git reads again whatever was written in the index's own second
        self.status()
        os.sync()

    def status(self):
        git(self.folder, "status")

    def copy_packs(self):
        began = time.perf_counter()
        copy = shutil.copytree(self.folder / ".git/objects/pack", self.daemon.base / "packs")
        taken = time.perf_counter() - began
        shutil.rmtree(copy)
        return taken

    def start(self, person="alice", checkpoint=True):
        sessions = self.daemon.client(person).sessions
        request = StartSession(self._project.name, argv=("cat",), checkpoint=checkpoint)
        time.sleep(0.15)  # for the next sandbox to be made ahead
        began = time.perf_counter()
        piped = sessions.start_piped(request)
        taken = time.perf_counter() - began
        assert not piped.session.notices, piped.session.notices
        for descriptor in (piped.stdin, piped.stdout, piped.stderr, piped.lifeline):
            os.close(descriptor)
        sessions.wait(piped.session.id)
        assert bool(self.daemon.client().history.checkpoints(piped.session.id)) == checkpoint
        return taken

    def very_first(self):
        """As a new project, which has no store."""
        if self._project:
            self.daemon.client().projects.remove(self._project.name)
        self._project = self.daemon.add_project("alice", path=self.folder, editors=["bob"])
        return self.start()

    def after_restart(self):
        self.daemon.restart()
        self.start(checkpoint=False)
        return self.start()

    def after_edits(self):
        for name in itertools.islice(self._names, EDITED):
            (self.folder / name).write_text(f"edited at {time.time()}\n")
        return self.start()

    def measure(self, rounds):
        first, other, restarted, same, plain, status, packs = medians(
            rounds,
            self.very_first,
            lambda: self.start("bob"),
            self.after_restart,
            self.start,
            lambda: self.start(checkpoint=False),
            self.status,
            self.copy_packs,
        )
        edited = statistics.median(self.after_edits() for _ in range(rounds))
        costs = {
            "very first checkpoint": first,
            "another person's first": other,
            "the first after a restart": restarted,
            "a later one, nothing changed": same,
            f"a later one, {EDITED} files edited": edited,
        }
        return {kind: taken - plain for kind, taken in costs.items()}, status, packs


def checkpoints(daemon, _):
    small, status, packs = Repository(daemon, FILES).measure(ROUNDS)
    (_, first), *others = small.items()
    peer = f"`git status` {ms(status)}, copying its packs {ms(packs)}"
    times = (first - packs) / status
    kind = f"a project's very first checkpoint, of {FILES:,} files and their history"
    yield Result(kind, ms(first), peer, f"{times:.1f}x + a copy", "20x + a copy", times <= 20)
    for kind, taken in others:
        yield ratio(kind, taken, "`git status`", status, 3)

    large, _, _ = Repository(daemon, 10 * FILES).measure(1)
    for kind, taken in large.items():
        yield ratio(f"{10 * FILES:,} files: {kind}", taken, f"at {FILES:,}", small[kind], 12)


def _slowest_status(daemon, meanwhile):
    """The 99th percentile of another person's `status`."""
    status, times = daemon.client("bob").daemon.status, []
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(meanwhile)
        while not busy.done():
            began = time.perf_counter()
            status()
            times.append(time.perf_counter() - began)
            time.sleep(0.05)
        busy.result()
    return statistics.quantiles(times, n=100, method="inclusive")[-1]


def crowded_diff(daemon, project):
    other = work(daemon, "alice", project, "true", name="twin")
    session = work(daemon, "alice", project, "touch a", name="twin")
    overlap_with_copies(daemon, session, other, OVERLAPS)
    idle = _slowest_status(daemon, lambda: time.sleep(10))
    diff = daemon.client("alice").history.diff
    busy = _slowest_status(daemon, lambda: [diff(session) for _ in range(30)])
    about = f"another's `status` during `diff` of a session that overlapped {OVERLAPS:,}, p99"
    yield ratio(about, busy, "idle", idle, 5)


BENCHMARKS = [checkpoints, crowded_diff]
