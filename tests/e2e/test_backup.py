"""Backups of a live daemon, and restoring them."""

import os
import sqlite3
import stat
import subprocess
import tarfile
from contextlib import closing

import pytest

from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.service import MakeBackup
from agentd.store import archives
from tests.rig.daemon import BIN, LOGINS, unique
from tests.rig.hosting import mounted, own_daemon

HOME_FILES = "cd; echo dear >diary; chmod 640 diary; ln diary twin; ln -s /etc link; mkfifo pipe"
DESCRIBE = "cd; stat -c '%N %F %a %U %h' diary twin link pipe; cat diary; echo $TOKEN"


@pytest.fixture(scope="module")
def own():
    with own_daemon() as daemon:
        daemon.project = daemon.add_project(editors=["bob"])
        daemon.sh("alice", daemon.project, HOME_FILES)
        daemon.ctl("secret", "set", "TOKEN", input="a-secret-value", person="alice")
        yield daemon


def backup(daemon):
    path = daemon.base / unique("backup")
    daemon.client().service.backup(MakeBackup(str(path)))
    return path


def names(daemon):
    return [person.name for person in daemon.client().people.all()]


def run_agentd(daemon, *arguments):
    argv = [BIN / "agentd", "--config", daemon.config, *arguments]
    return subprocess.run(argv, env=daemon.env, capture_output=True, text=True, timeout=60)


def test_a_live_daemon_is_backed_up_and_restored(own):
    before = own.sh("alice", own.project, DESCRIBE, "--secret", "TOKEN").stdout
    session = own.run("alice", own.project, "sleep", "600")
    own.ctl("backup", path := own.base / "whole")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert own.client().sessions.get(session).state == "running"
    own.sh("alice", own.project, "cd; rm diary link; echo later >new")
    own.ctl("secret", "remove", "TOKEN", person="alice")
    dave = own.client().people.add(AddPerson("dave", login=""))

    assert "--stop-sessions" in own.refused("restore", path)
    own.ctl("restore", path, "--stop-sessions")

    assert own.process.poll() is None and names(own) == ["alice", "bob", "carol"]
    assert (
        own.sh("alice", own.project, DESCRIBE, "--secret", "TOKEN").stdout == before
        and "a-secret-value" in before
    )
    assert own.client().sessions.get(session).ended_by == "restore"
    assert [file.read_text() for file in own.state.glob("replaced/*/homes/*/code/new")] == [
        "later\n"
    ]
    assert own.client().people.add(AddPerson("erin", login="")).uid > dave.uid
    with closing(own.client("alice").daemon.events(0)) as replayed:
        assert next(replayed).type == "events.missed"


def test_a_backup_without_homes_leaves_them_as_they_are(own):
    own.ctl("backup", path := own.base / "without-homes", "--no-homes")
    own.sh("alice", own.project, "echo newer >~/since")

    own.ctl("restore", path)

    with tarfile.open(path) as archive:
        tops = {name.partition("/")[0] for name in archive.getnames()}
    assert "secrets" in tops and not tops & {"homes", "checkpoints", "sockets", "spare-homes"}
    assert own.sh("alice", own.project, "cat ~/since").stdout == "newer\n"


def test_a_home_with_a_path_too_long_to_unpack_does_not_spoil_the_backup(own):
    dig = "cd; for n in $(seq 30); do mkdir $(printf %0200d $n); cd -P 0*; touch leaf; done"
    own.sh("bob", own.project, f"{dig}; echo whole >~/beside")

    own.ctl("restore", backup(own))

    assert own.sh("bob", own.project, "cat ~/beside; rm -r ~/0*").stdout == "whole\n"


def test_another_daemon_takes_the_state_and_none_of_the_live_sessions(own, make_daemon):
    session = own.run("alice", own.project, "sleep", "600")
    other = make_daemon()
    other.state.mkdir(0o700)
    (other.state / "agentd.db").write_text("what is left of a database, after a bad disk" * 9)
    assert "agentd --restore" in run_agentd(other).stderr

    assert run_agentd(other, "--restore", backup(own)).returncode == 0
    other.start()

    assert other.sh("alice", own.project, "cat ~/diary").stdout == "dear\n"
    assert other.json("ps") == []
    other.close()
    assert own.client().sessions.get(session).state == "running"
    own.client().sessions.stop(session, grace=0)


def cut_short(path):
    os.truncate(path, path.stat().st_size - 4)


def not_ours(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(__file__, "notes")


def from_the_future(path):
    database = path.with_name(unique("future"))
    with closing(sqlite3.connect(database)) as future:
        future.execute("PRAGMA user_version = 9999")
    with tarfile.open(path, "w:gz") as archive:
        archive.add(database, "agentd.db")


def a_fifo(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (cut_short, "cannot be unpacked"),
        (not_ours, "no backup of agentd's"),
        (from_the_future, "newer agentd"),
        (lambda path: os.chown(path, LOGINS["alice"], 0), "could have changed"),
        (lambda path: path.chmod(0o606), "could have changed"),
        (a_fifo, "not a regular file"),
        (os.unlink, "No such file"),
    ],
)
def test_a_bad_backup_is_refused_and_changes_nothing(own, spoil, cause):
    spoil(path := backup(own))
    before = sorted(own.state.iterdir()), names(own)

    assert cause in own.refused("restore", path)
    assert (sorted(own.state.iterdir()), names(own)) == before


def test_an_older_backup_gives_way_only_to_a_complete_one(own, scratch):
    own.sh("alice", own.project, "head -c 200000 /dev/urandom >~/bulk")
    with mounted("tmpfs", scratch, "size=64k"):
        (older := scratch / "backup").write_text("older")

        assert "--replace" in own.refused("backup", older)
        assert "No space left" in own.refused("backup", older, "--replace")
        assert [file.read_text() for file in scratch.iterdir()] == ["older"]
    assert "state folder" in own.refused("backup", own.state / "homes/backup")


def test_an_administrator_who_is_not_root_gets_no_backup(own):
    own.client().people.change("bob", ChangePerson(admin=True))
    for command in ("backup", "restore"):
        assert "sudo" in own.refused(command, own.base / "bobs", uid=LOGINS["bob"])
    assert not (own.base / "bobs").exists()


async def test_a_swap_that_is_interrupted_anywhere_is_finished_by_the_next(
    own, tmp_path, monkeypatch
):
    path, rename = backup(own), os.rename
    for allowed in range(100):
        (state := tmp_path / str(allowed) / "homes").mkdir(parents=True)
        state = state.parent
        for name in ("agentd.db", "agentd.db-wal", "homes/old"):
            (state / name).write_text("old")
        with path.open("rb") as archive:
            await archives.stage(state, archive)
        turns = iter(range(allowed))
        with monkeypatch.context() as crashing:
            crashing.setattr(os, "rename", lambda *paths, t=turns: (next(t), rename(*paths)))
            try:
                archives.swap_in(state)
                break
            except StopIteration:
                pass

        archives.swap_in(state)

        assert list(state.glob("homes/alice-*/code/diary")) and not list(state.glob("*-wal"))
        assert (state / "agentd.db").read_bytes().startswith(b"SQLite")
        assert len(list(state.glob("replaced/*/homes/old"))) == 1
    assert 4 < allowed < 99
