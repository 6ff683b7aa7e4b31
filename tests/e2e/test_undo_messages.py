"""What `diff` and `undo` say is true, and their hints work."""

import re

import pytest

from tests.rig.checkpoints import begin, state_of, work
from tests.rig.folders import outside, sh, shared
from tests.rig.repositories import git

PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.fixture
def repo(team):
    project = shared(team, {"a": "a\n", "b": "b\n", ".gitignore": ".*env\n"}, repository=True)
    outside(project, "git branch -M main; git branch topic; echo 2 > a; git commit -qam unpushed")
    return project


def follow(project, said):
    """Run the command that a hint gives."""
    outside(project, re.search(r"`((?:git|mv) [^`]+)`", said)[1])


def test_a_reset_lists_the_commits_that_it_lost_and_claims_to_keep_none(team, repo):
    session = work(team, "alice", repo, f"git reset -q --hard HEAD~; {PRUNE}")
    main = team.json("diff", session, ".git/refs/heads/main")["changes"][-1]
    assert (main["commits"], [c.split()[1] for c in main["lost_commits"]]) == ([], ["unpushed"])
    result = team.ctl("undo", session)
    assert re.search(r"lost \w+ unpushed", result.stdout) and "are kept" not in result.stderr


@pytest.mark.parametrize("script", [f"git reset -q --hard HEAD~; {PRUNE}", "git commit -qam new"])
def test_no_flag_is_suggested_for_a_branch_that_has_moved_since(team, repo, script):
    old = git(repo.path, "rev-parse", "main")
    session = work(team, "alice", repo, f"echo 3 > a; {script}")
    outside(repo, "git commit -qm later --allow-empty")
    assert "--rewind" not in team.ctl("undo", session).stderr
    said = team.refused("undo", session, ".git/refs/heads/main", "--rewind")
    assert "--force" not in said
    follow(repo, said)
    assert git(repo.path, "rev-parse", "NAME") == old


def test_a_merge_that_stays_unfinished_is_named(team, repo):
    outside(repo, "git switch -q topic; echo theirs > a; git commit -qam t; git switch -q main")
    session = work(team, "alice", repo, "git commit -qm new --allow-empty; ! git merge topic")
    result = team.ctl("undo", session)
    assert "an unfinished merge" in result.stdout
    follow(repo, result.stderr)
    assert not (repo.path / ".git/MERGE_HEAD").exists() and git(repo.path, "status", "-s") == ""


def test_held_changes_are_named(team, repo):
    said = team.ctl("undo", work(team, "alice", repo, "git config alias.x log")).stderr
    assert ".git/config" in said and f"trust -p {repo.name} --discard" in said
    team.ctl("trust", "-p", repo.name, "--discard", "--yes", person="alice")
    sh(team, "alice", repo, "! git config alias.x")


def test_a_later_edit_is_still_left_once_a_forced_undo_has_been_taken_back(team, repo):
    session = work(team, "alice", repo, "echo agent >> a")
    outside(repo, "echo later >> a")
    way_back = team.json("undo", session, "a", "--force")["checkpoint"]
    team.ctl("undo", session, "--checkpoint", way_back)
    assert "changed again afterwards" in team.ctl("undo", session).stdout
    assert (repo.path / "a").read_text() == "2\nagent\nlater\n"


def test_an_ended_sessions_lock_is_removed_and_another_is_named(team, repo):
    outside(repo, "echo staged > a; git add a")
    session = work(team, "alice", repo, "git reset -q; git branch -D topic; touch .git/index.lock")
    outside(repo, "touch .git/refs/heads/topic.lock")
    assert "topic.lock" in team.ctl("undo", session, check=False).stdout
    assert not (repo.path / ".git/index.lock").exists()
    assert git(repo.path, "status", "-s") == "M  a\n"


def test_refs_are_left_if_somebody_worked_in_the_main_checkout_meanwhile(team, repo):
    session = begin(team, "alice", repo, "echo agent > a", worktree="w")
    outside(repo, "git commit -qm mine --allow-empty; git branch -D topic")
    result = team.ctl("undo", session, "--rewind", check=False)
    assert "another checkout" in result.stdout and "topic" not in git(repo.path, "branch")
    assert (repo.path / ".agentd-worktrees/w/a").read_text() == "2\n"


def test_what_was_left_out_and_renamed_has_one_line_and_a_way_back(team, repo):
    outside(repo, "mkdir -p .venv/lib; touch .venv/lib/code.py; echo KEY > .env")
    before = state_of(repo.path)
    session = work(team, "alice", repo, "mv .venv venv2; cp .env copy")
    result = team.ctl("undo", session, check=False)
    assert result.stdout.count("venv2") == 1 and "a copy of an ignored file" in result.stdout
    follow(repo, result.stderr)
    assert state_of(repo.path) == before


def test_a_new_stash_is_counted_and_the_lists_line_up(team, repo):
    outside(repo, "echo mine > a; git stash -q")
    script = "git stash clear; echo new > a; git stash -q; rm b; touch c"
    session = work(team, "alice", repo, script)
    lines = team.ctl("undo", session, "--dry-run").stdout.splitlines()
    assert any("1 new on top" in line for line in lines)
    assert {line[19:] for line in lines} >= {"b", "c"}
    assert "2 files changed" in team.ctl("diff", session, "--stat").stdout
    assert f"agentctl diff {session} --name-only" in team.refused("undo", session, "nosuch")


@pytest.mark.parametrize(("person", "left"), [("alice", {"during"}), ("bob", {"during", "after"})])
def test_a_passing_exec_puts_only_the_changes_of_its_time_in_doubt(team, repo, person, left):
    session = begin(team, "alice", repo, "echo agent > a; git branch -D topic")
    sh(team, person, repo, "touch during", name="passing")
    outside(repo, "touch after")
    team.ctl("stop", session, "--grace", "0")
    result = team.ctl("undo", session, check=False)
    assert set(re.findall(r"left +(\w+)  \(changed while passing ran", result.stdout)) == left
    assert (repo.path / "a").read_text() == "2\n" and "topic" in git(repo.path, "branch")
    assert result.returncode == 1 and (repo.path / "during").exists()


def test_both_ends_of_another_sessions_move_stay(team):
    project = shared(team, {"src/a": "a", "b": "b"})
    session = begin(team, "alice", project, "echo agent > b")
    sh(team, "alice", project, "mv src lib")
    team.ctl("undo", session, check=False)
    assert {name: each[2] for name, each in state_of(project.path).items()} == {
        "b": b"b",
        "lib": None,
        "lib/a": b"a",
    }
