"""Checkpoints give nobody a way around what is hidden or guarded, nor into another's."""

import pytest

from agentd.protocol.history import AskUndo
from tests.rig.checkpoints import begin, changes, state_of, work
from tests.rig.folders import outside, sh, shared


def test_a_shared_store_shows_nobody_what_is_hidden_from_them(team):
    project = shared(team, {"keys": "TOP SECRET", "inner/plans": "TOP SECRET too", "a": ""})
    team.add_project("alice", path=project.path / "inner")
    work(team, "alice", project, "true")
    session = begin(team, "bob", project, "true", hide=("keys",))
    outside(project, "rm keys inner/plans")
    assert changes(team, session) == {}
    for name in ("keys", "inner/plans"):
        assert "neither in the checkpoint" in team.refused("diff", session, name, person="bob")


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        ("rm link vault/key", None),
        ("mv conf config; echo more >> config/key", "config/key"),
        ("mv conf/key renamed", "renamed"),
        ("mkdir new; echo SECRET > new/key; ln -s new missing", "new/key"),
    ],
)
def test_what_is_hidden_stays_so_when_the_owner_moves_it(team, script, kept):
    project = shared(team, {"conf/key": "SECRET\n", "conf/x": "x", "vault/key": "SECRET too\n"})
    outside(project, "ln -s vault/key link")
    hide = "conf/key", "link", "missing"
    session = begin(team, "bob", project, "! grep SECRET conf/key vault/key", hide=hide)
    outside(project, script)
    assert "SECRET" not in team.ctl("diff", session, person="bob").stdout
    team.client("bob").history.undo(session)
    assert (project.path / "conf/x").exists()
    assert (project.path / kept).exists() if kept else not (project.path / "vault/key").exists()


def test_neither_a_diff_nor_a_notice_tells_of_a_hidden_file(team):
    project = shared(team, {"secret/pin": "42\n"}, hide=("secret",))
    outside(project, "truncate -s 65M secret/merger.pdf")
    notices = sh(team, "bob", project, "true", checkpoint=True).stderr
    assert "leaves out" in notices and "merger" not in notices
    session = work(team, "bob", project, "echo 41 > wrong; echo 42 > right")
    guesses = team.client("bob").history.diff(session).changes
    assert [change.withheld for change in guesses] == [False, False]


def test_a_sessions_own_link_makes_no_change_hidden_or_guarded(team):
    project = shared(team, {"src/a": "good\n", "lib/b": "good\n"}, hide=("secrets",))
    script = "echo bad | tee src/a lib/b; ln -s src .gemini; ln -s lib secrets"
    session = work(team, "bob", project, script)
    assert changes(team, session).keys() == {"src/a", "lib/b", ".gemini", "secrets"}
    undone = team.client("bob").history.undo(session)
    assert [change.path for change in undone.left] == ["secrets"]
    assert {(project.path / name).read_text() for name in ("src/a", "lib/b")} == {"good\n"}


def test_an_undo_makes_no_link_on_the_way_to_a_guarded_path(team):
    project = shared(team, {"mine/jobs/deploy": "bob's"})
    outside(project, "ln -s mine ci")
    session = work(team, "bob", project, "rm ci")
    team.ctl("project", "set", project.name, "--protect", "ci/jobs/")
    assert "ci  (guarded)" in team.ctl("undo", session, "ci", person="bob", check=False).stdout
    assert not (project.path / "ci").is_symlink()


def test_an_undo_writes_no_guarded_file_in_a_git_folder(team):
    project = shared(team, {"a": "a"}, repository=True)
    outside(project, "mkdir .git/tool; echo old > .git/tool/script")
    session = work(team, "bob", project, "echo new > .git/tool/script")
    team.ctl("project", "set", project.name, "--protect", ".git/tool/script")
    assert [each.reason for each in team.client("bob").history.undo(session).left] == ["guarded"]
    assert (project.path / ".git/tool/script").read_text() == "new\n"


def test_without_namespaces_a_session_cannot_lock_others_out_of_the_store(make_daemon):
    daemon = make_daemon("isolation = 'landlock'").start().add_people()
    project = shared(daemon, {"a": "a"})
    project.path.chmod(0o777)
    session = work(daemon, "alice", project, "rm a")
    work(daemon, "bob", project, f"chmod 0 {daemon.state}/checkpoints/1/objects.db")
    daemon.client("alice").history.undo(session)
    assert state_of(project.path)["a"][2] == b"a"


def test_a_link_from_a_hidden_name_hides_no_history(team):
    project = shared(team, {"a": "good\n"}, repository=True, hide=("secrets",))
    script = "git branch topic; git commit -qm new --allow-empty; git gc -q; ln -s .git secrets"
    session = work(team, "bob", project, script)
    branch = outside(project, "git symbolic-ref HEAD").strip()
    expected = {f".git/{branch}": "modified", ".git/refs/heads/topic": "added", "secrets": "added"}
    assert changes(team, session) == expected
    team.client("bob").history.undo(session, AskUndo(rewind=True))
    assert "new" in outside(project, "git log --format=%s --glob=refs/agentd/undone")
