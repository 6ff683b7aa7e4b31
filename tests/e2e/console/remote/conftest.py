import pytest

from agentd.protocol.sessions import StartSession
from tests.rig.console import Console
from tests.rig.daemon import unique
from tests.rig.laptop import Laptop
from tests.rig.scripted import install_in_home
from tests.rig.web import certify


@pytest.fixture(scope="session")
def secure(console, tmp_path_factory):
    """A second console of that daemon, with TLS."""
    folder, daemon = tmp_path_factory.mktemp("tls"), console.daemon
    certificate, _ = certify(folder, "localhost")
    port = daemon.client().daemon.console().ports[-4]
    tls = "--tls-cert", certificate, "--tls-key", folder / "key.pem"
    url = f"https://localhost:{port}"
    install_in_home(daemon, "alice")
    with Console(daemon, *tls, "--url", url, listen=f"127.0.0.1:{port}") as running:
        running.certificate = certificate
        yield running


@pytest.fixture
def laptop(secure, daemon, tmp_path):
    return Laptop(secure, tmp_path)


@pytest.fixture
def http(laptop):
    with laptop.http() as client:
        yield client


@pytest.fixture
def session(daemon, project):
    """The name of a live session, with a shell on its terminal."""
    request = StartSession(project.name, argv=("sh",), name=unique("live"), checkpoint=False)
    return daemon.client("alice").sessions.start(request).name
