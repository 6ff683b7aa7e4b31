"""What pip builds from a git URL installs outside the checkout, and does the main job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.daemon import Daemon
from tests.rig.network import host_network

CHECKOUT = Path(__file__).parents[2]


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(folder):
    return {
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


@pytest.mark.timeout(600)
def test_an_install_has_every_file_and_runs_two_sessions(scratch):
    copy, venv = scratch / "copy", scratch / "venv"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "dist")
    shutil.copytree(CHECKOUT, copy, ignore=ignored)
    commit = "git init -q && git add -A && git -c user.name=t -c user.email=t commit -qm all"
    run("sh", "-c", commit, cwd=copy)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    with host_network():
        run(*pip, "wheel", "--no-deps", "-w", scratch, f"git+file://{copy}")
        (wheel,) = scratch.glob("agentd_supervisor-*.whl")
        install = ("--python", venv / "bin/python", "install", "--no-compile")
        run(*pip, *install, "-c", CHECKOUT / "constraints.txt", wheel)
    shutil.rmtree(copy)

    (package,) = venv.glob("lib/*/site-packages/agentd")
    assert files_in(CHECKOUT / "agentd") <= files_in(package)
    for folder in ("etc", "systemd"):
        assert files_in(CHECKOUT / folder) == files_in(package / "share" / folder)
    env = Daemon(scratch / "daemon").env | {"PATH": f"{venv}/bin{os.pathsep}/usr/bin:/bin"}
    assert run(CHECKOUT / "scripts/walk-through", env=env, cwd="/").count("\nok: ") == 6
