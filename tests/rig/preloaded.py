"""agentd and agentctl, each forked from a process that has already imported it.

That is most of a start. Each fork runs the real `main`, with its own arguments, environment, uid
and descriptors. Its parent reaps it only when the test waits, so its pid stays its own.
"""

import gc
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from agentd.kernel import channel, namespaces, privileges, processes
from agentd.kernel.beneath import closing
from agentd.kernel.mounts import stop_propagation
from agentd.kernel.syscall import prctl
from tests.rig import as_user

LANG = "C.UTF-8"
_lock = threading.Lock()


class Forked:
    """As much of `subprocess.Popen` as the tests need. `fds` become 1, 2 and so on."""

    def __init__(self, argv, uid, env, fds, *, cwd="/", mounts="", prelude=""):
        self.args = list(map(str, argv))
        self._program = Path(argv[0]).name
        env = {name: str(value) for name, value in env.items()}
        request = {"argv": self.args, "uid": uid, "env": env, "cwd": str(cwd)}
        self.pid = _ask(self._program, request | {"mounts": mounts, "prelude": prelude}, fds)["pid"]
        self.returncode = None

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def poll(self):
        return self._status_within(0)

    def wait(self, timeout=None):
        if self._status_within(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def _status_within(self, timeout):
        if self.returncode is None:
            with open(processes.pidfd_open(self.pid)) as process:
                if select.select([process], [], [], timeout)[0]:
                    self.returncode = _ask(self._program, {"reap": self.pid})["status"]
        return self.returncode


def run(argv, uid, env, cwd, timeout):
    """As `subprocess.run`, with no input, and both outputs captured as text."""
    (stdout, out), (stderr, err) = os.pipe(), os.pipe()
    with open(stdout) as output, open(stderr) as errors, ThreadPoolExecutor() as readers:
        with closing(out), closing(err):
            process = Forked(argv, uid, env, [out, err], cwd=cwd)
        texts = readers.submit(output.read), readers.submit(errors.read)
        try:
            status = process.wait(timeout)
        finally:
            process.send_signal(signal.SIGKILL)
    return subprocess.CompletedProcess(argv, status, *(text.result() for text in texts))


def _ask(program, request, fds=()):
    with _lock:
        channel.send(_server(program), request, fds)
        return channel.receive(_server(program))[0]


@cache
def _server(program):
    """Started at its first use, so in the tests' network namespace. It ends when we do."""
    ours, theirs = channel.pair()
    with theirs:
        argv = [sys.executable, "-P", "-m", __name__, program]
        env = {"LANG": LANG, "PYTHONPATH": Path(__file__).parents[2]}
        subprocess.Popen(argv, stdin=theirs, stdout=subprocess.DEVNULL, env=env, cwd="/")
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


def _as_if_executed(request, fds):
    processes.renumber([os.open(os.devnull, os.O_RDONLY), *fds])
    processes.close_all_but(*range(1 + len(fds)))
    sys.stdout = open(1, "w", errors=sys.stdout.errors, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors=sys.stderr.errors, closefd=False)  # noqa: SIM115
    os.chdir(request["cwd"])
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
    sys.argv = request["argv"]


def _agentctl():
    """Each fork still imports its own command, as the installed agentctl does."""
    from agentd.ctl.main import main

    return main


def _agentd():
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
    main = {"agentd": _agentd, "agentctl": _agentctl}[sys.argv[1]]()
    _as_if_executed(*_serve())
    sys.exit(main())
