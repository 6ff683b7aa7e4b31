"""Parallel attempts in worktrees, from the start to the merge."""

import json

import pytest

from tests.e2e.test_worktrees import COMMIT, worktrees
from tests.rig.daemon import LOGINS, eventually
from tests.rig.folders import outside, sh, staying
from tests.rig.repositories import commit_all, git

IGNORED = ".env\n*.local\n__pycache__/\nsecrets/\nbuild/\n.coverage\n"


@pytest.fixture
def repo(team):
    folder = commit_all(team.folder("alice", {"a.txt": "a\n", "src/b": "", ".gitignore": IGNORED}))
    return team.add_project("alice", path=folder, editors=["bob"], readers=["carol"])


def worktree(team, repo, *arguments, **options):
    return team.ctl("worktree", *arguments, "-p", repo.name, person="bob", **options)


def refusal(team, repo, *arguments):
    return team.refused("worktree", *arguments, "-p", repo.name, person="bob")


def test_a_new_worktree_gets_the_ignored_files_that_are_named(team, repo):
    outside(
        repo,
        r"""printf '\357\273\277.env\r\n*.local\r\nsecrets/\r\nnotes' > .worktreeinclude
        mkdir secrets build; echo KEY=1 | tee .env 'src/a b.local' secrets/key notes build/x
        chmod 600 .env""",
    )
    team.ctl("project", "set", repo.name, "--hide", "secrets/", person="alice")
    script = "git ls-files -o; stat -c %a .env; cat .env"
    assert sh(team, "bob", repo, script, worktree="w").stdout == ".env\nsrc/a b.local\n600\nKEY=1\n"
    assert not worktrees(team, repo)
    assert "such as .env" in sh(team, "bob", repo, "sleep .02; echo >> .env", worktree="w").stderr


def test_an_edit_within_a_folder_that_was_copied_in_keeps_the_worktree(team, repo):
    outside(repo, "mkdir build; touch build/db; echo build > .worktreeinclude")
    cache = "sleep .02; mkdir build/__pycache__; touch build/__pycache__/a"
    sh(team, "bob", repo, cache, worktree="w")
    assert not worktrees(team, repo)
    assert (
        "such as build/db"
        in sh(team, "bob", repo, "sleep .02; echo > build/db", worktree="w").stderr
    )


def test_a_link_in_the_branch_leads_no_copy_out_of_the_worktree(team, repo):
    outside(
        repo,
        """git switch -qc w; ln -s ../../.git/hooks build; git add -f build; git commit -qm link
        git switch -q main; mkdir build; echo x > build/pre-commit
        echo build > .worktreeinclude""",
    )
    assert "Read-only file system" in sh(team, "bob", repo, "true", worktree="w").stderr
    assert not (repo.path / ".git/hooks/pre-commit").exists()


def test_a_new_worktree_has_its_submodules_without_the_network(team, repo):
    inner, outer = (commit_all(team.folder("alice", {"name": name})) for name in ("in", "out"))
    add = "git -c protocol.file.allow=always submodule -q"
    outside(
        repo,
        f"""(cd {outer}; {add} add {inner} inner; git commit -qm inner)
        {add} add {outer} 'lib/a b'; {add} update --init --recursive; git commit -qm outer""",
    )
    look = """cat lib/*/name lib/*/inner/name; git status -s
        git submodule status --recursive; git submodule foreach -q --recursive git remote -v"""
    result = sh(team, "bob", repo, look, worktree="w")
    assert result.stdout.startswith("outin ") and result.stdout == outside(repo, look)
    assert not worktrees(team, repo), result.stderr


def test_listings_show_the_branch_and_whether_it_is_dirty_or_ahead(team, repo):
    sh(team, "bob", repo, f"{COMMIT}; touch draft", worktree="fix/a")
    for branch in ("fix/a", "other"):
        team.run("bob", repo, "cat", options=["--worktree", branch])
    found = worktrees(team, repo)
    assert [(w["dirty"], w["ahead"]) for w in found.values()] == [(True, 1), (False, 0)]
    assert "1 ahead, dirty" in team.ctl("worktree", "list", person="carol").stdout
    for command in ("ps", "top"):
        lines = team.ctl(command, person="bob").stdout.splitlines()
        assert [line.split()[-1] for line in lines if repo.name in line] == ["fix/a*+1", "other"]


def test_a_start_from_a_worktrees_folder_works_there(team, repo):
    sh(team, "alice", repo, "touch src/draft", worktree="fix/a")
    here = f"{worktrees(team, repo)['fix/a']['path']}/src"
    script = "pwd; ls; git branch --show-current"
    ran = team.ctl("exec", "--", "sh", "-c", script, uid=LOGINS["alice"], cwd=here)
    assert ran.stdout == f"{here}\nb\ndraft\nfix/a\n"
    started = team.json("run", "-d", uid=LOGINS["alice"], cwd=here)
    assert (started["cwd"], started["worktree"]) == (here, "fix/a")
    other = team.ctl("exec", "--worktree", "b", "--", "pwd", uid=LOGINS["alice"], cwd=here)
    assert other.stdout == f"{repo.path}/.agentd-worktrees/b/src\n"


def test_a_merge_runs_hooks_confined_drops_caches_and_can_be_undone(team, repo):
    hook = ".git/hooks/post-merge"
    outside(repo, f"printf '#!/bin/sh\\necho in $AGENTD_SESSION' > {hook}; chmod +x {hook}")
    caches = "mkdir build src/__pycache__; touch .coverage build/CACHEDIR.TAG src/__pycache__/b.pyc"
    sh(team, "bob", repo, f"{COMMIT}; {caches}", worktree="fix/a")
    outside(repo, "echo 2 > src/b; git commit -qam other; echo draft >> src/b")
    before = git(repo.path, "rev-parse", "HEAD")

    merged = json.loads(worktree(team, repo, "merge", "fix/a", "--json").stdout)
    assert f"in {merged['session']}" in merged["output"]
    assert git(repo.path, "log", "-1", "--format=%s") == "Merge branch 'fix/a'\n"
    assert (repo.path / "a.txt").read_text() == "a\nmore\n"
    assert not worktrees(team, repo) and git(repo.path, "branch") == "* main\n"

    team.ctl("undo", "--rewind", merged["session"], person="bob")
    assert git(repo.path, "rev-parse", "HEAD") == before
    assert git(repo.path, "status", "-s") == " M src/b\n"


def test_a_merge_that_cannot_finish_changes_nothing_and_its_remedy_works(team, repo):
    sh(team, "bob", repo, f"{COMMIT}; touch draft", worktree="w")
    assert "not committed" in refusal(team, repo, "merge", "w")
    sh(team, "bob", repo, "rm draft", worktree="w")
    assert "may not change" in team.refused(
        "worktree", "merge", "w", "-p", repo.name, person="carol"
    )
    outside(repo, "echo mine >> a.txt")
    assert "would be overwritten" in refusal(team, repo, "merge", "w")

    outside(repo, "git commit -qam mine; echo draft > src/b")
    said = refusal(team, repo, "merge", "w")
    assert "w conflicts with main, so nothing is merged: a.txt" in said and "git merge main" in said
    assert git(repo.path, "status", "-s") == " M src/b\n"

    sh(team, "bob", repo, "git merge main; echo both > a.txt; git commit -qam both", worktree="w")
    worktree(team, repo, "merge", "w")
    assert (repo.path / "a.txt").read_text() == "both\n" and not worktrees(team, repo)


def test_a_discarded_attempt_can_be_brought_back(team, repo):
    sh(team, "bob", repo, f"{COMMIT}; echo draft > new; rm src/b", worktree="try/2")
    said = worktree(team, repo, "discard", "try/2").stderr
    assert not worktrees(team, repo) and git(repo.path, "branch") == "* main\n"
    outside(repo, f"git gc -q --prune=now; {said.split('`')[1]}")
    result = sh(team, "bob", repo, "cat a.txt new; ls", worktree="try/2")
    assert result.stdout == "a\nmore\ndraft\na.txt\nnew\n"


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo data > db.local", "db.local"), ("git init -q inner; touch inner/a", "inner/")],
)
def test_a_discard_loses_what_git_cannot_hold_only_when_forced(team, repo, script, cause):
    sh(team, "bob", repo, script, worktree="w")
    said = refusal(team, repo, "discard", "w")
    assert cause in said and "--force" in said and worktrees(team, repo)
    worktree(team, repo, "discard", "--force", "w")
    assert not worktrees(team, repo)


def test_a_discard_commits_no_hidden_file(team, repo):
    sh(team, "bob", repo, "touch draft", worktree="w")
    make = "for d in 'k[é]ys' secrets; do mkdir $d; echo KEY > $d/a; done"
    outside(repo, f"cd .agentd-worktrees/w; {make}")
    team.ctl("project", "set", repo.name, "--hide", "k[é]ys", "--hide", "secrets/", person="alice")
    assert "which is hidden" in refusal(team, repo, "discard", "w")
    worktree(team, repo, "discard", "--force", "w")
    objects = git(repo.path, "cat-file", "--batch-all-objects", "--batch-check")
    assert outside(repo, "echo KEY | git hash-object --stdin").strip() not in objects
    assert "draft" in outside(repo, "git ls-tree $(git for-each-ref refs/discarded | cut -c-40)")


def test_a_folder_with_tracked_files_is_no_cache(team, repo):
    outside(repo, "touch src/pyvenv.cfg; git add src; git commit -qm fixture")
    assert "src/db.local" in sh(team, "bob", repo, "echo 1 > src/db.local", worktree="w").stderr


def test_a_merge_loses_no_ignored_file_and_goes_only_into_a_branch(team, repo):
    sh(team, "bob", repo, "echo his > .env; git add -f .env; git commit -qm env", worktree="w")
    outside(repo, "echo hers > .env")
    assert "ignored files: .env" in refusal(team, repo, "merge", "w")
    assert (repo.path / ".env").read_text() == "hers\n"
    outside(repo, "rm .env; git switch -q --detach")
    assert "no branch is checked out" in refusal(team, repo, "merge", "w")
    outside(repo, "git switch -q main; git config branch.main.mergeOptions --squash")
    worktree(team, repo, "merge", "w")
    assert git(repo.path, "log", "-1", "--format=%s") == "env\n"


def test_a_worktree_in_which_git_hangs_holds_up_no_listing(team, repo):
    sh(team, "bob", repo, "touch draft", worktree="w")
    outside(repo, "mkfifo .agentd-worktrees/w/src/.gitignore")
    try:
        assert worktrees(team, repo)["w"]["dirty"] is None
    finally:
        outside(repo, "rm .agentd-worktrees/w/src/.gitignore")


def test_a_reader_who_was_there_first_gets_no_copy_of_a_secret(team, repo):
    outside(repo, "echo KEY > .env; echo .env > .worktreeinclude")
    look = "ls -d .agentd-worktrees; cat .agentd-worktrees/w/.env 2>/dev/null"
    with staying(team, "carol", repo) as reader:
        assert sh(team, "bob", repo, "cat .env; touch draft", worktree="w").stdout == "KEY\n"
        eventually(lambda: reader(look) == (1, ".agentd-worktrees"))
    assert sh(team, "carol", repo, f"{look}; true").stdout == ".agentd-worktrees\n"


def test_the_config_and_hooks_of_a_cloned_submodule_are_held(team, repo):
    inner = commit_all(team.folder("alice", {"name": ""}))
    outside(repo, f"git -c protocol.file.allow=always submodule -q add {inner} l; git commit -qm l")
    git_dir = repo.path / ".git/worktrees/w/modules/l"
    plant = f"git -C l config core.pager planted; touch draft {git_dir}/hooks/post-checkout"
    with staying(team, "bob", repo, "--worktree", "w") as session:
        assert session(f"{plant}; git -C l config core.pager") == (0, "planted")
        assert "planted" not in (git_dir / "config").read_text()
        assert not (git_dir / "hooks/post-checkout").exists()
