"""How long one person's `status` takes while another asks too much of the daemon."""

import json
import multiprocessing
import os
import socket
import statistics
import time
from contextlib import ExitStack, suppress
from functools import partial

from agentd.errors import AgentdError
from agentd.protocol.sessions import StartSession
from tests.bench.measure import ratio
from tests.rig.daemon import LOGINS
from tests.rig.fuse import fuse_mount
from tests.rig.hogs import unread_exec

SECONDS = 10
PAUSE = 0.005
FILES = 200_000
SEARCHED = 100_000
SETTINGS = """
limits.disk = "100M"
audit.size = "100G"
checkpoints.timeout = "10m"
"""


def p99_of_status(daemon, is_over):
    client, samples = daemon.client("bob"), []
    while not is_over():
        time.sleep(PAUSE)
        began = time.perf_counter()
        client.daemon.status()
        samples.append(time.perf_counter() - began)
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


def p99_during(daemon, work):
    """`work` runs in another process, over and over, for at least SECONDS."""

    def repeat():
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            work()

    other = multiprocessing.get_context("fork").Process(target=repeat)
    other.start()
    taken = p99_of_status(daemon, lambda: not other.is_alive())
    assert other.exitcode == 0
    return taken


def run(daemon, person, project, *argv, **options):
    sessions = daemon.client(person).sessions
    piped = sessions.start_piped(StartSession(project.name, argv=argv, **options))
    ended = sessions.wait(piped.session.id)
    for descriptor in (piped.stdin, piped.stdout, piped.stderr, piped.lifeline):
        os.close(descriptor)
    return ended


def refused_start(daemon, project):
    with suppress(AgentdError):
        raise AssertionError(run(daemon, "carol", project, "true"))


def unread_answers(daemon, project):
    with ExitStack() as links:
        for _ in range(30):
            links.enter_context(unread_exec(daemon, "alice", project))
        time.sleep(SECONDS)


def wrong_body(daemon):
    body = json.dumps({"argv": [{}] * 200_000})
    head = f"POST /v1/sessions HTTP/1.0\r\nAgentd-As: alice\r\nContent-Length: {len(body)}"
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(daemon.socket))
        link.sendall(f"{head}\r\n\r\n{body}".encode())
        assert link.recv(4096).split()[1].startswith(b"4")


def fill_home(daemon, project):
    script = "rm -f ~/big; head -c 500M /dev/zero >~/big; sleep 60"
    assert run(daemon, "alice", project, "sh", "-c", script, checkpoint=False).ended_by == "disk"
    run(daemon, "alice", project, "sh", "-c", "rm ~/big; sleep 1", checkpoint=False)
    run(daemon, "alice", project, "true", checkpoint=False)


def large_project(daemon, count):
    files = {f"p{n // 20_000}/m{n // 200}/file{n}.py": f"value = {n}\n" for n in range(count)}
    project = daemon.add_project(files=files, readers=["carol"])
    os.sync()
    return project


def checkpoint(daemon, project):
    ended = run(daemon, "alice", project, "true", checkpoint=True)
    assert daemon.client().history.checkpoints(ended.id), ended.notices


def neighbours(daemon, project):
    daemon.config.write_text(SETTINGS)
    daemon.restart()

    def during(what, work, *arguments):
        idle = p99_during(daemon, partial(time.sleep, SECONDS))
        busy = p99_during(daemon, partial(work, daemon, *arguments))
        return ratio(f"p99 of `status`, while another person {what}", busy, "idle", idle, 5)

    for whose, uid in (("their own", LOGINS["alice"]), ("root's", 0)):
        hung = daemon.add_project(files={"data/x": ""}, readers=["carol"])
        with fuse_mount(hung.path / "data", uid):
            yield during(f"keeps starting on a hung mount ({whose})", refused_start, hung)
    yield during("leaves 30 large answers unread", unread_answers, project)
    yield during("keeps sending 800 KB of wrong items", wrong_body)
    yield during("fills their home", fill_home, project)
    spin = ("timeout", str(SECONDS), "sh", "-c", "seq 50 | xargs -P50 -I. sha1sum /dev/zero")
    yield during("spins in 50 processes", run, "alice", project, *spin)
    searched = large_project(daemon, SEARCHED)
    yield during(f"starts as a reader of {SEARCHED:,} files", run, "carol", searched, "true")
    yield during(f"checkpoints {FILES:,} files", checkpoint, large_project(daemon, FILES))


BENCHMARKS = [neighbours]
