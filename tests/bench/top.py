"""How `top` feels with many sessions."""

import itertools
import time

from agentd.protocol.sessions import StartSession
from tests.bench.measure import HEADING, Result, cpu_seconds, medians, ratio
from tests.rig import network
from tests.rig.daemon import Daemon, scratch_folder
from tests.rig.viewer import Viewer

FEW, MANY = 2, 200
WATCHED_FOR = 10


def top(daemon, project):
    for person, count in (("bob", FEW), ("alice", MANY)):
        for number in range(count):
            request = StartSession(project.name, name=f"s{number}", argv=("cat",), checkpoint=False)
            daemon.client(person).sessions.start(request)
    with (
        Viewer(daemon.command("top", person="alice"), daemon.env, size=(50, 200)) as many,
        Viewer(daemon.command("top", person="bob"), daemon.env, size=(50, 200)) as few,
    ):
        for viewer in (many, few):
            viewer.expect("s0 (")
        crowded, quiet = medians(60, _mover(many), _mover(few), pause=0.05)
        yield ratio(f"`top`: key to screen, {MANY} sessions", crowded, f"{FEW}:", quiet, 2)

        before, began = cpu_seconds([many.process.pid]), time.monotonic()
        while time.monotonic() - began < WATCHED_FOR:
            many._read(began + WATCHED_FOR)
        share = (cpu_seconds([many.process.pid]) - before) / WATCHED_FOR
        yield Result("`top`: CPU while it watches them", f"{share:.1%} of a core", "", "", "", True)


def _mover(viewer):
    moves = itertools.cycle((("j", "s1 ("), ("k", "s0 (")))

    def move():
        key, title = next(moves)
        viewer.type(key)
        viewer.expect(title)

    return move


BENCHMARKS = [top]

if __name__ == "__main__":
    network.leave_the_host()
    with scratch_folder() as base:
        running = Daemon(base).start().add_people()
        try:
            results = top(running, running.add_project(editors=["bob"]))
            print(HEADING, *(result.row() for result in results), sep="\n")
        finally:
            running.close()
