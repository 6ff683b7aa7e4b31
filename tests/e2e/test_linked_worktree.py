"""A project whose folder is a linked worktree of a repository elsewhere."""

import pytest

from tests.rig.folders import sh
from tests.rig.repositories import commit_all, git

COMMIT = "echo more >> a.txt && git commit -qam Second && git log --format=%s"


@pytest.fixture
def main(team):
    folder = commit_all(team.folder("alice", {"a.txt": "a\n"}))
    (folder / "private.txt").write_text("not for the worktree")
    return folder


@pytest.fixture
def linked(team, main):
    folder = team.folder("alice")
    git(main, "worktree", "add", "--quiet", "-b", "side", folder)
    return team.add_project("alice", path=folder, editors=["bob"])


def test_commits_work_and_the_main_checkout_stays_out_of_view(team, main, linked):
    result = sh(team, "alice", linked, f"{COMMIT} && ls -A {main}")
    assert result.stdout.split() == ["Second", "First", ".git"]
    assert git(main, "log", "--format=%s", "side").split() == ["Second", "First"]
    assert git(main, "status", "--porcelain") == "?? private.txt\n"


def test_the_repositorys_hooks_and_settings_are_guarded(team, main, linked):
    names = ("hooks/pre-commit", "config", "HEAD", "description")
    script = f"cd {main}/.git; for f in {' '.join(names)}; do echo '# mine' >> $f && echo $f; done"
    written = sh(team, "alice", linked, script).stdout.split()
    assert written == ["hooks/pre-commit", "config", "description"]
    landed = [
        path.name for path in main.rglob("*") if path.is_file() and b"# mine" in path.read_bytes()
    ]
    assert landed == ["description"]


def test_housekeeping_does_not_prune_the_worktrees_that_are_out_of_view(team, main, linked):
    other = team.folder("alice")
    git(main, "worktree", "add", "--quiet", "-b", "other", other)
    assert "Read-only" in team.sh("alice", linked, "git worktree prune", check=False).stderr
    assert git(other, "branch", "--show-current") == "other\n"


def test_a_plan_session_reads_the_history_and_cannot_add_to_it(team, linked):
    script = "git log --format=%s; git branch new || echo refused"
    assert sh(team, "alice", linked, script, plan=True).stdout.split() == ["First", "refused"]


def test_a_colleague_gets_the_repository_only_once_it_is_shared_too(team, main, linked):
    before = sh(team, "bob", linked, f"ls {main}/.git || echo absent")
    assert before.stdout == "absent\n"
    assert "does not belong to your Unix account" in before.stderr
    team.add_project("alice", path=main, editors=["bob"])
    assert sh(team, "bob", linked, COMMIT).stdout.split() == ["Second", "First"]


def test_a_pointer_aimed_at_another_repository_brings_nothing_in(team, main, linked):
    project = team.add_project("alice")
    (project.path / ".git").write_text((linked.path / ".git").read_text())
    result = sh(team, "alice", project, f"ls {main}/.git || echo absent")
    assert result.stdout == "absent\n"
    assert "does not name this folder" in result.stderr


def test_a_link_can_lead_to_a_projects_git_folder_but_never_to_its_files(team):
    theirs, own = team.add_project("alice", editors=["bob"]), team.add_project("bob")
    sh(team, "bob", theirs, f"mkdir -p worktrees/w; echo {own.path}/.git > worktrees/w/gitdir")
    sh(team, "bob", own, f"echo 'gitdir: {theirs.path}/worktrees/w' > .git")
    result = sh(team, "bob", own, f"ls {theirs.path} || echo absent")
    assert result.stdout == "absent\n" and "not a git folder" in result.stderr


def test_unsharing_the_main_checkout_ends_the_sessions_that_have_its_repository(team, main, linked):
    lender = team.add_project("alice", path=main, editors=["bob"])
    session = team.run("bob", linked, "cat")
    team.ctl("project", "unshare", lender.name, "bob")
    assert team.json("wait", session)["ended_by"] == "access_revoked"
