import os
import subprocess
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.rig import clis, gated, web
from tests.rig.daemon import Daemon
from tests.rig.provider import Provider

GRANTABLE = (clis.CACHE, Path(httpx.__file__).parents[1], sysconfig.get_path("purelib"))
SETTINGS = f"""
[folders]
grantable = {[str(folder) for folder in GRANTABLE]}

[limits]
memory = "4G"
ceiling.memory = "8G"

[network]
allow = ["127.0.0.1:443", "127.0.0.1:22"]
ceiling = ["example.org:*", "*.example.org:*", "127.0.0.1:*"]
host_ports = [5432]
"""


@pytest.fixture(scope="session")
def shared_provider():
    with Provider() as running:
        yield running


@pytest.fixture
def provider(shared_provider):
    shared_provider.requests.clear()
    return shared_provider


@pytest.fixture(scope="session")
def shared_daemon(shared_provider):
    """Here `team` is a daemon whose settings know the mocks."""
    if os.geteuid() != 0:
        pytest.skip("it takes root to run sessions as several uids")
    base = Path(tempfile.mkdtemp(prefix="agentd-test-", dir="/var/tmp"))
    base.chmod(0o755)
    settings = SETTINGS + gated.pinned_hosts() + gated.providers_at(shared_provider.url)
    daemon = Daemon(base, settings).start().add_people()
    yield daemon
    daemon.close()
    assert "".join(log.read_text() for log in daemon.state.glob("gateway.log*")) == ""
    subprocess.run(["rm", "-rf", "--one-file-system", base], check=True)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(web.Server(*args, **options))


@pytest.fixture
def site(serve):
    """The host and port of a web server that says hello."""

    def hello(connection):
        web.read_request(connection)
        connection.sendall(web.reply(b"hello", headers="Connection: close\r\n"))

    return f"127.0.0.1:{serve(hello).port}"
