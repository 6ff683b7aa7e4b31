"""`make bench [BENCH="name ..."]`: print the table of docs/performance.md. It needs root."""

import os
import platform
import sys

from tests.bench import (
    checkpoints,
    cluster,
    console,
    console_home,
    conversations,
    gateway,
    jobs,
    neighbours,
    questions,
    scale,
    starting,
    terminal,
    top,
    working,
)
from tests.bench.measure import HEADING
from tests.rig import network
from tests.rig.daemon import Daemon, scratch_folder

MODULES = (
    *(starting, terminal, working, gateway, scale, checkpoints, conversations),
    *(neighbours, questions, top, console, console_home, jobs, cluster),
)


def main(wanted):
    network.leave_the_host()
    print(f"Linux {platform.release()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"\n{HEADING}", flush=True)
    for module in MODULES:
        for benchmark in module.BENCHMARKS:
            if wanted and benchmark.__name__ not in wanted:
                continue
            with scratch_folder() as base:
                daemon = Daemon(base).start().add_people()
                try:
                    for result in benchmark(daemon, daemon.add_project(editors=["bob"])):
                        print(result.row(), flush=True)
                finally:
                    daemon.close()


if __name__ == "__main__":
    main(sys.argv[1:])
