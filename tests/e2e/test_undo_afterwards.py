"""What happens between a session's end and its undo puts nothing out of reach."""

import sqlite3
from contextlib import closing

import pytest

from tests.rig.checkpoints import changes, state_of, work
from tests.rig.folders import outside, shared
from tests.rig.repositories import git

EMPTY_THE_TABLE = """python3 -c '
import os, sqlite3
database = sqlite3.connect("dev.db")
database.execute("DELETE FROM t")
database.commit()
os._exit(0)'
"""


@pytest.fixture
def repo(team):
    return shared(team, {"a": "a\n"}, repository=True)


@pytest.fixture
def database(repo):
    path = repo.path / "dev.db"
    outside(repo, "touch dev.db")
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1")
    return path


def rows(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM t").fetchone()[0]


@pytest.mark.parametrize("earlier", ["git commit -qam work", "echo new > b"])
def test_a_worktree_that_went_because_its_work_was_destroyed_comes_back(team, repo, earlier):
    start, folder = git(repo.path, "rev-parse", "HEAD").strip(), repo.path / ".agentd-worktrees/w"
    work(team, "bob", repo, f"echo work >> a; {earlier}", worktree="w")
    before = state_of(folder), git(repo.path, "rev-parse", "w")
    session = work(team, "bob", repo, f"git reset -q --hard {start}; git clean -fdq", worktree="w")
    outside(repo, "echo moved on > a; git commit -qam later")
    assert "left" not in team.ctl("undo", session, "--dry-run", person="bob").stdout
    assert not folder.exists()
    team.ctl("undo", session, person="bob")
    assert (state_of(folder), git(repo.path, "rev-parse", "w")) == before
    assert changes(team, session) == {}
    work(team, "bob", repo, "grep work a; git status", worktree="w")


def test_a_database_comes_back_after_a_reader_has_folded_its_wal_in(team, repo, database):
    session = work(team, "alice", repo, EMPTY_THE_TABLE)
    assert changes(team, session).keys() == {"dev.db-shm", "dev.db-wal"}
    assert rows(database) == 0
    assert changes(team, session) == {"dev.db": "modified"}
    assert "--force" in team.refused("undo", session, "dev.db")
    team.ctl("undo", session, "dev.db", "--force")
    assert rows(database) == 1


def test_a_database_and_its_wal_go_back_together_or_not_at_all(team, repo, database):
    with closing(sqlite3.connect(database)) as server:
        server.executescript("INSERT INTO t VALUES (2)")
        session = work(team, "alice", repo, EMPTY_THE_TABLE)
        assert "is writing it" in team.ctl("undo", session, check=False).stdout
    team.ctl("undo", session)
    assert not database.with_name("dev.db-wal").exists()
    team.ctl("undo", session, "dev.db", "--force")
    assert rows(database) == 2


def test_force_takes_a_named_file_that_only_changed_afterwards_but_not_a_folders(team, repo):
    session = work(team, "alice", repo, "true")
    outside(repo, "echo later > a")
    assert "nothing to undo" in team.ctl("undo", session, ".", "--force").stderr
    team.ctl("undo", session, "a", "--force")
    assert (repo.path / "a").read_text() == "a\n"


def test_what_passes_through_a_fifo_is_no_change(team, repo):
    outside(repo, "mkfifo pipe")
    session = work(team, "alice", repo, "exec 3<>pipe; echo a >&3; echo b > a")
    assert [*changes(team, session)] == ["a"]
