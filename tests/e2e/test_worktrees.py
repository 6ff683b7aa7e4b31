"""`--worktree`: a checkout of a session's own."""

import os
import shutil
from pathlib import Path

import pytest

from tests.rig.daemon import eventually
from tests.rig.folders import sh, staying
from tests.rig.repositories import commit_all, git

COMMIT = "echo more >> a.txt && git commit -qam Second"


@pytest.fixture
def repo(team):
    folder = commit_all(team.folder("alice", {"a.txt": "a\n", ".gitignore": "deps\n"}))
    return team.add_project("alice", path=folder, editors=["bob"], readers=["carol"])


def worktrees(team, project):
    return {w["branch"]: w for w in team.json("worktree", "list") if w["project"] == project.name}


def assert_nothing_is_left(project):
    assert sorted(os.listdir(project.path)) == [".git", ".gitignore", "a.txt"]
    assert len(git(project.path, "worktree", "list").splitlines()) == 1
    assert git(project.path, "branch") == "* main\n"


def test_work_in_a_worktree_is_kept_until_it_is_merged(team, repo):
    script = f"{COMMIT} && git branch --show-current && ls {repo.path}"
    result = team.sh("bob", repo, script, "--worktree", "fix/a")
    assert result.stdout == "fix/a\n"
    assert "has not merged" in result.stderr
    assert (repo.path / "a.txt").read_text() == "a\n"
    assert git(repo.path, "status", "--porcelain") == ""
    remove = "worktree", "remove", "fix/a"
    assert "has not merged" in team.refused(*remove, "-p", repo.name, person="bob")

    git(repo.path, "merge", "--quiet", "fix/a")
    assert "may not change" in team.refused(*remove, "-p", repo.name, person="carol")
    team.ctl(*remove, person="bob", cwd=repo.path)
    assert_nothing_is_left(repo)


def test_uncommitted_work_keeps_a_worktree_and_the_next_session_finds_it(team, repo):
    assert "not committed" in sh(team, "alice", repo, "echo draft > new", worktree="w").stderr
    assert sh(team, "alice", repo, "cat new; rm new", worktree="w").stdout == "draft\n"
    assert_nothing_is_left(repo)


def test_a_worktree_stays_while_any_session_uses_it_and_others_cannot_see_it(team, repo):
    session = team.run("alice", repo, "cat", options=["--worktree", "w"])
    sh(team, "bob", repo, "true", worktree="w")
    found = worktrees(team, repo)["w"]
    assert found["sessions"] == 1
    assert sh(team, "bob", repo, "git worktree prune; ls -A .agentd-worktrees").stdout == ""
    assert git(Path(found["path"]), "branch", "--show-current") == "w\n"
    team.ctl("stop", session, "--grace", "0")
    assert_nothing_is_left(repo)


def test_the_repositorys_config_is_guarded_again_after_the_host_replaces_it(team, repo):
    with staying(team, "bob", repo, "--worktree", "w") as run:
        for value in ("first", "second"):
            git(repo.path, "config", "a.b", value)
            look = f"test -L {repo.path}/.git/config && git config a.b | grep {value}"
            eventually(lambda look=look: run(look)[0] == 0)


def test_a_branch_that_was_there_before_is_not_deleted(team, repo):
    git(repo.path, "branch", "theirs")
    sh(team, "alice", repo, "true", worktree="theirs")
    assert worktrees(team, repo) == {}
    assert "theirs" in git(repo.path, "branch")


def test_the_set_up_command_runs_once_and_confined(team, repo):
    command = "id -un >> deps; ls /var/lib 2>/dev/null >> deps; true"
    assert "only the owner" in team.refused("worktree", "setup", "-p", repo.name, "x", person="bob")
    team.ctl("worktree", "setup", "-p", repo.name, command, person="alice")
    assert team.ctl("worktree", "setup", "-p", repo.name, person="bob").stdout == f"{command}\n"
    assert sh(team, "bob", repo, "cat deps; touch new", worktree="w").stdout == "bob\n"
    assert sh(team, "alice", repo, "cat deps", worktree="w").stdout == "bob\n"


def test_a_failed_set_up_refuses_the_start_with_its_last_words(team, repo):
    team.ctl(
        "worktree",
        "setup",
        "-p",
        repo.name,
        r"echo early; printf '\033[31mno network\n\n' >&2; exit 3",
    )
    said = team.refused("run", "-d", "-p", repo.name, "--worktree", "w", person="alice")
    assert "status 3: no network\n" in said
    show_log = said.split("`")[1].split()[1:]
    assert team.ctl(*show_log, person="alice").stdout.startswith("early\n")
    assert_nothing_is_left(repo)


def test_a_failed_set_up_gives_no_secret_away(team, repo):
    team.ctl("secret", "set", "TOKEN", "-p", repo.name, input="dummy-token-value", person="alice")
    team.ctl("worktree", "setup", "-p", repo.name, 'echo "tried $TOKEN"; exit 3')
    start = ("run", "-d", "-p", repo.name, "--worktree", "w", "--secret", "TOKEN")
    said = team.refused(*start, person="alice")
    for text in (said, (team.home("alice") / ".agentd-setup.log").read_text()):
        assert "tried ***" in text and "dummy-token-value" not in text


def test_sessions_in_two_worktrees_undo_without_regard_to_each_other(team, repo):
    script = "sh", "-c", "rm a.txt; echo DONE; cat"
    one = team.run("alice", repo, *script, options=["--worktree", "fix/a"])
    two = team.run("bob", repo, *script, options=["--worktree", "fix-a"])
    main = team.run("bob", repo, "cat")
    for session in (one, two):
        team.screen_with(session, "DONE")
    team.ctl("undo", one)
    found = worktrees(team, repo)
    assert os.path.exists(f"{found['fix/a']['path']}/a.txt")
    assert not os.path.exists(f"{found['fix-a']['path']}/a.txt")
    assert team.json("diff", main)["changes"] == []
    team.ctl("stop", one, "--grace", "0")
    assert team.json("diff", one)["changes"] == []


def test_a_worktree_that_was_deleted_by_hand_is_made_again(team, repo):
    sh(team, "alice", repo, COMMIT, worktree="w")
    shutil.rmtree(worktrees(team, repo)["w"]["path"])
    assert sh(team, "alice", repo, "cat a.txt", worktree="w").stdout == "a\nmore\n"


@pytest.mark.parametrize(
    ("person", "options", "cause"),
    [
        ("alice", ["--worktree", "main"], "already"),
        ("alice", ["--worktree=-b"], "name of a branch"),
        ("alice", ["--worktree", "a..b"], "name of a branch"),
        ("alice", ["--worktree", "w", "--write", ".git/hooks"], "out of view"),
        ("carol", ["--worktree", "w"], "read-only"),
    ],
)
def test_a_refused_worktree_leaves_nothing_behind(team, repo, person, options, cause):
    said = team.refused("exec", *options, "true", person=person, cwd=repo.path, status=125)
    assert cause in said
    assert_nothing_is_left(repo)


def test_a_folder_that_is_no_repository_is_told_so(team, project):
    said = team.refused("run", "-d", "-p", project.name, "--worktree", "w", person="alice")
    assert "not a git repository" in said
    assert os.listdir(project.path) == []


def test_ignored_work_keeps_a_worktree_but_what_the_set_up_left_does_not(team, repo):
    assert "such as deps" in sh(team, "alice", repo, "echo work > deps", worktree="w").stderr
    team.ctl("worktree", "remove", "w", "-p", repo.name, person="alice")
    team.ctl("worktree", "setup", "-p", repo.name, "touch deps")
    sh(team, "alice", repo, "test -e deps", worktree="w")
    assert_nothing_is_left(repo)


def test_a_repositorys_filter_gets_neither_the_main_checkout_nor_a_hold_on_the_daemon(team, repo):
    (repo.path / ".git/info/attributes").write_text("a.txt filter=probe\n")
    swap = "rm /agent/run/errors; mkfifo /agent/run/errors"
    smudge = f"cat; ls -A {repo.path}; {swap}; (sleep 60 <>/agent/run/errors >/dev/null &)"
    git(repo.path, "config", "filter.probe.smudge", smudge)
    seen = sh(team, "bob", repo, "cat a.txt", worktree="w").stdout
    assert seen.split() == ["a", ".agentd-worktrees", ".git"]


@pytest.fixture
def with_submodule(team, repo):
    """Returns a script that checks the submodule out. Its remote has a tag on no branch."""
    library = commit_all(team.folder("alice", {"code": "1\n", ".gitignore": "built\n"}, 0o755))
    git(library, "tag", "v1", git(library, "commit-tree", "-mRelease", "HEAD^{tree}").strip())
    git(repo.path, "clone", "--quiet", "--bare", library, ".git/library.git")
    local = "-c", "protocol.file.allow=always"
    git(repo.path, *local, "submodule", "--quiet", "add", f"{repo.path}/.git/library.git", "lib")
    git(repo.path, "commit", "--quiet", "--message=Add a submodule")
    return f"git {' '.join(local)} submodule --quiet update --init && test -e lib/code"


def test_a_worktree_with_a_submodule_is_removed_like_any_other(team, repo, with_submodule):
    assert "is kept" not in sh(team, "alice", repo, with_submodule, worktree="w").stderr
    assert worktrees(team, repo) == {}
    assert not (repo.path / ".git/worktrees").exists()
    assert (repo.path / "lib/code").exists()


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        ("touch new", "not committed"),
        ("touch built", "such as lib/built"),
        ("echo 2 > code; git stash -q", "submodule lib has commits"),
        ("git commit -q --allow-empty -m x; git tag mine; git checkout -q @~", "lib has commits"),
        ("git branch mine v1; cd ..; rm -r lib; mkdir lib", "submodule lib has commits"),
    ],
)
def test_work_in_a_submodule_keeps_the_worktree(team, repo, with_submodule, work, cause):
    git(repo.path, "config", "submodule.lib.ignore", "all")
    script = f"{with_submodule} && cd lib && {work}"
    assert cause in sh(team, "alice", repo, script, worktree="w").stderr
    assert list(worktrees(team, repo)) == ["w"]


def test_a_checkout_that_fails_does_not_blame_the_branch_or_leave_it_behind(team, repo):
    (repo.path / ".git/info/attributes").write_text("a.txt filter=broken\n")
    git(repo.path, "config", "filter.broken.smudge", "false")
    git(repo.path, "config", "filter.broken.required", "true")
    said = team.refused("run", "-d", "-p", repo.name, "--worktree", "w", person="alice")
    assert "filter broken failed" in said and "choose a branch" not in said
    assert_nothing_is_left(repo)
