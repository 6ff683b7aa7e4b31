"""Helpers for tests of what goes through a daemon's gateway."""

import os
import select
import signal
import socket
from contextlib import contextmanager
from pathlib import Path

from agentd.agents.catalog import Catalog
from agentd.client.secrets import SecretCalls
from agentd.client.service import ServiceCalls
from agentd.client.usage import UsageCalls
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import StartSession
from agentd.protocol.usage import Grouping
from tests.rig.daemon import TIMEOUT, eventually

CALL = (
    "curl -sS -H x-api-key:$ANTHROPIC_API_KEY -d '{\"messages\": []}'"
    ' "$ANTHROPIC_BASE_URL/v1/messages"'
)
"""One model call, as a script in a session makes it."""
CURL = "curl -sS --noproxy '' --max-time 60"
"""Through the proxy, to a loopback address too."""


def pinned_hosts():
    """Settings that put the tests' names, and the profiles', on loopback: none is looked up."""
    names = {"example.org", "www.example.org", "git.example.org"}
    for profile in Catalog(Path("/nonexistent")).all():
        names.update(host for host in profile.hosts if not host.startswith("*"))
    return "[network.hosts]\n" + "".join(f'"{name}" = "127.0.0.1"\n' for name in sorted(names))


def providers_at(url):
    return f'[providers]\nanthropic = "{url}"\nopenai = "{url}"\ngemini = "{url}"\n'


@contextmanager
def reloaded(daemon, settings):
    """For the block, the daemon has these settings instead. Cheaper than another daemon."""
    before, service = daemon.config.read_text(), ServiceCalls(daemon.client().connection)
    daemon.config.write_text(settings)
    try:
        service.reload()
        yield
    finally:
        daemon.config.write_text(before)
        service.reload()


def set_key(daemon, project, value="dummy-real-key", name="anthropic"):
    SecretCalls(daemon.client().connection).set(Scope.PROJECT, project.name, name, value)


def usage_of(daemon, project):
    sums = UsageCalls(daemon.client().connection).sums([Grouping.PROJECT])
    return next(row for row in sums if row.project == project.name)


def sh(daemon, person, project, script, **options):
    """As `Daemon.sh`, through the Python client, which is quicker."""
    request = StartSession(project.name, argv=("bash", "-c", script), **options)
    return daemon.client(person).sessions.run(request)


class Shell:
    """A session that runs one script after another."""

    def __init__(self, daemon, person, project, **options):
        request = StartSession(project.name, argv=("bash",), **options)
        piped = daemon.client(person).sessions.start_piped(request)
        self.id = piped.session.id
        self._piped = piped
        self._output = open(piped.stdout)  # noqa: SIM115

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._output.close()
        for descriptor in (self._piped.stdin, self._piped.stderr, self._piped.lifeline):
            os.close(descriptor)

    def run(self, script):
        os.write(self._piped.stdin, f"{{ {script}\n}} 2>&1 </dev/null; echo; echo END\n".encode())
        lines = []
        while (line := self._output.readline()) not in ("END\n", ""):
            lines.append(line)
        return "".join(lines).strip()


def gateway_pid(daemon):
    """Of the process that listens on this daemon's gateway socket."""

    def ask():
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
            if probe.connect_ex(str(daemon.runtime / "gateway.sock")):
                return None
            return probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)

    return eventually(ask)


def kill_gateway(daemon):
    """Returns when it is dead."""
    pidfd = os.pidfd_open(gateway_pid(daemon))
    signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    assert select.select([pidfd], [], [], TIMEOUT)[0]
    os.close(pidfd)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=TIMEOUT)
