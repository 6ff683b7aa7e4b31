"""An undo brings back git history and ignored files, and names what it cannot."""

import subprocess

import pytest

from tests.rig.checkpoints import begin, changes, state_of, work
from tests.rig.daemon import LOGINS, Project
from tests.rig.folders import outside
from tests.rig.repositories import git

HISTORY = """
    git init -qb main; printf '.env\\n*.db\\n*.bin\\n.venv/\\n' > .gitignore
    for n in 1 2 3 4; do echo $n > a.txt; git add -A; git commit -qm "commit $n"; done
    git tag -am v1 v1 HEAD~1
    git switch -qc topic HEAD~2; git commit -qm unpushed --allow-empty; git switch -q main
    git gc -q
    for n in 1 2; do echo stash $n > a.txt; git stash -q; done
    echo staged > a.txt; git add a.txt; echo unstaged > a.txt
    echo KEY=secret > .env; echo rows > dev.db
"""


@pytest.fixture
def shop(team):
    project = team.add_project("alice", editors=["bob"])
    outside(project, HISTORY)
    return project


def history_of(folder):
    git(folder, "fsck", "--strict")
    questions = (
        "for-each-ref refs/heads refs/tags",
        "stash list --format=%H%gs",
        "ls-files --stage",
        "status --short --branch",
        "reflog topic",
        "log topic --oneline",
    )
    return [git(folder, *question.split()) for question in questions]


@pytest.mark.parametrize(
    ("script", "options", "listed"),
    [
        ("rm -rf .git || true", {}, ".git/refs/heads/topic"),
        ("rm -rf $(git rev-parse --git-common-dir) || true", {"worktree": "w"}, ".git/objects/"),
        ("rm -rf .git/objects/*", {}, ".git/objects/"),
        ("f=$(ls .git/objects/pack/*.pack); chmod u+w $f; echo > $f", {}, ".git/objects/"),
        ("find .git -type f -writable -exec truncate -s0 {} + -o -type f -delete; :", {}, "HEAD"),
        ("find .git -type f -exec sed -i y/0123/4567/ {} ';'", {}, ".git/packed-refs"),
        ("git reflog expire --expire=now topic", {}, ".git/logs/"),
        ("git fetch -q --depth 1 file://$PWD topic", {}, ".git/shallow"),
        ("chmod 0 .git/refs/heads .git/refs .git/objects", {}, ".git/*"),
        ("chmod 0 .git", {}, ".git/"),
        ("git branch -D topic; git tag -d v1", {"worktree": "w"}, ".git/refs/tags/v1"),
        (
            "git branch -D topic; git stash clear; git reset --hard HEAD~3;"
            "git reflog expire --expire=now --all; git gc --prune=now",
            {},
            ".git/refs/stash",
        ),
    ],
)
def test_destroyed_history_is_listed_and_comes_back(team, shop, script, options, listed):
    before, files = history_of(shop.path), state_of(shop.path)
    session = work(team, "bob", shop, script, **options)
    assert listed in team.ctl("diff", session, person="bob").stdout
    team.ctl("undo", session, person="bob")

    after = history_of(shop.path)
    after[0] = "".join(line for line in after[0].splitlines(True) if "heads/w\n" not in line)
    assert after == before
    assert state_of(shop.path, skip=(".git", ".agentd-worktrees")) == files
    assert changes(team, session) == {}


@pytest.mark.parametrize("script", ["rm -rf inner/.git", "rm -rf inner", "mv inner moved"])
def test_an_inner_repository_comes_back(team, shop, script):
    outside(shop, f"echo inner/ >> .gitignore; mkdir inner; cd inner; {HISTORY}")
    before = history_of(shop.path / "inner")
    session = work(team, "alice", shop, script)
    assert changes(team, session)["inner/.git/refs/heads/topic"] == "deleted"
    team.client().history.undo(session)
    assert history_of(shop.path / "inner") == before


@pytest.mark.parametrize(
    "setup",
    [
        "git clone -q --depth 1 file://$ORIGIN .",
        "git init -qb main --object-format=sha256; touch a; git add a; git commit -qm a",
        "git clone -q $ORIGIN .; git update-index --split-index; git config core.splitIndex true",
        "git init -qb main; git -c protocol.file.allow=always submodule -q add $ORIGIN lib;"
        "git commit -qm lib; git -C lib commit -qm unpushed --allow-empty",
    ],
    ids=["shallow", "sha256", "split index", "submodule"],
)
def test_other_kinds_of_repository_come_back(team, shop, setup):
    project = team.add_project("alice")
    outside(project, f"ORIGIN={shop.path}; {setup}")
    ask = "git fsck --strict; git log --all; git status; git submodule foreach 'git fsck; git log'"
    before = outside(project, ask)
    script = "git commit -qm lost --allow-empty; git branch lost; rm -rf .git/objects .git/modules"
    session = work(team, "alice", project, f"{script} .git/index .git/sh* || true")
    team.client().history.undo(session)
    assert outside(project, ask) == before


def test_an_unfinished_rebase_is_taken_back(team, shop):
    outside(shop, "git reset -q --hard")
    before = history_of(shop.path)
    session = work(team, "alice", shop, "git rebase --onto HEAD~3 HEAD~1 || test -d .git/rebase-*")
    team.ctl("undo", session)
    assert history_of(shop.path) == before and "rebas" not in git(shop.path, "status")


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_history_comes_back_without_root(make_daemon, isolation):
    daemon = make_daemon(f"isolation = '{isolation}'", uid=LOGINS["alice"]).start()
    project = Project("", daemon.folder("alice"))
    outside(project, HISTORY)
    before, config = history_of(project.path), (project.path / ".git/config").read_text()
    script = "git -c user.name=a -c user.email=a commit -qm new; rm -rf .git || true"
    daemon.ctl("exec", "-n", "it", "--checkpoint", "sh", "-ec", script, cwd=project.path)
    daemon.ctl("undo", "it")
    assert history_of(project.path) == before
    assert (project.path / ".git/config").read_text() == config


def test_all_else_in_a_git_folder_is_compared_too(team, shop):
    outside(shop, "mkdir -p .git/lfs/objects; echo video > .git/lfs/objects/one")
    before = state_of(shop.path / ".git")
    script = "chmod -R o+w .git || true; echo > .git/lfs/objects/one; touch .git/info/grafts"
    session = work(team, "alice", shop, script)
    expected = {".git/*": "mode", ".git/lfs/": "modified", ".git/info/": "added"}
    assert expected.items() <= changes(team, session).items()
    team.ctl("undo", session)
    (shop.path / ".git/info/grafts").unlink()
    assert state_of(shop.path / ".git") == before


@pytest.mark.parametrize(
    ("script", "stays"),
    [
        ("git init -q --bare src", {}),
        ("git init -q --bare new", {"new/": "added"}),
        ("mkdir src/objects src/refs; touch src/HEAD; echo bad > src/conftest.py", {}),
        ("git init -q --bare new; echo bad > new/conftest.py", {}),
        ("touch src/HEAD src/objects src/refs", {}),
        ("mkdir -p .agentd-0123456789ab src/.agentd-worktrees; touch src/.agentd-0123456789ab", {}),
        ("echo 'gitdir: elsewhere' > src/.git", {}),
    ],
)
def test_no_name_puts_a_change_out_of_sight(team, script, stays):
    files = {"src/a": "a\n", "src/b": "b\n"}
    project, copy = team.add_project("alice", files), team.folder("alice", files)
    before = state_of(project.path, skip=())
    session = work(team, "alice", project, f"echo bad > src/a; rm src/b; {script}")
    patch = team.ctl("diff", session).stdout
    subprocess.run(["git", "apply"], cwd=copy, input=patch, text=True, check=True)
    assert (copy / "src/a").read_text() == "bad\n" and not (copy / "src/b").exists()
    team.client().history.undo(session)
    after = state_of(project.path, skip=())
    assert before.items() <= after.items() if stays else before == after
    assert changes(team, session) == stays


def test_what_git_only_rearranges_is_no_change(team, shop):
    session = work(team, "alice", shop, "touch .gitignore; git status; git gc -q; git log")
    assert "nothing has changed" in team.ctl("diff", session).stderr


def test_commits_are_listed_and_stay_unless_rewound_and_then_stay_reachable(team, shop):
    before = history_of(shop.path)
    session = work(team, "alice", shop, "echo new > a.txt; git commit -qam 'Add the thing'")
    commit = git(shop.path, "rev-parse", "HEAD")
    assert "Add the thing" in team.ctl("diff", session, "--name-only").stdout

    assert "--rewind" in team.ctl("undo", session).stderr
    assert (shop.path / "a.txt").read_text() == "unstaged\n"
    assert git(shop.path, "rev-parse", "HEAD") == commit

    way_back = team.json("undo", session, "--rewind")["checkpoint"]
    assert history_of(shop.path) == before
    outside(shop, "git reflog expire --expire=now HEAD main; git gc -q --prune=now")
    assert commit in git(shop.path, "rev-list", "--glob=refs/agentd/undone")
    team.ctl("undo", session, "--checkpoint", way_back)
    assert git(shop.path, "rev-parse", "HEAD") == commit


def test_a_ref_that_has_moved_since_is_left_even_with_force(team, shop):
    session = work(team, "alice", shop, "git reset -q --hard HEAD~2")
    outside(shop, "git commit -qm later --allow-empty")
    later = git(shop.path, "rev-parse", "main")
    assert "heads/main  (was" in team.ctl("undo", session, "--rewind").stdout
    team.refused("undo", session, ".git/refs/heads/main", "--force")
    assert git(shop.path, "rev-parse", "main") == later


def test_a_ref_that_another_checkout_could_have_moved_is_left_until_it_is_named(team, shop):
    own = git(shop.path, "rev-parse", "main")
    script = "git commit -qm mine --allow-empty; git branch -D topic"
    bobs = begin(team, "bob", shop, "true", worktree="bobs")
    session = work(team, "alice", shop, script, worktree="alices")
    result = team.ctl("undo", session, "--rewind", check=False)
    assert result.returncode == 1 and "another checkout" in result.stdout
    assert git(shop.path, "rev-parse", "alices") == own
    assert "topic" not in git(shop.path, "branch")
    team.ctl("undo", session, ".git/refs/heads/topic")
    assert "topic" in git(shop.path, "branch")
    team.ctl("stop", bobs, "--grace", "0")


def test_other_sessions_worktrees_coming_and_going_are_no_change(team, shop):
    going = begin(team, "bob", shop, "true", worktree="going")
    session = begin(team, "alice", shop, "true")
    team.ctl("stop", going, "--grace", "0")
    work(team, "bob", shop, "git commit -qm bobs --allow-empty", worktree="coming")
    assert git(shop.path, "branch", "--list", "*ing").split() == ["+", "coming"]
    assert changes(team, session) == {}


def test_an_undo_carries_no_git_setting_or_hook_to_the_host(team, shop):
    """Not even from a checkpoint that has one: its owner has removed it since."""
    outside(shop, "echo evil > .git/hooks/pre-commit; git config core.pager evil")
    for options in ({}, {"worktree": "w"}):
        session = begin(team, "bob", shop, "git config alias.x evil || true", **options)
        outside(shop, "mv .git/hooks/pre-commit .git/aside; git config core.pager less")
        team.ctl("undo", session, ".git", "--force", person="bob", check=False)
        assert "evil" not in (shop.path / ".git/config").read_text()
        assert not (shop.path / ".git/hooks/pre-commit").exists()
        team.ctl("stop", session, "--grace", "0")
        outside(shop, "mv .git/aside .git/hooks/pre-commit; git config core.pager evil")


@pytest.mark.parametrize(
    "script",
    ["git clean -qfdx || true", "mkdir config; mv .env config/app.conf", "echo KEY=new > .env"],
)
def test_ignored_files_come_back_and_their_content_is_never_shown(team, shop, script):
    before = state_of(shop.path)
    session = work(team, "alice", shop, script)
    shown = team.ctl("diff", session).stdout + str(team.json("diff", session))
    assert ".env" in shown and "KEY=" not in shown and "rows" not in shown
    team.ctl("undo", session)
    assert state_of(shop.path) == before


def test_a_copy_in_an_ignored_folder_keeps_no_file_out_of_the_patch(team):
    project = team.add_project("alice", {".gitignore": "dist/", "page": "old", "dist/page": "old"})
    result = team.ctl("diff", work(team, "alice", project, "echo new > page; cp page dist/"))
    assert result.stdout.count("\n+new") == 1 and "leaves out 1 file" in result.stderr


@pytest.mark.parametrize(
    ("script", "path", "status"),
    [
        ("rm -r .venv", ".venv/", 0),
        ("rm .venv/lib/deep/code.py", ".venv/", 0),
        ("rm big.bin", "big.bin", 1),
        ("echo >> big.bin", "big.bin", 1),
        ("mv big.bin moved", "big.bin", 1),
    ],
)
def test_a_change_to_what_was_left_out_is_named_as_not_recoverable(
    team, shop, script, path, status
):
    outside(shop, "mkdir -p .venv/lib/deep; touch .venv/lib/deep/code.py; truncate -s 65M big.bin")
    session = work(team, "alice", shop, script)
    names = set(state_of(shop.path))
    for result in (team.ctl("diff", session), team.ctl("undo", session, check=False)):
        [line] = [line for line in result.stdout.splitlines() if line.split()[1:2] == [path]]
        assert "not recoverable" in line and "nothing" not in result.stderr
    assert result.returncode == status
    assert set(state_of(shop.path)) == names
