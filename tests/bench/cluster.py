"""Jobs on four hosts, and on one, through a real Temporal server."""

import time
from pathlib import Path

from tests.bench.measure import Result, cpu_seconds, pss_mib
from tests.rig.cluster import cluster
from tests.rig.daemon import Project
from tests.rig.jobs import Desk, command

JOBS, PLACES = 200, 2


def _drain_queue(count):
    """Returns the seconds that it took, and what the server and a worker used."""
    names = [f"host{number}" for number in range(count)]
    with cluster(*names, settings=f"[jobs]\nparallel = {PLACES}") as (temporal, *hosts):
        project, desk = Project("shared", Path()), Desk(hosts[0])
        for host in hosts:
            host.adopt(project)
        desk.jobs.wait(desk.submit(command("sleep 2"), *[project] * PLACES * count))  # warms up
        pids = [temporal.process.pid], [hosts[0].process.pid, hosts[0].worker.pid]
        began, before = time.perf_counter(), [*map(cpu_seconds, pids)]
        jobs = desk.jobs.wait(desk.submit(command("sleep 2"), *[project] * JOBS))
        took = time.perf_counter() - began
        assert {(job.state, job.attempts) for job in jobs} == {("succeeded", 1)}
        each = [(cpu_seconds(p) - b) / JOBS * 1000 for p, b in zip(pids, before, strict=True)]
        return took, *each, pss_mib([hosts[0].worker.pid])


def four_workers(daemon, project):
    (one, *_), (four, server, origin, memory) = _drain_queue(1), _drain_queue(4)
    work = f"{JOBS} jobs of 2 s on 4 workers, with {PLACES} places each"
    figure, holds = f"{one / four:.2f}x faster", one / four >= 3.5
    yield Result(work, f"{four:.1f} s", f"1 worker {one:.1f} s", figure, "at least 3.5x", holds)
    work = "CPU for each of those jobs, in the submitting host's daemon and worker"
    beside = f"Temporal {server:.0f} ms"
    yield Result(work, f"{origin:.0f} ms", beside, f"{memory:.0f} MiB a worker", "", None)


BENCHMARKS = (four_workers,)
