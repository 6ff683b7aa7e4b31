"""A headless turn outlives the daemon, and leaves a transcript and a log."""

import os
import signal
import subprocess

import pytest

from agentd.protocol.secrets import Scope
from tests.rig.daemon import TIMEOUT, eventually
from tests.rig.scripted import host_of, text_of

HALVES = """py:
Path("first").touch(); wait_for("go"); Path("second").touch()
print(os.environ["S"], "done")"""


@pytest.fixture
def asking(daemon, project):
    """An `agentctl ask` that is halfway through its edits, and its session."""
    daemon.client().secrets.set(Scope.PERSON, "alice", "S", "hunter2-hunter3")
    arguments = "ask", project.name, HALVES, "-a", "scripted", "--secret", "S"
    command = daemon.command(*arguments, person="alice")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, env=daemon.env, text=True, **pipes) as process:
        eventually((project.path / "first").exists)
        [session] = daemon.client().sessions.all()
        eventually(lambda: daemon.client().conversations.transcript(session.id))
        yield process, session.id
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_it_answers_though_it_ended_while_no_daemon_ran(daemon, project, asking, number):
    process, name = asking
    pid = daemon.client().sessions.get(name).pid

    daemon.kill(number)
    (project.path / "go").touch()
    eventually(lambda: not os.path.exists(f"/proc/{pid}/exe"))
    daemon.start()

    reply = f"{'*' * 15} done"
    assert (process.communicate(timeout=TIMEOUT)[0], process.returncode) == (f"{reply}\n", 0)
    assert (project.path / "second").exists()
    events = list(daemon.client().conversations.events(name))
    assert (events[0].text, text_of(events), events[-1].reason) == (HALVES, reply, "completed")
    assert daemon.ctl("logs", name).stdout.strip() == reply


def test_it_ends_with_its_caller_and_says_so(daemon, asking):
    process, name = asking
    process.kill()
    assert eventually(lambda: daemon.client().sessions.get(name).ended_by) == "caller_left"
    assert list(daemon.client().conversations.events(name))[-1].reason == "interrupted"


def test_the_death_of_the_host_is_named(daemon, asking):
    process, _ = asking
    os.kill(host_of(daemon), signal.SIGKILL)
    assert "host_lost" in process.communicate(timeout=TIMEOUT)[1]


def test_a_readers_failed_turn_has_its_output_in_the_log(daemon, project):
    script = "py: print('half'); sys.exit('broken')"
    arguments = "ask", project.name, script, "-a", "scripted"
    assert "status 1" in daemon.refused(*arguments, person="carol")
    assert daemon.ctl("logs", "ask-1", person="carol").stdout.split() == ["half", "broken"]
