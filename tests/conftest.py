"""Fixtures for every test. Those that start a daemon need root."""

import gc
import os
import signal
from contextlib import ExitStack

import pytest

from tests.rig import network
from tests.rig.daemon import Daemon, unique
from tests.rig.provider import Provider
from tests.rig.scratch import scratch_as_root


def pytest_configure(config):
    os.umask(0o022)
    # Under nohup or `&` these are ignored, and all that we start would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    Daemon.preloaded = True
    # Not the process that only starts xdist's workers: they need a way back, to install packages.
    starts_workers = config.getoption("numprocesses") and not hasattr(config, "workerinput")
    if os.geteuid() == 0 and not starts_workers:
        network.leave_the_host()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported now stays to the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("variant") and not item.get_closest_marker("representative"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def scratch():
    """A folder that other uids can enter, as pytest's own cannot be."""
    with scratch_as_root() as path:
        yield path


@pytest.fixture
def make_daemon(scratch):
    """Daemons of the test's own, not yet started: for other settings, or to be killed."""
    with ExitStack() as daemons:

        def make(settings="", **options):
            daemon = Daemon(scratch / unique("daemon"), settings, **options)
            daemons.callback(daemon.close)
            return daemon

        yield make


@pytest.fixture(scope="session")
def shared_provider():
    with Provider() as running:
        yield running


@pytest.fixture
def provider(shared_provider):
    shared_provider.requests.clear()
    return shared_provider


@pytest.fixture(scope="session")
def shared_daemon():
    with scratch_as_root() as path:
        daemon = Daemon(path)
        daemon.installed = True  # most tests meet the installed command
        yield daemon.start().add_people()
        daemon.close()


@pytest.fixture
def team(shared_daemon):
    """A daemon that many tests use in turn, with the people alice, bob and carol."""
    yield shared_daemon
    sessions = shared_daemon.client().sessions
    for session in sessions.all():
        sessions.stop(session.id, grace=0)


@pytest.fixture
def project(team):
    """A new, empty project of alice's, which bob edits and carol reads."""
    return team.add_project("alice", editors=["bob"], readers=["carol"])
