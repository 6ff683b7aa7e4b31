"""How long it takes to start something confined."""

import json
import os
import select
import subprocess
import sys
import time
from functools import partial

from agentd.protocol.sessions import StartSession
from tests.bench import peers, phases
from tests.bench.caller import alice
from tests.bench.measure import Result, beside, medians, missing, ms, ratio
from tests.rig.probes import outcomes

# Time for what each rival does afterwards, so that it is not charged to the next.
PAUSE = 0.15


def _run(argv, daemon):
    subprocess.run(argv, env=daemon.env, cwd="/", stdin=subprocess.DEVNULL, check=True)


def confined_true(daemon, project):
    work = "confined `true` through the API"
    assert outcomes(daemon, "alice", project, {"w": f"touch('{daemon.base}/x')"}) != {"w": "ok"}
    if not (bwrap := peers.bwrap(daemon)):
        yield missing(work, "bwrap")
        return
    sessions, request = alice(daemon).sessions, StartSession(project.name, argv=("true",))

    def ours():
        assert sessions.run(request).session.exit_code == 0

    status = alice(daemon).daemon.status
    times = medians(100, ours, lambda: _run([*bwrap, "true"], daemon), status, pause=PAUSE)
    yield ratio(work, times[0], "bwrap", times[1], 3.5)
    yield beside("floor: `GET /v1/status`, which starts nothing", times[2], "bwrap", times[1])


def true_in_session(daemon, project):
    work = "`true` in a live session, through the API"
    if not (bwrap := peers.bwrap(daemon)):
        yield missing(work, "bwrap")
        return
    client = alice(daemon)
    session = client.sessions.start(StartSession(project.name, argv=("sleep", "600"))).id
    assert client.shell.run(session, ("touch", f"{daemon.base}/x")).exit_code == 1

    def ours():
        assert client.shell.run(session, ("true",)).exit_code == 0

    times = medians(100, ours, lambda: _run([*bwrap, "true"], daemon), pause=PAUSE)
    yield ratio(work, times[0], "bwrap", times[1], 1.5)


def start_phases(daemon, project):
    daemon.env["PHASES"] = str(clocks := daemon.base / "phases.json")
    daemon.kill()
    daemon.start(sys.executable, "-P", phases.__file__)
    sessions, request = alice(daemon).sessions, StartSession(project.name, argv=("true",))
    spans = []
    for _ in range(50):
        time.sleep(PAUSE)
        began = time.monotonic()
        sessions.run(request)
        spans.append((began, time.monotonic()))
    daemon.close()
    for phase, seconds in phases.split(spans, json.loads(clocks.read_text())).items():
        yield Result(f"phase: {phase}", ms(seconds), "", "", "", None)


def whole_process(daemon, project):
    work = "`agentctl exec -- true`"
    if not (srt := peers.srt(daemon)):
        yield missing(work, "srt")
        return
    ours = daemon.command("exec", "-p", project.name, "--", "true", person="alice")
    commands = (ours, [*srt, "true"], [sys.executable, "-c", "import click, json, socket"])
    times = medians(30, *(partial(_run, argv, daemon) for argv in commands), pause=PAUSE)
    yield ratio(work, times[0], "srt", times[1], 0.3)
    yield beside("floor: Python importing click, json and socket", times[2], "srt", times[1])


def detached(daemon, project):
    work = "`run -d` through the API, until the program runs"
    if not (bwrap := peers.bwrap(daemon)):
        yield missing(work, "bwrap")
        return
    fifo = project.path / "running"
    os.mkfifo(fifo)
    os.chown(fifo, project.path.stat().st_uid, -1)
    fifo.chmod(0o666)
    project.path.chmod(0o755)
    signal = os.open(fifo, os.O_RDWR)
    program = ("sh", "-c", f"echo >{fifo}; exec sleep 600")
    sessions = alice(daemon).sessions

    def timed(start, stop):
        began = time.perf_counter()
        started = start()
        assert select.select([signal], [], [], 10)[0], "the program did not run"
        os.read(signal, 1)
        took = time.perf_counter() - began
        stop(started)
        return took

    with peers.plain_tmux(daemon) as tmux:
        new = [*tmux, "new-session", "-d", "-s", "b", *bwrap, "--bind", fifo, fifo, *program]
        times = medians(
            50,
            lambda: timed(
                lambda: sessions.start(StartSession(project.name, argv=program)),
                lambda session: sessions.stop(session.id, 0),
            ),
            lambda: timed(
                lambda: _run(new, daemon),
                lambda _: _run([*tmux, "kill-session", "-t", "b"], daemon),
            ),
            pause=PAUSE,
        )
    os.close(signal)
    yield ratio(work, times[0], "tmux with bwrap", times[1], 2)


BENCHMARKS = (confined_true, true_in_session, start_phases, whole_process, detached)
