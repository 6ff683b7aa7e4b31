"""Jobs on one host. With BENCH_SCALE=0.05, each has a twentieth of its jobs."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from agentd.protocol.jobs import MAX_JOBS, JobSpec
from agentd.protocol.sessions import StartSession
from tests.bench.measure import Result, medians, ratio
from tests.rig.daemon import Daemon, eventually, scratch_folder
from tests.rig.jobs import Desk

SCALE = float(os.environ.get("BENCH_SCALE", "1"))
PARALLEL = 8
"""The default of `jobs.parallel`."""


def _job(*argv):
    return JobSpec(StartSession(argv=argv, checkpoint=False))


def job_throughput(daemon, project):
    count, desk = round(1000 * SCALE), Desk(daemon)
    request = StartSession(project.name, argv=("true",), checkpoint=False)

    def as_jobs():
        jobs = desk.jobs.wait(desk.submit(_job("true"), *[project] * count))
        assert {job.state for job in jobs} == {"succeeded"}

    def through_exec():
        with ThreadPoolExecutor(PARALLEL) as pool:
            results = pool.map(daemon.client("alice").sessions.run, [request] * count)
            assert {result.session.exit_code for result in results} == {0}

    ours, theirs = medians(3, as_jobs, through_exec)
    work = f"{count:,} `true` jobs, {PARALLEL} at once"
    yield ratio(work, ours, "`POST /v1/exec`", theirs, 1.5)


def _queue(daemon, project, count):
    """Behind jobs that keep every place."""
    desk = Desk(daemon)
    desk.submit(_job("sleep", "infinity"), *[project] * PARALLEL)
    eventually(lambda: len(daemon.client().sessions.all()) == PARALLEL)
    for done in range(0, count, MAX_JOBS):
        desk.submit(_job("true"), *[project] * min(count - done, MAX_JOBS))
    assert desk.jobs.totals().queued == count
    return desk, project


def _submit(desk, project):
    began = time.perf_counter()
    ids = desk.submit(_job("true"), project)
    took = time.perf_counter() - began
    desk.jobs.cancel(ids)
    return took


def _list(desk, project):
    assert len(desk.jobs.all(limit=100)) == 100


def _count(desk, project):
    assert desk.jobs.totals(project=project.name).running == PARALLEL


def long_queue(daemon, project):
    count = round(100_000 * SCALE)
    with ExitStack() as stack:
        other = Daemon(stack.enter_context(scratch_folder())).start().add_people()
        stack.callback(other.close)
        queues = _queue(daemon, project, count), _queue(other, other.add_project(), 100)
        works = {"listing the latest 100": _list, "counting": _count, "submitting one": _submit}
        for work, call in works.items():
            long, short = medians(50, *(partial(call, *queue) for queue in queues))
            yield ratio(f"{work}, with {count:,} queued", long, "with 100:", short, 2)


def taking_turns(daemon, project):
    count, alice, bob = round(500 * SCALE), Desk(daemon, "alice"), Desk(daemon, "bob")
    hers = alice.submit(_job("sleep", "1"), *[project] * count)
    eventually(lambda: alice.jobs.totals().succeeded)
    his = bob.run(_job("true"), project)
    starts = [job.started_at or float("inf") for job in alice.jobs.cancel(hers)]
    behind = sum(at > his.submitted_at for at in starts)
    ahead = sum(his.submitted_at < at < his.started_at for at in starts)
    assert his.state == "succeeded" and behind
    yield Result(
        f"one person queues {count}, and then another one",
        f"it waited {his.started_at - his.submitted_at:.2f} s",
        f"{behind} were queued",
        f"{ahead} started before it",
        "none",
        ahead == 0,
    )


BENCHMARKS = (job_throughput, long_queue, taking_turns)
