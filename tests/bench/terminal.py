"""How a terminal session feels."""

import subprocess

from tests.bench import peers
from tests.bench.caller import alice
from tests.bench.measure import Result, beside, medians, ms, ratio
from tests.rig.viewer import Viewer

ECHO = ("sh", "-c", "stty raw -echo; echo ready; exec cat")


def keystroke_echo(daemon, project):
    session = daemon.run("alice", project, *ECHO)
    with peers.plain_tmux(daemon) as tmux:
        subprocess.run([*tmux, "new-session", "-d", "-s", "echo", *ECHO], check=True)
        with (
            Viewer(daemon.command("attach", session), daemon.env) as ours,
            Viewer([*tmux, "attach", "-t", "echo"], daemon.env) as plain,
        ):
            for viewer in (ours, plain):
                viewer.expect("ready")
            yield _echo("keystroke echo through `attach`", ours, plain)
            daemon.run("bob", project, "yes")
            yield _echo("the same, while a neighbour floods its terminal", ours, plain)


def press(viewer):
    viewer.seen = b""
    viewer.type("§")
    viewer.expect("§")


def _echo(work, *viewers):
    ours, plain = medians(
        300, *(lambda viewer=viewer: press(viewer) for viewer in viewers), pause=0.005
    )
    over = ours - plain
    return Result(
        work,
        ms(ours),
        f"tmux {ms(plain)}",
        f"{over * 1000:+.2f} ms",
        "at most +1 ms",
        over <= 0.001,
    )


def screen(daemon, project):
    program = ("sh", "-c", "seq 100; exec sleep 600")
    session, terminal = daemon.run("alice", project, *program), alice(daemon).terminal
    sessions = alice(daemon).sessions
    with peers.plain_tmux(daemon) as tmux:
        subprocess.run([*tmux, "new-session", "-d", "-s", "s", "-x", "120", "-y", "40", *program])
        capture = [*tmux, "capture-pane", "-p", "-t", "s"]
        ours, theirs, floor = medians(
            300,
            lambda: terminal.screen(session),
            lambda: subprocess.run(capture, capture_output=True),
            lambda: sessions.get(session),
        )
    yield ratio("`screen` through the API", ours, "a tmux subprocess", theirs, 0.8)
    yield beside("floor: a request that asks tmux nothing", floor, "the same", theirs)


BENCHMARKS = (keystroke_echo, screen)
