"""What a checkpoint costs, beside `git status` in the same tree."""

import itertools
import os
import time

from agentd.protocol.sessions import StartSession
from tests.bench.measure import HEADING, Result, medians, ms, ratio
from tests.rig import network
from tests.rig.daemon import Daemon, scratch_folder
from tests.rig.repositories import commit_all, git

FILES = 20_000
EDITED = 10
ROUNDS = 15


def checkpoints(daemon, _):
    """A checkpoint's cost is how much later a session starts with one than without."""
    files = {f"p{n // 800}/m{n // 20}/file{n}.py": f"value = {n}\n" * 80 for n in range(FILES)}
    folder = commit_all(daemon.folder("alice", files))
    project = daemon.add_project("alice", path=folder)
    sessions, names = daemon.client("alice").sessions, itertools.cycle(files)
    time.sleep(1.5)  # both git and we read again whatever was written in the last second
    git(folder, "status")

    def start(checkpoint):
        request = StartSession(project.name, argv=("cat",), checkpoint=checkpoint)
        began = time.perf_counter()
        piped = sessions.start_piped(request)
        taken = time.perf_counter() - began
        assert not piped.session.notices, piped.session.notices
        for descriptor in (piped.stdin, piped.stdout, piped.stderr, piped.lifeline):
            os.close(descriptor)
        sessions.wait(piped.session.id)
        assert bool(daemon.client().history.checkpoints(piped.session.id)) == checkpoint
        return taken

    def start_after_edits():
        for name in itertools.islice(names, EDITED):
            (folder / name).write_text(f"edited at {time.time()}\n")
        return start(True)

    first = start(True)
    yield Result(f"first checkpoint of {FILES:,} files", ms(first), "", "", "", True)
    plain, same, edited, status = medians(
        ROUNDS,
        lambda: start(False),
        lambda: start(True),
        start_after_edits,
        lambda: git(folder, "status"),
        pause=0.1,
    )
    yield ratio("a later one, nothing changed", same - plain, "`git status`", status, 3)
    yield ratio(f"a later one, {EDITED} files edited", edited - plain, "`git status`", status, 3)


BENCHMARKS = [checkpoints]

if __name__ == "__main__":
    network.leave_the_host()
    with scratch_folder() as base:
        running = Daemon(base).start().add_people()
        try:
            print(HEADING, *(result.row() for result in checkpoints(running, None)), sep="\n")
        finally:
            running.close()
