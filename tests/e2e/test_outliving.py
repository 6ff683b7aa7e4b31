"""Sessions outlive the daemon."""

import os
import signal
import subprocess

import pytest

from tests.rig.daemon import BIN, eventually
from tests.rig.viewer import Viewer


@pytest.fixture
def daemon(make_daemon):
    return make_daemon().start().add_people()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_same_processes_are_adopted_and_endings_are_not_missed(daemon, number):
    project = daemon.add_project(editors=["bob"])
    staying = daemon.run("alice", project)
    script = "until [ -e go ]; do sleep 0.05; done; echo last words; exit 17"
    leaving = daemon.run("bob", project, "sh", "-c", script)
    daemon.ctl("send", staying, "kept=$((6*7))")
    before = {session["id"]: session["pid"] for session in daemon.json("ps")}

    daemon.kill(number)
    (project.path / "go").touch()
    eventually(lambda: not os.path.exists(f"/proc/{before[leaving]}"))
    daemon.start()

    assert [(session["id"], session["pid"]) for session in daemon.json("ps")] == [
        (staying, before[staying])
    ]
    assert daemon.json("project", "show", project.name)["sessions"] == 1
    assert daemon.json("show", leaving)["exit_code"] == 17
    assert daemon.ctl("logs", leaving).stdout == "last words\n"
    daemon.ctl("send", staying, "echo it is $kept")
    daemon.screen_with(staying, "it is 42")
    assert daemon.json("stop", staying)["state"] == "exited"


def test_a_viewer_and_a_piped_command_do_not_notice_a_crash(daemon):
    project = daemon.add_project()
    session = daemon.run("alice", project, "rev")
    argv = daemon.command("exec", "-p", project.name, "sh", "-c", "cat; exit 5", person="alice")
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with (
        Viewer(daemon.command("attach", session), daemon.env) as viewer,
        subprocess.Popen(argv, env=daemon.env, bufsize=0, **pipes) as piped,
    ):
        viewer.type("before\r")
        viewer.expect("erofeb")
        piped.stdin.write(b"before\n")
        assert piped.stdout.readline() == b"before\n"

        daemon.kill()

        viewer.type("during\r")
        viewer.expect("gnirud")
        piped.stdin.write(b"during\n")
        piped.stdin.close()
        assert piped.stdout.readline() == b"during\n"
        daemon.start()
        assert piped.wait(60) == 5


def test_a_deadline_holds_across_a_restart(daemon):
    session = daemon.run("alice", daemon.add_project(), "sleep", "600", options=["--timeout", "3s"])
    daemon.restart()
    assert daemon.json("wait", session, "--timeout", "60s")["ended_by"] == "timeout"


def test_a_second_daemon_is_refused_the_state_folder(daemon):
    other = daemon.env | {"AGENTD_RUNTIME_DIR": str(daemon.base / "other")}
    second = subprocess.run([BIN / "agentd"], env=other, capture_output=True, text=True)

    assert second.returncode == 1
    assert f"already using {daemon.state}" in second.stderr
    assert daemon.json("status")["pid"] == daemon.process.pid
