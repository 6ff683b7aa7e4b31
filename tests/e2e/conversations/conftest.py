import pytest

from tests.rig.scripted import Talk, scripted_daemon


@pytest.fixture(scope="module")
def module_daemon():
    with scripted_daemon() as daemon:
        yield daemon


@pytest.fixture
def daemon(module_daemon):
    """It knows the agent `scripted`, and a test may restart it."""
    yield module_daemon
    sessions = module_daemon.client().sessions
    for session in sessions.all():
        sessions.stop(session.id, grace=0)


@pytest.fixture
def project(daemon):
    return daemon.add_project("alice", editors=["bob"], readers=["carol"])


@pytest.fixture
def talk(daemon, project):
    return Talk(daemon, project)
