"""The worker reaches a server that wants TLS, a certificate and an API key, and no other way."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.rig import clis, modes
from tests.rig.cluster import Host, Temporal
from tests.rig.daemon import LOGINS, give
from tests.rig.jobs import Desk, command
from tests.rig.scratch import scratch_as_root
from tests.rig.web import certify_as_a_company

pytestmark = pytest.mark.slow

FRONT = Path(clis.__file__).with_name("grpc_front.mjs")


@pytest.fixture(scope="module")
def host():
    with scratch_as_root() as base, ExitStack() as cleanup:
        temporal = Temporal(base).start()
        cleanup.callback(temporal.kill)
        certify_as_a_company(base)
        (base / "api-key").write_bytes(b"\xef\xbb\xbfdummy-key\r\n")
        (base / "wrong-key").write_text("another")
        argv = [clis.node(), FRONT, base, temporal.address, "dummy-key"]
        front = cleanup.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
        cleanup.callback(front.kill)
        host = Host(base, "only")
        host.config.write_text(
            f'[cluster]\nserver = "127.0.0.1:{front.stdout.readline().strip()}"\n'
            f'tls_ca = "{base}/ca.pem"\napi_key_file = "{base}/api-key"\n'
            f'tls_cert = "{base}/site.pem"\ntls_key = "{base}/site.key"\n'
        )
        cleanup.callback(host.leave)
        yield host.start().add_people()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("/api-key", "/wrong-key", "wrong key"),
        ("/api-key", "/missing", "cannot read"),
        ("tls_ca", "# tls_ca", "UnknownIssuer"),
    ],
)
def test_a_worker_with_wrong_credentials_ends_and_says_why(host, old, new, cause):
    with host.with_settings(old, new):
        assert cause in host.refused("cluster", "worker")


def test_a_worker_with_the_right_ones_carries_jobs(host):
    host.start_worker()
    assert Desk(host).run(command("true"), host.add_project()).state == "succeeded"


def test_a_daemon_and_a_worker_without_root_carry_jobs(scratch):
    with ExitStack() as cleanup:
        temporal = Temporal(scratch).start()
        cleanup.callback(temporal.kill)
        host = Host(scratch, "own", uid=LOGINS["alice"])
        host.config.write_text(f'[cluster]\nserver = "{temporal.address}"\n')
        give(host.base, host.uid)
        cleanup.callback(host.leave)
        host.start().start_worker()
        _, person, project = modes.alices(host)

        assert Desk(host, person).run(command("true"), project).state == "succeeded"
