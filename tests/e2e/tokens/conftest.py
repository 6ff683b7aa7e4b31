import pytest

from agentd.protocol.people import AddPerson
from tests.rig.daemon import LOGINS
from tests.rig.scripted import install_in_home, scripted_daemon

SETTINGS = '[network]\nhost_ports = [5432]\nceiling = ["127.0.0.1:5432", "example.org"]\n'


@pytest.fixture(scope="session")
def token_daemon():
    with scripted_daemon(SETTINGS) as daemon:
        daemon.client().people.add(AddPerson("ada", admin=True))
        for person in LOGINS:
            install_in_home(daemon, person)
        yield daemon


@pytest.fixture
def daemon(token_daemon):
    """It knows the agent `scripted` and the administrator ada, and a test may restart it."""
    yield token_daemon
    sessions = token_daemon.client().sessions
    for session in sessions.all():
        sessions.stop(session.id, grace=0)


@pytest.fixture
def project(daemon):
    return daemon.add_project("alice", editors=["bob"], readers=["carol"])
