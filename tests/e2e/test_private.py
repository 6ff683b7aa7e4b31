"""With no daemon installed, agentctl starts one for its caller: with root, and without."""

import contextlib
import os
import re
import select
import signal
import socket
import sqlite3
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from agentd.kernel.beneath import closing
from agentd.store.database import FILE_NAME
from tests.rig.daemon import LOGINS, STRANGER, TIMEOUT, Daemon, eventually, give
from tests.rig.probes import outcomes
from tests.rig.repositories import commit_all
from tests.rig.schedules import YEARLY
from tests.rig.viewer import Viewer

ALICE = LOGINS["alice"]
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(
    params=[pytest.param(0, marks=pytest.mark.variant), ALICE], ids=["root", "rootless"]
)
def unstarted(request, scratch):
    daemon = Daemon(scratch / "private", uid=request.param)
    yield daemon
    daemon.ctl("shutdown", "--stop-sessions", check=False)
    assert "Traceback" not in (daemon.state / "daemon.log").read_text()


@pytest.mark.representative
def test_first_use_starts_one_daemon_and_registers_the_folder(unstarted):
    folder = unstarted.folder("alice")

    def touch(name):
        return unstarted.ctl("exec", "--", "sh", "-c", f"touch {name}; id -u", cwd=folder).stdout

    with ThreadPoolExecutor(2) as pool:
        (uid,) = set(pool.map(touch, ["one", "two"]))

    assert int(uid) != 0
    assert {path.name: path.stat().st_uid for path in folder.iterdir()} == {
        "one": ALICE,
        "two": ALICE,
    }
    assert [project["path"] for project in unstarted.json("project", "list")] == [str(folder)]
    assert unstarted.json("status")["private"]
    assert re.search("no slot|Permission denied", unstarted.refused("ps", uid=STRANGER))
    assert "daemon's own" in unstarted.refused("exec", "true", cwd=unstarted.base, status=125)


@pytest.mark.slow
def test_after_a_power_cut_a_look_at_the_past_starts_the_daemon(unstarted):
    assert unstarted.refused("ps", "--all") and not unstarted.state.exists()
    start = "run", "-d", "-n", "job", "--", "sh", "-c", "echo last words; sleep 600"
    unstarted.ctl(*start, cwd=unstarted.folder("alice"))
    eventually(lambda: any(log.read_text() for log in unstarted.state.glob("sessions/*/output")))
    init, daemon = unstarted.json("show", "job")["pid"], unstarted.json("status")["pid"]
    (tmux_socket,) = unstarted.runtime.rglob("tmux*.sock")
    for opened in [*map(os.pidfd_open, (daemon, init, serving(tmux_socket)))]:
        with closing(opened) as process:
            signal.pidfd_send_signal(process, signal.SIGKILL)
            select.select([process], [], [], TIMEOUT)

    assert unstarted.ctl("logs", "job").stdout == "last words\n"
    unstarted.ctl("shutdown")
    assert [(s["name"], s["state"]) for s in unstarted.json("ps", "--all")] == [("job", "exited")]


@pytest.mark.slow
def test_a_schedule_catches_up_when_its_private_daemon_is_started_again(unstarted):
    folder = unstarted.folder("alice")
    add = "schedule", "add", "yearly", "--cron", YEARLY, "-p", folder, "--", "touch", "ran"
    assert "only while your private daemon" in unstarted.ctl(*add).stderr
    unstarted.ctl("shutdown")
    with contextlib.closing(sqlite3.connect(unstarted.state / FILE_NAME)) as database, database:
        database.execute("UPDATE schedules SET due = 1")

    assert "yearly" in unstarted.ctl("schedule", "list").stdout
    eventually((folder / "ran").exists)


def test_defaults_worktrees_ports_and_file_grants_work_on_a_private_daemon(unstarted):
    files = {".gitignore": ".env\n", ".worktreeinclude": ".env\n", "a": "a\n"}
    folder = commit_all(unstarted.folder("alice", files))
    (folder / ".env").write_text("KEY\n")
    notes = unstarted.folder("alice", {"file": "old", "draft": "new"})
    ctl = partial(unstarted.ctl, cwd=give(folder, ALICE))

    ctl("run", "-d", "-n", "web", "--read", notes / "file", "--", "socat", "TCP-LISTEN:3000", "-")
    eventually(lambda: unstarted.json("show", "web")["ports"] == [3000])
    (notes / "draft").rename(notes / "file")
    eventually(lambda: ctl("shell", "web", "cat", notes / "file", check=False).stdout == "new")
    ctl("stop", "web")

    (project,) = unstarted.json("project", "list")
    ctl("project", "defaults", project["name"], "--env", "WORD=saved")
    for branch in ("won", "lost"):
        script = f"echo {branch} $WORD $(cat .env) >> a; git commit -qam {branch}"
        ctl("exec", "--worktree", branch, "--", "sh", "-c", script)
    assert [each["ahead"] for each in unstarted.json("worktree", "list")] == [1, 1]
    ctl("worktree", "merge", "won")
    ctl("worktree", "discard", "lost")
    assert (folder / "a").read_text() == "a\nwon saved KEY\n"
    assert unstarted.json("worktree", "list") == []


def serving(path):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(path))
        return struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def test_without_root_the_walls_and_the_terminal_are_the_same(make_daemon):
    daemon = make_daemon(uid=ALICE).start()
    (person,) = daemon.client().people.all()
    project = daemon.add_project(person.name, path=daemon.folder("alice"))
    outside = daemon.folder("alice", {"secret": "text"})
    probes = {
        "write": "touch('file')",
        "read outside": f"read('{outside}/secret')",
        "control socket": f"connect('{daemon.socket}')",
        "setuid": "os.chmod('file', 0o4755)",
        "mount": "call('mount', b'x', b'/tmp', b'tmpfs', 0, 0)",
        "trace init": "call('ptrace', 0x4206, 1, 0, 0)",
        "change etc": "os.chmod('/etc/passwd', 0o666)",
        "capabilities": "assert b'CapPrm:\\t' + b'0' * 16 in read('/proc/self/status')",
        "loopback": "s = socket.create_server(('', 8080)); socket.create_connection(('0', 8080))",
    }
    assert outcomes(daemon, person.name, project, probes) == {
        "write": "ok",
        "read outside": "ENOENT",
        "control socket": "ENOENT",
        "setuid": "EPERM",
        "mount": "ENOSYS",
        "trace init": "EPERM",
        "change etc": "EROFS",
        "capabilities": "ok",
        "loopback": "ok",
    }

    with Viewer(daemon.command("run", "-n", "work"), daemon.env, cwd=project.path) as viewer:
        viewer.expect("$ ")
        viewer.type("sh -c 'echo be$?gun; exec sleep 600'\r")
        viewer.expect("be0gun")
        viewer.type("\x1a")
        viewer.expect("Stopped")
    daemon.restart()
    daemon.ctl("send", "work", "echo $((6*7))")
    daemon.screen_with("work", "42")

    assert "cannot be enforced" in daemon.refused(
        "exec", "-p", project.name, "--memory", "1G", "true", status=125
    )
    assert "only the person" in daemon.refused("person", "add", "bob")


def test_the_first_run_proposes_the_toolchains_once(unstarted):
    folder = unstarted.folder("alice")
    tool = Path(unstarted.env["HOME"], ".cargo/bin/cargo")
    tool.parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\necho from the host\n")
    tool.chmod(0o755)
    os.chown(tool.parent, unstarted.uid, unstarted.uid)

    with Viewer(unstarted.command("run", "cargo"), unstarted.env, cwd=folder) as viewer:
        viewer.expect(".cargo/bin")
        viewer.expect("Show them?")
        viewer.type("\r")
        viewer.expect("from the host")
    with Viewer(unstarted.command("run", "cargo"), unstarted.env, cwd=folder) as viewer:
        assert viewer.finish() == 0
        assert b"Show them?" not in viewer.seen


def test_a_shutdown_leaves_nothing_and_no_private_daemon_takes_the_teams_state(make_daemon):
    daemon = make_daemon().start().add_people()
    daemon.run("alice", daemon.add_project(), "sleep", "600")
    group = Path(daemon.json("status")["cgroup"])
    pids = [pid for procs in group.rglob("cgroup.procs") for pid in procs.read_text().split()]

    daemon.ctl("shutdown", "--stop-sessions")

    assert not group.exists()
    assert not daemon.socket.exists()
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids))
    assert daemon.process.wait(TIMEOUT) == 0 and "Traceback" not in daemon.log.read_text()
    daemon.process = None
    said = daemon.refused("exec", "true", cwd=daemon.folder(), status=125)
    assert "belongs to a shared daemon" in said


def test_the_walk_through_of_make_run_holds(scratch):
    env = Daemon(scratch).env
    result = subprocess.run(
        [CHECKOUT / "scripts/run"],
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("\nok: ") == 6
