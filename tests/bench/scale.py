"""Many sessions at once."""

import statistics
import time
from pathlib import Path

from agentd.protocol.people import AddPerson
from agentd.protocol.projects import Role
from agentd.protocol.sessions import StartSession
from tests.bench.measure import Result, cpu_seconds, medians, ms, pss_mib


def _fill(daemon, project, people):
    """Ten idle terminal sessions for each of those people. Returns the median time of a start."""
    times = []
    for name in (f"person{number}" for number in people):
        daemon.client().people.add(AddPerson(name, login=""))
        daemon.client().projects.share(project.name, name, Role.EDITOR)
        for _ in range(10):
            time.sleep(0.03)
            began = time.perf_counter()
            daemon.client(name).sessions.start(
                StartSession(project.name, argv=("sleep", "infinity"))
            )
            times.append(time.perf_counter() - began)
    return statistics.median(times[-50:])


def _processes(daemon):
    """The pids of the daemon, launcher and gateway; and of all that is there for the sessions."""
    pid = daemon.process.pid
    children = Path(f"/proc/{pid}/task").glob("*/children")
    fixed = {pid, *(int(child) for file in children for child in file.read_text().split())}
    groups = Path(daemon.client().daemon.status().cgroup).rglob("cgroup.procs")
    rest = {int(member) for group in groups for member in group.read_text().split()}
    fixed |= {
        member
        for member in rest
        if b"agentd.gateway" in Path(f"/proc/{member}/cmdline").read_bytes()
    }
    return fixed, rest - fixed


def idle(daemon, project):
    _fill(daemon, project, range(20))
    time.sleep(5)
    fixed, rest = _processes(daemon)
    each, shared = pss_mib(rest) / 200, pss_mib(fixed)
    before = cpu_seconds(fixed | rest)
    time.sleep(30)
    share = (cpu_seconds(fixed | rest) - before) / 30 * 100
    yield Result(
        "memory for each of 200 idle sessions",
        f"{each:.2f} MiB",
        "",
        "",
        "at most 3 MiB",
        each <= 3,
    )
    yield Result(
        "daemon, launcher and gateway",
        f"{shared:.0f} MiB",
        "",
        "",
        "at most 200 MiB",
        shared <= 200,
    )
    yield Result(
        "idle CPU at 200 sessions", f"{share:.3f}% of a core", "", "", "under 1%", share < 1
    )


def _costs(daemon, project, people, count):
    start = _fill(daemon, project, people)
    (listing,) = medians(30, daemon.client().sessions.all)
    (recovery,) = medians(2, daemon.restart)
    assert len(daemon.client().sessions.all()) == count
    return start, listing, recovery


def growth(daemon, project):
    few = _costs(daemon, project, range(5), 50)
    many = _costs(daemon, project, range(5, 50), 500)
    for work, small, large, most in zip(
        ("a start", "`ps`", "a restart"), few, many, (1.5, 10, 10), strict=True
    ):
        times = large / small
        about = f"{work} at 500 sessions of 50 people"
        yield Result(
            about,
            ms(large),
            f"at 50 of 5: {ms(small)}",
            f"{times:.2f}x",
            f"at most {most}x",
            times <= most,
        )


BENCHMARKS = (idle, growth)
