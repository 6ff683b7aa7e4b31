"""The gateway's speed beside socat's, and what its death costs: `python -m tests.bench.gateway`."""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.rig import gated, network, web
from tests.rig.daemon import Daemon, eventually

ROUNDS = 7
MEBIBYTES = 1024
RELAY_PORT = 18080


def download(connection):
    size = MEBIBYTES if b"/large" in web.read_request(connection)[0] else 0
    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
    for _ in range(size):
        connection.sendall(bytes(2**20))


def speed(run, options):
    return float(run(f"curl -fsS -o /dev/null -w '%{{speed_download}}' {options}")) / 2**20


def on_the_host(script):
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, env={}).stdout


def measure(daemon, shell, place):
    through, relayed, outages = [], [], []
    for _ in range(ROUNDS):
        through.append(speed(shell.run, f"--noproxy '' -p http://{place}/large"))
        relayed.append(speed(on_the_host, f"http://127.0.0.1:{RELAY_PORT}/large"))
        pid = gated.gateway_pid(daemon)
        killed = time.monotonic()
        os.kill(pid, signal.SIGKILL)
        while shell.run(f"{gated.CURL} -f http://{place}/; echo $?") != "0":
            pass
        outages.append(time.monotonic() - killed)
    ours, theirs = statistics.median(through), statistics.median(relayed)
    print(f"tunnel: {ours:.0f} MiB/s, {ours / theirs:.2f} times socat's {theirs:.0f} MiB/s")
    print(f"from SIGKILL to the next reply: {statistics.median(outages):.2f} s", end="")
    print(f" (at worst {max(outages):.2f} s)")


def main():
    network.leave_the_host()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as base, web.Server(download) as server:
        os.chmod(base, 0o755)
        place = f"127.0.0.1:{server.port}"
        listen = f"TCP-LISTEN:{RELAY_PORT},bind=127.0.0.1,fork,reuseaddr"
        daemon = Daemon(Path(base), f'[network]\nallow = ["{place}"]').start().add_people()
        with subprocess.Popen(["socat", "-b262144", listen, f"TCP:{place}"]) as relay:
            try:
                eventually(lambda: on_the_host(f"curl -fs 127.0.0.1:{RELAY_PORT} && echo up"))
                with gated.Shell(daemon, "alice", daemon.add_project()) as shell:
                    measure(daemon, shell, place)
            finally:
                relay.terminate()
                daemon.close()


if __name__ == "__main__":
    main()
