"""A real gateway process, driven by a real client, with no daemon and no sessions around them.

Every name that these tests allow is pinned to loopback, so nothing is ever looked up.
"""

import itertools
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal

from agentd.gateway.client import GatewayClient
from agentd.gateway.messages import Admit, Ceiling, Configure, Endpoint, ListenerKind
from agentd.kernel import processes
from tests.rig import web

NOBODY = 65534
HOSTS = dict.fromkeys(("example.org", "www.example.org", "direct.example.org"), "127.0.0.1")
_serial = itertools.count()


class Supervisor:
    """The client's owner, and a way to call the client from a test's thread."""

    def __init__(self, folder, trusted="", **settings):
        self.folder = folder
        self.trusted = trusted
        self.settings = Configure(hosts=HOSTS, **settings)
        self.processes = []
        self.totals = []
        self.ceilings = {}

    @contextmanager
    def running(self):
        runtime = os.open(self.folder, os.O_PATH)
        with start_blocking_portal("trio") as self.portal:
            self.client = self.portal.call(GatewayClient, runtime, self.settings, self)
            task, _ = self.portal.start_task(self.client.run)
            try:
                yield self
            finally:
                task.cancel()
        for session in list(self.client._entries):  # as the kernel would, had the supervisor died
            self.client.dismiss(session)
        os.close(runtime)

    def end(self):
        for process in self.processes:
            process.kill()
            process.wait()
        log = self.folder / "log"
        assert not log.exists() or log.read_text() == ""

    def __getattr__(self, name):
        return partial(self.portal.call, getattr(self.client, name))

    async def spawn(self, line):
        argv = [sys.executable, "-m", "agentd.gateway"]
        argv += ["--uid", str(NOBODY)] if os.geteuid() == 0 else []
        with open(self.folder / "log", "a") as log:
            env = {"SSL_CERT_FILE": str(self.trusted)}
            process = subprocess.Popen(argv, stdin=line, stderr=log, cwd=self.folder, env=env)
        self.processes.append(process)
        return processes.pidfd_open(self.processes[-1].pid)

    def on_total(self, run, total):
        self.totals.append(total)

    def with_ceilings(self, run, policy):
        if (amount := self.ceilings.get(policy.session)) is None:
            return policy
        ceiling = Ceiling(amount=amount, cause="the token budget is spent", remedy="raise it")
        return policy.model_copy(update={"token_ceiling": ceiling})

    async def dial(self, request):
        return socket.socket()

    def session(self, *allowed, hold=False, **policy):
        return Session(self, Admit(session=f"s{next(_serial)}", allowed=allowed, **policy), hold)


class Session:
    PROXY = Endpoint(purpose=ListenerKind.PROXY)

    def __init__(self, supervisor, policy, hold):
        self.supervisor = supervisor
        self.policy = policy
        self.id = policy.session
        supervisor.portal.call(partial(supervisor.client.admit, policy, hold=hold))
        self.port = self.open(self.PROXY)

    def open(self, endpoint):
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        self.supervisor.add_listener(self.id, endpoint, listener)
        return port

    def change(self, **fields):
        self.policy = self.policy.model_copy(update=fields)
        self.supervisor.admit(self.policy)
        self.supervisor.settle()

    def connect(self, port=None):
        return socket.create_connection(("127.0.0.1", port or self.port), timeout=60)

    def send(self, request):
        """All that the gateway answers before it hangs up."""
        with self.connect() as connection:
            connection.sendall(request.encode() if isinstance(request, str) else request)
            return web.read_all(connection).decode()

    def get(self, url, headers="Host: x\r\n"):
        return self.send(f"GET {url} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n")

    def tunnel(self, target):
        connection = self.connect()
        connection.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        assert web.read_until(connection).startswith(b"HTTP/1.1 200")
        return connection

    def totals(self, kind):
        """The latest of each total."""
        self.supervisor.settle()
        mine = [t for t in self.supervisor.totals if t.session == self.id and type(t) is kind]
        return list({getattr(total, "destination", ""): total for total in mine}.values())

    def await_total(self, kind):
        deadline = time.monotonic() + 60
        while not (found := self.totals(kind)):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return found[0]


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return web.certify(tmp_path_factory.mktemp("tls"), "example.org")


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, certificate):
    folder = tmp_path_factory.mktemp("gateway")
    supervisor = Supervisor(folder, trusted=certificate[0])
    with supervisor.running():
        supervisor.recovered()
        yield supervisor
    supervisor.end()


@pytest.fixture
def supervisor(tmp_path):
    """Makes a supervisor that is not running yet, with a gateway of its own."""
    with ExitStack() as stack:

        def make(**settings):
            made = Supervisor(tmp_path, **settings)
            stack.callback(made.end)
            return made

        yield make


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(web.Server(*args, **options))
