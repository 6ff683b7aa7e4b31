"""A view that was begun ahead shows the host as it is at the start, and changes atomically."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from agentd.kernel import processes
from agentd.kernel.beneath import closing
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS, TIMEOUT, Daemon, eventually, give
from tests.rig.folders import outside, shared
from tests.rig.scratch import scratch_as_root


@pytest.fixture(scope="module")
def host():
    """A daemon with mounts of its own, that shows sessions a folder as if it were in /etc."""
    with scratch_as_root() as base:
        for name in ("file", "folder/inner/old"):
            (base / "shown" / name).parent.mkdir(parents=True, exist_ok=True)
            (base / "shown" / name).write_text("old")
        settings = f'[folders]\netc = ["{base}/shown/file", "{base}/shown/folder"]\n'
        daemon = Daemon(base, settings).start(mounts="true").add_people()
        yield daemon
        daemon.close()


def children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def spare_programs(daemon):
    """The processes that wait to become a program, once no more are being made."""

    def waiting():
        launchers = children(daemon.process.pid)
        inits = [pid for launcher in launchers for pid in children(launcher)]
        mounted = [pid for pid in inits if not os.path.exists(f"/proc/{pid}/root/etc/passwd")]
        programs = [int(pid) for init in mounted for pid in children(init)]
        return len(mounted) == len(programs) == 2 and programs  # a third would still be mounting

    def steadily():
        try:
            return waiting()
        except (FileNotFoundError, ProcessLookupError):
            return False

    return eventually(steadily)


def output(daemon, *argv):
    request = StartSession(daemon.add_project().name, argv=argv)
    result = daemon.client("alice").sessions.run(request)
    assert result.session.exit_code == 0, result
    return result.stdout


def test_a_system_file_that_was_replaced_is_seen_by_the_next_session(host):
    shown = host.base / "shown/file"
    assert output(host, "cat", str(shown)) == "old"
    spare_programs(host)
    (host.base / "draft").write_text("new")
    (host.base / "draft").rename(shown)
    assert output(host, "cat", str(shown)) == "new"


def test_a_mount_that_was_made_since_is_seen_by_the_next_session(host):
    inner = host.base / "shown/folder/inner"
    assert output(host, "ls", str(inner)) == "old\n"
    spare_programs(host)
    mount = ["mount", "-t", "tmpfs", "later", inner]
    subprocess.run(["nsenter", "--mount", "-t", str(host.process.pid), *mount], check=True)
    assert output(host, "ls", str(inner)) == ""


def test_a_writable_folder_above_a_system_file_leaves_that_read_only(host):
    shown = give(host.base / "shown", LOGINS["alice"])
    (shown / "file").chmod(0o666)
    script = f"touch {shown}/other && echo wrote; echo x >> {shown}/file"
    result = host.sh("alice", host.add_project(), script, "--write", shown, check=False)
    assert result.stdout == "wrote\n" and "Read-only file system" in result.stderr


def test_a_spare_that_was_killed_costs_no_start(host):
    for pid in spare_programs(host):
        with closing(processes.pidfd_open(pid)) as pidfd:
            processes.send_signal(pidfd, signal.SIGKILL)
            eventually(lambda: processes.has_exited(pidfd))
    assert output(host, "echo", "ran") == "ran\n"


def test_a_daemon_that_may_not_set_up_a_loopback_says_so_and_stays_up(make_daemon):
    daemon = make_daemon().start("setpriv", "--bounding-set=-net_admin").add_people()
    start = ("exec", "-p", daemon.add_project().name, "true")
    assert "CAP_NET_ADMIN" in daemon.refused(*start, person="alice", status=125)
    assert daemon.json("ps") == []


def test_an_unforeseen_failure_costs_that_start_and_not_the_daemon(make_daemon):
    daemon = make_daemon()
    broken = daemon.base / "broken"
    (daemon.base / "sitecustomize.py").write_text(
        "import os, secrets; works = secrets.token_hex\n"
        f"secrets.token_hex = lambda n: os.lacking if os.path.exists('{broken}') else works(n)"
    )
    daemon.env["PYTHONPATH"] = str(daemon.base)
    project = daemon.start().add_people().add_project()
    broken.touch()

    eventually(lambda: daemon.sh("alice", project, "true", check=False).returncode == 125)
    eventually(lambda: "cannot prepare a session" in daemon.log.read_text())
    broken.unlink()

    assert daemon.sh("alice", project, "echo ran").stdout == "ran\n"
    daemon.log.write_text("")  # of the tracebacks that were asked for


def test_a_folder_that_is_composed_anew_is_never_seen_half_made(team):
    programs = team.folder("alice")
    shutil.copy(Path(__file__).parents[1] / "rig/stand_ins/cursor-agent", programs)
    give(programs, LOGINS["alice"])
    project = shared(team, {".cursor/rules/own.mdc": "own"}, prompts={"": "COMPOSED"})
    request = StartSession(project.name, agent="cursor", search_path=(str(programs),))
    session = team.client("alice").sessions.start(request)
    view = Path(f"/proc/{session.pid}/root{project.path}/.cursor")

    deadline = time.monotonic() + TIMEOUT
    for number in range(10):
        outside(project, f"touch .cursor/{number}")
        while True:
            has_come = (view / str(number)).exists()
            assert "COMPOSED" in (view / "rules/agentd.mdc").read_text()
            assert time.monotonic() < deadline
            if has_come:
                break
