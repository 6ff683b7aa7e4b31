import sysconfig
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.rig import clis, gated, web
from tests.rig.hosting import own_daemon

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
def shared_daemon(shared_provider):
    """Here `team` is a daemon whose settings know the mocks."""
    settings = SETTINGS + gated.pinned_hosts() + gated.providers_at(shared_provider.url)
    with own_daemon(settings) as daemon:
        yield daemon
        assert "".join(log.read_text() for log in daemon.state.glob("gateway.log*")) == ""


@pytest.fixture
def team_with(team):
    """The shared daemon, with other settings until the test ends."""
    with ExitStack() as stack:

        def reload(settings):
            stack.enter_context(gated.reloaded(team, settings))
            return team

        yield reload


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


@pytest.fixture
def one_day():
    """Budgets start afresh at midnight, so a test of one begins well before it, or after."""
    if (left := -time.time() % 86400) < 90:
        time.sleep(left)
