import pytest

from tests.rig.jobs import Desk
from tests.rig.scripted import scripted_daemon


@pytest.fixture(scope="module")
def module_daemon():
    with scripted_daemon("[jobs]\nparallel = 2\nbackoff = 0.05\n") as daemon:
        yield daemon


@pytest.fixture
def daemon(module_daemon):
    """It runs two jobs at once and knows the agent `scripted`. A test may restart it."""
    yield module_daemon
    root = module_daemon.client()
    if left := [job.id for job in root.jobs.all(states=["queued", "running"], limit=1000)]:
        root.jobs.cancel(left)
        root.jobs.wait(left)
    for session in root.sessions.all():
        root.sessions.stop(session.id, grace=0)


@pytest.fixture
def project(daemon):
    return daemon.add_project("alice", editors=["bob"], readers=["carol"])


@pytest.fixture
def alice(daemon):
    return Desk(daemon, "alice")


@pytest.fixture
def bob(daemon):
    return Desk(daemon, "bob")
