"""Things that go wrong under a running daemon. Each gives a clear error, and it recovers."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from agentd.protocol.messages import Send
from tests.rig.daemon import BIN, TIMEOUT, eventually
from tests.rig.hosting import mounted, own_daemon


@pytest.fixture(scope="module")
def own():
    with own_daemon() as daemon:
        yield daemon


def answers(daemon, session, word):
    daemon.client().messages.send(session, Send(f"echo {word}-$((6 * 7))"))
    return daemon.screen_with(session, f"{word}-42")


def command_line(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def test_a_killed_launcher_is_replaced_and_ends_no_session(own):
    project = own.add_project()
    session = own.run("alice", project, "sh")
    children = Path(f"/proc/{own.process.pid}/task/{own.process.pid}/children").read_text().split()
    (launcher,) = [int(pid) for pid in children if b"forkserver" in command_line(pid)]

    os.kill(launcher, signal.SIGKILL)
    eventually(lambda: not command_line(launcher))

    assert [own.sh("alice", project, "echo new").stdout for _ in range(2)] == ["new\n"] * 2
    assert answers(own, session, "old")
    own.client().sessions.stop(session, grace=0)


def test_a_killed_tmux_server_ends_only_its_own_sessions_and_says_so(own):
    project = own.add_project(editors=["bob"])
    alices, bobs = (own.run(person, project, "sh") for person in ("alice", "bob"))
    uid = own.client().people.get("alice").uid
    helpers = Path(own.client().daemon.status().cgroup, "helpers/cgroup.procs").read_text().split()
    for pid in helpers:
        with suppress(FileNotFoundError, ProcessLookupError):
            is_server = Path(f"/proc/{pid}/comm").read_text() == "tmux: server\n"
            if is_server and os.stat(f"/proc/{pid}").st_uid == uid:
                os.kill(int(pid), signal.SIGKILL)

    assert own.client().sessions.wait(alices, timeout=TIMEOUT).ended_by == "terminal_lost"
    assert "has ended" in own.refused("send", alices, "hello")
    assert answers(own, bobs, "bob")
    assert answers(own, own.run("alice", project, "sh"), "again")


def test_a_vanished_project_folder_is_named_and_is_tidied_once_it_is_back(own):
    project = own.add_project(files={"AGENTS.md": "ours\n", "prompt": "Be brief.\n"})
    own.ctl("project", "set", project.name, "--prompt-file", project.path / "prompt")
    session = own.run("alice", project, "sleep", "600")
    assert "Be brief." in (project.path / "AGENTS.md").read_text()

    elsewhere = project.path.rename(project.path.with_name("elsewhere"))

    refusal = own.refused("exec", "-p", project.name, "true", person="alice", status=125)
    assert str(project.path) in refusal and "project set" in refusal
    own.restart()
    own.ctl("stop", session)
    assert not project.path.exists()

    own.ctl("project", "set", project.name, "--path", elsewhere)
    own.ctl("stop", own.run("alice", project, "sleep", "600"))
    assert own.json("leases") == [] and (elsewhere / "AGENTS.md").read_text() == "ours\n"


def test_on_a_full_disk_a_start_says_why_and_stopping_and_revoking_work(make_daemon):
    daemon = make_daemon()
    daemon.state.mkdir()
    with mounted("tmpfs", daemon.state, "size=16m,mode=700"):
        project = daemon.start().add_people().add_project(editors=["bob"])
        alices, bobs, spared = (daemon.run(who, project, "sh") for who in ("alice", "bob", "alice"))
        filler = daemon.state / "filler"
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(16 * 2**20))

        assert "disk" in daemon.refused("run", "-d", "-p", project.name, person="alice")
        daemon.ctl("stop", alices, person="alice")
        daemon.ctl("project", "unshare", project.name, "bob", person="alice")
        with suppress(OSError), filler.open("ab") as more:
            more.write(bytes(2**20))
        daemon.restart()

        assert daemon.client().sessions.wait(bobs, timeout=TIMEOUT).state == "exited"
        assert daemon.client("bob").projects.all() == []
        filler.unlink()
        assert answers(daemon, spared, "spared")
        assert daemon.sh("alice", project, "echo room").stdout == "room\n"
        daemon.close()


@pytest.mark.parametrize("ending", ["database.close()", "os._exit(0)"], ids=["stopped", "crashed"])
def test_a_newer_versions_state_is_refused_untouched(make_daemon, ending):
    daemon = make_daemon()
    daemon.state.mkdir(0o700)
    (daemon.state / "agentd-state.lock").touch()
    newer = (
        "import os, sqlite3; database = sqlite3.connect('agentd.db');"
        f"database.executescript('PRAGMA journal_mode = WAL; PRAGMA user_version = 9999'); {ending}"
    )
    subprocess.run([sys.executable, "-c", newer], cwd=daemon.state, check=True)

    def contents():  # but for SQLite's index of its log, which any reader rebuilds
        return {f.name: f.suffix != ".db-shm" and f.read_bytes() for f in daemon.state.iterdir()}

    before = contents()
    result = subprocess.run(
        [BIN / "agentd", "--config", daemon.config], env=daemon.env, capture_output=True, text=True
    )

    assert result.returncode == 1 and "from a newer agentd" in result.stderr
    assert contents() == before
