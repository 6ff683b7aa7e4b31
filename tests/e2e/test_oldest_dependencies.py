"""The lowest version that pyproject.toml allows of each dependency really works."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.rig.network import host_network

CHECKOUT = Path(__file__).parents[2]
TOOLS = ("pytest", "pytest-timeout", "pytest-trio", "pytest-xdist")
# Between them, these use every dependency.
TESTS = ("bridge", "daily_use", "exec", "hints", "odd_requests", "reload_and_metrics", "top")


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_oldest_allowed_dependencies_pass_the_tests(scratch):
    allowed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [requirement.split(",")[0].replace(">=", "==") for requirement in allowed]
    python = scratch / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    with host_network():
        subprocess.run([python, "-m", "pip", "install", CHECKOUT, *oldest, *TOOLS], check=True)
        # That run leaves the host's network itself, and comes back only to install agent CLIs.
        files = [f"tests/e2e/test_{name}.py" for name in TESTS]
        subprocess.run([python, "-m", "pytest", "-q", *files], cwd=CHECKOUT, check=True)
