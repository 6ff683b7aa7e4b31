"""How long it takes to start something confined."""

import os
import select
import subprocess
import time

from agentd.protocol.sessions import StartSession
from tests.bench import peers
from tests.bench.measure import medians, missing, ratio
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
    sessions, request = daemon.client("alice").sessions, StartSession(project.name, argv=("true",))

    def ours():
        assert sessions.run(request).session.exit_code == 0

    times = medians(100, ours, lambda: _run([*bwrap, "true"], daemon), pause=PAUSE)
    yield ratio(work, times[0], "bwrap", times[1], 2)


def whole_process(daemon, project):
    work = "`agentctl exec -- true`"
    if not (srt := peers.srt(daemon)):
        yield missing(work, "srt")
        return
    ours = daemon.command("exec", "-p", project.name, "--", "true", person="alice")
    times = medians(
        30, lambda: _run(ours, daemon), lambda: _run([*srt, "true"], daemon), pause=PAUSE
    )
    yield ratio(work, times[0], "srt", times[1], 0.3)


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
    sessions = daemon.client("alice").sessions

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


BENCHMARKS = (confined_true, whole_process, detached)
