"""A client that a third party's generator makes from the OpenAPI document works."""

import json
import os
import subprocess
import sys

import pytest

from tests.reference import api
from tests.rig.network import host_network

# In a folder of its own, because its pins conflict with ours.
GENERATOR = "openapi-python-client==0.29.1"

SCRIPT = """
import json, sys, httpx
from generated import Client, models
from generated.api.service import run_doctor
from generated.api.sessions import get_policy, run_command

socket, project = sys.argv[1:]
root = Client("http://agentd", httpx_args={"transport": httpx.HTTPTransport(uds=socket)})
session = models.StartSession(project=project, argv=["echo", "ran"])
ask = models.AskPolicy(session=session, path="file")
print(json.dumps([
    [finding.check for finding in run_doctor.sync(client=root).findings],
    get_policy.sync(client=root, body=ask, agentd_as="alice").verdict.writable,
    run_command.sync(client=root, body=models.RunCommand(session), agentd_as="alice").stdout,
]))
"""


def test_no_two_schemas_have_one_title(team):
    titles = [schema["title"] for schema in api.served_by(team)["components"]["schemas"].values()]
    assert titles and len(titles) == len(set(titles))


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_a_generated_client_runs_doctor_policy_and_a_command(team, project, tmp_path):
    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "tools")}
        argv = [sys.executable, *arguments]
        result = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    with host_network():
        python("-m", "pip", "install", "--no-compile", "--target", "tools", GENERATOR)
    (tmp_path / "openapi.json").write_text(json.dumps(api.served_by(team)))
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = "--path openapi.json --config config.json --meta none --output-path generated"
    python("-m", "openapi_python_client", "generate", "--fail-on-warning", *options.split())

    checks, writable, output = json.loads(python("-c", SCRIPT, str(team.socket), project.name))
    assert "kernel.landlock" in checks and writable and output == "ran\n"
