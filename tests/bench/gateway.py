"""What the gateway's death costs a running session: `python -m tests.bench.gateway`, as root."""

import os
import signal
import statistics
import tempfile
import time
from pathlib import Path

from tests.rig import gated, network, web
from tests.rig.daemon import Daemon, eventually

ROUNDS = 7
# A gateway that has only just started is not restarted at once.
REST = 1.0


def outage(daemon, shell, place):
    def answers():
        return "GET /" in shell.run(f"{gated.CURL} http://{place}/")

    eventually(answers)
    time.sleep(REST)
    pid = gated.gateway_pid(daemon)
    killed = time.monotonic()
    os.kill(pid, signal.SIGKILL)
    eventually(answers)
    return time.monotonic() - killed


def main():
    network.leave_the_host()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as base, web.Server(web.mirror) as server:
        os.chmod(base, 0o755)
        place = f"127.0.0.1:{server.port}"
        daemon = Daemon(Path(base), f'[network]\nallow = ["{place}"]').start().add_people()
        try:
            with gated.Shell(daemon, "alice", daemon.add_project()) as shell:
                outages = [outage(daemon, shell, place) for _ in range(ROUNDS)]
        finally:
            daemon.close()
    median, worst = statistics.median(outages), max(outages)
    print(f"from SIGKILL to the next reply: {median:.2f} s, at worst {worst:.2f} s")


if __name__ == "__main__":
    main()
