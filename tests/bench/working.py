"""What confinement costs the work itself."""

import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from agentd.protocol.sessions import StartSession
from tests.bench import peers
from tests.bench.measure import Result, medians, missing, ratio
from tests.rig.daemon import LOGINS, eventually, give

GIB = 2**30


def _in_and_out(daemon, project, script, rounds, before=":"):
    """A script that times itself, so that starting it counts for neither."""
    argv = ("bash", "-c", f"{before} >/dev/null; TIMEFORMAT=%3R; time {{ {script}; }} >/dev/null")
    sessions = daemon.client("alice").sessions

    def inside():
        return float(sessions.run(StartSession(project.name, argv=argv)).stderr)

    def outside():
        login = {"user": LOGINS["alice"], "group": LOGINS["alice"], "env": {"PATH": "/usr/bin"}}
        return float(subprocess.run(argv, cwd=project.path, capture_output=True, **login).stderr)

    return medians(rounds, inside, outside)


def git_status(daemon, project):
    for number in range(50_000):
        folder = project.path / f"d{number // 2500}/d{number // 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}").write_text(f"{number % 100}\n")
    give(project.path, LOGINS["alice"])
    daemon.sh("alice", project, "sleep 1; git init -q && git add -A && git commit -qm all")
    # The index records each file's uid, which is not the same inside and outside.
    status = "git status --short"
    ours, plain = _in_and_out(daemon, project, status, 25, before=status)
    yield ratio("`git status`, 50,000 files", ours, "unconfined", plain, 1.1)
    first, _ = _in_and_out(daemon, project, status, 5)
    yield ratio("the first one after somebody else's", first, "unconfined", plain, 1.5)
    first, _ = _in_and_out(daemon, project, "git -c core.checkStat=minimal status --short", 9)
    yield ratio("the same, with `core.checkStat = minimal`", first, "unconfined", plain, 1.5)


def c_build(daemon, project):
    for number in range(30):
        source = f'#include <stdio.h>\n#include <stdlib.h>\nvoid f{number}(void) {{ puts("x"); }}\n'
        (project.path / f"u{number}.c").write_text(source)
    give(project.path, LOGINS["alice"])
    script = "for c in *.c; do cc -O2 -fPIC -c $c; done; cc -shared *.o -o all.so"
    ours, plain = _in_and_out(daemon, project, script, 10)
    yield ratio("a C build, 30 files", ours, "unconfined", plain, 1.1)


def piping(daemon, project):
    def through(*middle):
        script = f'head -c {GIB} /dev/zero | "$@" | wc -c'
        counted = subprocess.run(
            ["sh", "-c", script, "sh", *middle], env=daemon.env, capture_output=True
        )
        assert int(counted.stdout) == GIB

    confined = daemon.command("exec", "-p", project.name, "cat", person="alice")
    ours, plain = medians(5, lambda: through(*confined), lambda: through("cat"))
    yield ratio("1 GiB piped through `exec`", ours, "unconfined", plain, 3)


@contextmanager
def _download_server():
    chunk = bytes(2**20)

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as link, suppress(ConnectionError):
                    link.recv(65536)
                    link.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % GIB)
                    for _ in range(GIB // len(chunk)):
                        link.sendall(chunk)
                    link.recv(1)  # closing first would cost the last bytes, through srt's proxy

    with socket.create_server(("127.0.0.2", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield "{}:{}".format(*listener.getsockname())


def download(daemon, project):
    work = "a 1 GiB download through the gateway"
    curl = ["curl", "-sf", "-o", "/dev/null", "-w", "took %{time_total} for %{size_download}"]

    def fetch(*argv):
        said = subprocess.run(argv, env=daemon.env, cwd="/", capture_output=True, text=True)
        took = re.search(rf"took (\S+) for {GIB}", said.stdout)
        assert took, said
        return float(took[1])

    def speed(ours, peer, theirs, least):
        rates = [f"{1024 / seconds:.0f} MiB/s" for seconds in (ours, theirs)]
        times = theirs / ours
        return Result(
            work,
            rates[0],
            f"{peer} {rates[1]}",
            f"{times:.2f}x",
            f"at least {least}x",
            times >= least,
        )

    with _download_server() as address:
        tunnelled = [*curl, "--proxytunnel", "--noproxy", "", f"http://{address}/"]
        daemon.ctl("person", "set", "alice", "--admin")  # to name an address
        allowed = ("exec", "-p", project.name, "--allow-host", address, "--")
        ours = daemon.command(*allowed, *tunnelled, person="alice")
        if srt := peers.srt(daemon, ["127.0.0.2"]):
            times = medians(3, lambda: fetch(*ours), lambda: fetch(*srt, *tunnelled))
            yield speed(times[0], "srt's proxy", times[1], 1)
        else:
            yield missing(work, "srt")
        if not shutil.which("socat"):
            yield missing(work, "socat")
            return
        relay = [
            "socat",
            "-b262144",
            "TCP-LISTEN:8099,bind=127.0.0.3,fork,reuseaddr",
            f"TCP:{address}",
        ]
        with subprocess.Popen(relay) as socat:
            try:
                eventually(
                    lambda: (
                        subprocess.run(
                            [*curl, "-I", "127.0.0.3:8099"], capture_output=True
                        ).returncode
                        == 0
                    )
                )
                times = medians(3, lambda: fetch(*ours), lambda: fetch(*curl, "127.0.0.3:8099"))
            finally:
                socat.kill()
        yield speed(times[0], "a socat relay", times[1], 0.5)


BENCHMARKS = (git_status, c_build, piping, download)
