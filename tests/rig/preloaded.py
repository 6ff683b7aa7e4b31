"""Daemons forked from a process that has already imported agentd and built its routes.

That is nine tenths of a start. Each daemon runs the real `main`, with its own arguments,
environment, uid and log. Its parent reaps it only when the test waits, so its pid stays its own.
"""

import gc
import os
import select
import socket
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

from agentd.kernel import channel, namespaces, privileges, processes
from agentd.kernel.mounts import stop_propagation
from agentd.kernel.syscall import prctl
from tests.rig import as_user

_lock = threading.Lock()


class Forked:
    """A daemon, with as much of `subprocess.Popen` as the tests need."""

    def __init__(self, arguments, uid, env, mounts, prelude, log, ready):
        request = {"arguments": list(map(str, arguments)), "uid": uid, "env": env}
        request |= {"mounts": mounts, "prelude": prelude}
        self.pid = _ask(request, [log, ready])["pid"]
        self.returncode = None

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def poll(self):
        return self._status_within(0)

    def wait(self, timeout=None):
        if self._status_within(timeout) is None:
            raise subprocess.TimeoutExpired("agentd", timeout)
        return self.returncode

    def _status_within(self, timeout):
        if self.returncode is None:
            with open(processes.pidfd_open(self.pid)) as process:
                if select.select([process], [], [], timeout)[0]:
                    self.returncode = _ask({"reap": self.pid})["status"]
        return self.returncode


def _ask(request, fds=()):
    with _lock:
        channel.send(_server(), request, fds)
        return channel.receive(_server())[0]


@cache
def _server():
    """Started at its first use, so in the tests' network namespace. It ends when we do."""
    ours, theirs = channel.pair()
    with theirs:
        argv = [sys.executable, "-P", "-m", __name__]
        env = {"LANG": "C.UTF-8", "PYTHONPATH": Path(__file__).parents[2]}
        subprocess.Popen(argv, stdin=theirs, env=env, cwd="/")
    return ours


def _serve():
    """Returns only in a child, with its request."""
    with socket.socket(fileno=os.dup(0)) as tests:
        while True:
            try:
                request, fds = channel.receive(tests)
            except EOFError:
                sys.exit()
            if "reap" in request:
                _, status = os.waitpid(request["reap"], 0)
                channel.send(tests, {"status": os.waitstatus_to_exitcode(status)})
            elif pid := os.fork():
                for descriptor in fds:
                    os.close(descriptor)
                channel.send(tests, {"pid": pid})
            else:
                return request, fds


def _as_if_executed(request, log, ready):
    processes.renumber([os.open(os.devnull, os.O_RDONLY), log, log, ready])
    processes.close_all_but(0, 1, 2, 3)
    if request["mounts"]:
        namespaces.unshare(namespaces.CLONE_NEWNS)
        stop_propagation()
        subprocess.run(["sh", "-ec", request["mounts"]], env=request["env"], check=True)
    if request["uid"]:
        as_user.become(request["uid"])
        prctl(privileges.PR_SET_DUMPABLE, 1)
    os.environ.clear()
    os.environ.update(request["env"])
    exec(request["prelude"], {})
    sys.argv = ["agentd", *request["arguments"], "--ready-fd", "3"]


def _preload():
    """Returns the daemon's `main`."""
    import anyio._backends._trio  # noqa: F401 - or `anyio.run` would import it in each daemon

    from agentd import daemon, services
    from agentd.api.app import create_app

    app = create_app()
    app.openapi()  # FastAPI builds each route at its first use

    def with_built_routes(*parts):
        app.state = create_app(*parts).state
        return app

    services.create_app = with_built_routes
    gc.freeze()
    return daemon.main


if __name__ == "__main__":
    main = _preload()
    request, fds = _serve()
    _as_if_executed(request, *fds)
    sys.exit(main())
