from contextlib import ExitStack

import pytest

from tests.e2e.console.team import Shop
from tests.rig.console import Console, Tab, chromium
from tests.rig.scripted import scripted_daemon


@pytest.fixture(scope="session")
def console():
    """Of a daemon that knows the agent `scripted`, and that a test may restart."""
    with scripted_daemon() as daemon, Console(daemon) as running:
        yield running


@pytest.fixture
def daemon(console):
    yield console.daemon
    sessions = console.daemon.client().sessions
    for session in sessions.all():
        sessions.stop(session.id, grace=0)


@pytest.fixture
def project(daemon):
    return daemon.add_project("alice", editors=["bob"], readers=["carol"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def tab_of(browser, console):
    with ExitStack() as tabs:
        yield lambda person, **options: tabs.enter_context(Tab(browser, console, person, **options))


@pytest.fixture
def shop(daemon):
    return Shop(daemon)
