"""Somebody who fills the daemon's disk is stopped and told, and can clean up. Nobody else is."""

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rig.daemon import Daemon, eventually
from tests.rig.hosting import mounted
from tests.rig.scratch import scratch_as_root

STEADILY = "while :; do head -c 6M /dev/zero; sleep 0.1; done"


@pytest.fixture(scope="module")
def small_disk():
    with scratch_as_root() as base:
        daemon = Daemon(base)
        daemon.state.mkdir()
        with mounted("tmpfs", daemon.state, "size=200m,nr_inodes=8000,mode=700"):
            try:
                yield daemon.start().add_people()
            finally:
                daemon.close()


@pytest.mark.parametrize(
    "filler",
    [
        f"{STEADILY} >~/big",
        f"{STEADILY} >$XDG_RUNTIME_DIR/big",
        pytest.param(f"exec >~/big; rm ~/big; {STEADILY}", marks=pytest.mark.slow),
        "mkdir ~/big; cd ~/big; while :; do touch $(seq -f $(date +%N).%g 200); sleep 0.1; done",
    ],
    ids=["home", "socket folder", "deleted file", "inodes"],
)
def test_a_session_that_fills_the_disk_is_stopped_and_no_other(small_disk, filler):
    project = small_disk.add_project(editors=["bob"])
    bystander = small_disk.run("bob", project, "cat")

    filled = small_disk.sh("alice", project, filler, check=False)

    assert "may keep" in filled.stderr and "ended by: your disk limit" in filled.stderr
    small_disk.sh("alice", project, "rm -rf ~/big")
    assert small_disk.client().sessions.get(bystander).state == "running"
    assert "may keep" not in small_disk.sh("alice", project, "true").stderr


def has_reserve(daemon):
    """Whether it holds the unnamed file that it gives up on a full disk."""
    for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if os.readlink(link).startswith(f"{daemon.state}/#") and link.stat().st_size:
                return True
    return False


def test_after_the_whole_disk_is_taken_at_once_others_work_and_she_can_delete(small_disk):
    project = small_disk.add_project(editors=["bob"])
    take_all = "fallocate -l $(($(stat -f -c '%a*%S' ~))) ~/big"
    script = f"until [ -e go ]; do sleep 0.05; done; until {take_all}; do :; done; touch taken"
    small_disk.run("alice", project, "sh", "-c", script, options=["--no-checkpoint"])
    eventually(lambda: has_reserve(small_disk))

    small_disk.process.send_signal(signal.SIGSTOP)  # or it might stop her halfway
    try:
        (project.path / "go").touch()
        eventually((project.path / "taken").exists)
    finally:
        small_disk.process.send_signal(signal.SIGCONT)

    eventually(lambda: shutil.disk_usage(small_disk.state).free > 2**22)
    bobs = small_disk.sh("bob", project, "head -c 1M /dev/zero >~/mine; echo new >file")
    assert "may keep" not in bobs.stderr
    assert "may keep" in small_disk.sh("alice", project, "sleep 1; rm ~/big").stderr
    assert not (small_disk.home("alice") / "big").exists()


def test_a_set_limit_holds_on_a_disk_with_room(small_disk):
    project = small_disk.add_project(editors=["bob", "carol"])
    small_disk.config.write_text('[limits]\ndisk = "10M"')
    try:
        small_disk.ctl("reload")
        filled = small_disk.sh(
            "carol", project, "head -c 20M /dev/zero >~/big; sleep 60", check=False
        )
        assert "may keep 10 MiB" in filled.stderr
        small_disk.sh("carol", project, "rm ~/big")
    finally:
        small_disk.config.write_text("")
        small_disk.ctl("reload")


def test_homes_on_a_disk_of_their_own_are_limited_by_that_disk(make_daemon):
    daemon = make_daemon()
    homes = daemon.state / "homes"
    homes.mkdir(parents=True)
    with mounted("tmpfs", homes, "size=100m,mode=700"):
        try:
            project = daemon.start().add_people().add_project()
            filled = daemon.sh("alice", project, f"{STEADILY} >~/big", check=False)
            assert "ended by: your disk limit" in filled.stderr
        finally:
            daemon.close()


def test_a_set_limit_holds_when_as_much_is_freed_as_is_written(small_disk):
    project, ballast = small_disk.add_project(editors=["carol"]), small_disk.state / "ballast"
    ballast.write_bytes(bytes(30 << 20))
    small_disk.config.write_text('[limits]\ndisk = "10M"')
    try:
        small_disk.ctl("reload")
        session = small_disk.run("carol", project, "cat")
        time.sleep(2)  # for the measurements that the ballast has caused
        ballast.rename(small_disk.home("carol") / "big")
        assert small_disk.client().sessions.wait(session, timeout=60).ended_by == "disk"
    finally:
        small_disk.config.write_text("")
        small_disk.ctl("reload")
