"""`agentctl exec` behaves like the command itself."""

import random
import signal
import subprocess
import time

import pytest

from tests.rig.daemon import eventually
from tests.rig.viewer import Viewer


@pytest.fixture
def spawn(team, project):
    processes = []

    def start(*argv):
        command = team.command("exec", "-p", project.name, "--", *argv, person="alice")
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, env=team.env, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_binary_data_passes_unchanged_on_separate_streams(team, project):
    data = random.Random(1).randbytes(8 * 2**20)
    result = team.sh("alice", project, "cat; printf '\\377' >&2", input=data, text=False)
    assert (result.stdout == data, result.stderr) == (True, b"\xff")


@pytest.mark.parametrize(
    ("argv", "status"),
    [
        (["--", "sh", "-c", "exit 42"], 42),
        (["--timeout", "0.2s", "--", "sleep", "60"], 124),
        (["--read", "/no/such/folder", "--", "true"], 125),
        (["--", "/etc/passwd"], 126),
        (["--", "no-such-program"], 127),
        (["--", "sh", "-c", "kill -SEGV $$"], 139),
        (["--memory", "lots", "--", "true"], 2),
    ],
)
def test_the_exit_status_says_what_happened(team, project, argv, status):
    assert (
        team.ctl("exec", "-p", project.name, *argv, person="alice", check=False).returncode
        == status
    )


def test_a_reader_who_is_slow_holds_the_command_back(project, spawn):
    process = spawn("sh", "-c", "echo; head -c 50000000 /dev/zero; touch done")
    process.stdout.readline()
    time.sleep(0.5)
    assert not (project.path / "done").exists()
    assert len(process.stdout.read()) == 50_000_000
    assert process.wait() == 0
    assert (project.path / "done").exists()


def test_a_reader_who_leaves_gives_the_command_sigpipe(spawn):
    process = spawn("yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(30) == 128 + signal.SIGPIPE
    process.stdout = None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signals_are_passed_on(spawn, number):
    process = spawn("sh", "-c", f"trap 'echo caught; exit 9' {int(number)}; echo; sleep 60 & wait")
    process.stdout.readline()
    process.send_signal(number)
    assert (process.stdout.read(), process.wait()) == (b"caught\n", 9)


def test_killing_agentctl_ends_the_command(team, spawn):
    process = spawn("sh", "-c", "echo; sleep 600")
    process.stdout.readline()
    assert len(team.client().sessions.all()) == 1
    process.kill()
    eventually(lambda: team.client().sessions.all() == [])


def test_the_command_never_gets_the_callers_terminal(team, project):
    script = "test -t 0 || test -t 1 || test -t 2 || true </dev/tty || echo none; head -1 | rev"
    command = team.command("exec", "-p", project.name, "--", "bash", "-c", script, person="alice")
    with Viewer(command, team.env) as viewer:
        viewer.expect("none")
        viewer.type("typed\n")
        viewer.expect("depyt")
        assert viewer.finish() == 0
