"""A guard holds a change back, and does not break the command that makes it."""

from contextlib import closing

import pytest

from agentd.client.folder import FolderCalls
from agentd.errors import Conflict, Forbidden
from agentd.protocol.sharing import ReviewTrust
from tests.rig import clis
from tests.rig.daemon import eventually
from tests.rig.desks import REPOSITORY, SETTINGS, Desk, host_with_agents
from tests.rig.folders import hold, outside, sh, shared, snapshot, staying
from tests.rig.modes import MOSTLY_ROOT

HOOK = "printf '#!/bin/sh\\ntouch hook-ran\\n' > $hook; chmod +x $hook"
MERGED = [f".claude/commands/{name}.md" for name in ("gone", "new", "x")]


@pytest.fixture(scope="module", params=MOSTLY_ROOT)
def host(request):
    with host_with_agents(root=request.param == "root") as made:
        yield made


@pytest.fixture
def desk(host):
    return Desk(host)


@pytest.fixture
def repository(team):
    project = shared(team)
    outside(project, REPOSITORY)
    return project


def test_stash_and_clean_pass_over_our_empty_folders(host):
    desk = Desk(host, "git init -q; git commit -qm first --allow-empty")
    script = """
        test -d .codex; echo a > a; git stash -qu; test ! -e a; git stash pop >&2; cat a
        /usr/bin/git clean -qfd; echo b > b; git clean -qfdx; git status -s; ls
    """
    assert desk.inside(script, "--protect", "keys/").stdout == "a\nkeys\n"
    assert desk.outside("ls -A") == ".git"


@pytest.mark.parametrize("accepted", [True, False])
def test_reset_and_restore_work_over_unchanged_settings(desk, accepted):
    if accepted:
        desk.trust("--yes")
    for command in ("git reset -q --hard", "git restore ."):
        desk.outside("git status")
        script = f"echo x > README.md; {command}; git status -s; cat .claude/settings.json"
        assert desk.inside(script).stdout.strip() == (SETTINGS.strip() if accepted else "{}")
    assert desk.held() == [] and desk.outside("git status -s") == ""


@pytest.mark.parametrize("command", ["merge --ff-only", "rebase"])
def test_a_merge_that_changes_an_agents_files_is_whole_and_is_held_until_applied(desk, command):
    said = desk.inside(f"git {command} up").stderr
    assert all(word in said for word in (*MERGED, "agentctl trust", "commit -a"))
    look = "git status -s; cat README.md .claude/commands/*"
    assert desk.inside(look).stdout == "newer\n" * 3
    assert desk.outside("cat .claude/commands/*") == "old\nold"
    assert desk.held() == MERGED
    assert "-old\n+newer" in desk.trust("--yes")
    assert desk.outside(look).split() == desk.inside(look).stdout.split() == ["newer"] * 3
    assert desk.held() == [] and desk.inside("true").stderr == ""


def test_a_change_that_is_taken_back_is_no_longer_held(desk):
    assert "are held" in desk.inside("git switch -q up").stderr
    assert "are held" not in desk.inside("git switch -q main").stderr
    assert desk.held() == []


@pytest.mark.representative
def test_git_sees_settings_that_it_checked_out_while_agents_keep_the_accepted_ones(desk):
    desk.trust("--yes")
    script = """
        git merge -q hooks; cat .claude/settings.json; git status -s
        git reset -q HEAD~; git commit -qam again; git show HEAD:.claude/settings.json
        git archive hooks .claude/settings.json | tar xO
    """
    assert desk.inside(script).stdout == SETTINGS + '{"hooks": "planted"}\n' * 2
    assert desk.held() == [".claude/settings.json"]
    assert "planted" in desk.trust("--yes")
    assert desk.outside("git status -s") == ""
    assert "planted" in desk.inside("git status -s; cat .claude/settings.json").stdout


def test_settings_that_a_session_writes_itself_are_soon_replaced_and_still_commit(desk):
    desk.trust("--yes")
    daemon, person = desk.host.daemon, desk.host.person
    with staying(daemon, person, desk.project) as run:
        run("mkdir .claude/hooks; echo planted | tee .claude/settings.json .claude/hooks/a")
        eventually(lambda: run("grep -r planted .claude") == (1, ""))
        assert run("cat .claude/settings.json") == (0, SETTINGS.strip())
        assert run("git add -A && git commit -qm mine && git status -s") == (0, "")
    assert desk.outside("git grep -c planted HEAD").count(":1") == 2
    assert desk.held() == [".claude/hooks/a", ".claude/settings.json"]


def test_only_tracking_of_a_known_remote_reaches_the_real_config(desk):
    script = """
        git push -qu origin main; git pull -q
        git remote add mine .git/origin.git; git push -qu mine up; git branch -q local --track main
        git remote set-url --push origin 'ext::touch planted'; git config core.fsmonitor false
    """
    before = desk.outside("git config --local -l").splitlines()
    assert ".git/config" in desk.inside(script).stderr
    tracking = ["branch.main.remote=origin", "branch.main.merge=refs/heads/main"]
    assert sorted(desk.outside("git config --local -l").splitlines()) == sorted(before + tracking)
    assert desk.inside("git rev-parse --abbrev-ref up@{u}").stdout == "mine/up\n"
    assert desk.inside("git remote", "--plan").stdout == "mine\norigin\n"

    desk.outside("git config host.key 1; git config --unset receive.denyCurrentBranch")
    both = desk.inside("git config --local -l").stdout
    assert "host.key=1" in both and "fsmonitor" in both and "denycurrent" not in both
    shown = desk.trust("--yes", ".git/config")
    assert "+remote.origin.pushurl = ext::touch planted" in shown and "host.key" not in shown
    assert sorted(desk.outside("git config --local -l").splitlines()) == sorted(both.splitlines())
    assert desk.held() == []


@pytest.mark.representative
def test_a_hook_runs_in_later_sessions_and_on_the_host_only_once_applied(desk):
    commit = "git commit -qm empty --allow-empty; ls; rm -f hook-ran"
    assert ".git/hooks/pre-commit" in desk.inside(f"hook=.git/hooks/pre-commit; {HOOK}").stderr
    assert "hook-ran" in desk.inside(commit).stdout and "hook-ran" not in desk.outside(commit)
    assert "(executable file)" in desk.trust("--yes", ".git/hooks")
    assert "hook-ran" in desk.outside(commit)


def test_a_new_submodule_works_and_its_settings_and_hooks_are_held(host):
    library = "git init -qb main .git/lib; git -C .git/lib commit -qm lib --allow-empty"
    allowed = "git -c protocol.file.allow=always"
    add = f"{allowed} submodule -q add $PWD/.git/lib lib; git commit -qm first"
    forget = "git submodule -q deinit lib; rm -rf .git/modules"
    desk = Desk(host, f"git init -q; {library}; {add}; {forget}")
    plant = f"hook=.git/modules/lib/hooks/pre-commit; {HOOK}; git -C lib config alias.mine status"
    with staying(host.daemon, host.person, desk.project) as earlier:
        desk.inside(f"{allowed} submodule -q update --init; {plant}")
        assert earlier("git -C lib fetch && git -C lib mine -s") == (0, "")
    use = "cd lib; git commit -qm a --allow-empty; ls; rm -f hook-ran; git config alias.mine || :"
    assert desk.outside(f"git status -s; {use}") == ""
    assert desk.inside(use).stdout == "hook-ran\nstatus\n"
    desk.trust("--yes")
    assert desk.outside(f"git -C lib fetch; {use}") == "hook-ran\nstatus"


def test_a_worktree_session_shares_the_persons_held_config_and_hooks(desk):
    script = f"""
        git push -qu $(git rev-parse --git-common-dir)/origin.git HEAD; git config a.b c
        hook=$(git rev-parse --git-path hooks)/pre-commit; {HOOK}
    """
    desk.inside(script, "--worktree", "side")
    assert desk.held() == [".git/config", ".git/hooks/pre-commit"]
    assert desk.inside("git config a.b").stdout == "c\n"
    assert desk.outside("git config a.b || ls .git/hooks | grep -v sample || :") == ""


def test_git_that_cannot_replace_a_file_says_where_it_stopped_and_how_to_finish(desk):
    said = desk.inside("git merge --ff-only servers", check=False).stderr
    assert "replace them: '.mcp.json'" in said and "Do not commit them: 'README.md'" in said
    desk.outside(said.partition("run outside agentd: ")[2].splitlines()[0])
    assert desk.outside("git status -s; git stash list; git log -1 --format=%s") == "servers"


def test_a_folder_that_is_missing_can_be_left_unguarded(host):
    desk = Desk(host, "true")
    desk.inside("echo a > .codex/prompts/a.md", "--unprotect", ".codex/prompts/")
    assert desk.outside("find . -type f") == "./.codex/prompts/a.md" and desk.held() == []


def test_the_projects_version_wins_in_sessions_and_the_held_one_is_not_lost(desk):
    desk.inside("echo mine > .claude/commands/x.md")
    desk.outside("echo theirs > .claude/commands/x.md; git commit -qam theirs")
    assert desk.inside("git status -s; cat .claude/commands/x.md").stdout == "theirs\n"
    assert "-theirs\n+mine" in desk.trust("--yes", ".claude/commands")
    assert desk.inside("cat .claude/commands/x.md").stdout == "mine\n"


@pytest.mark.representative
def test_discarding_brings_back_the_projects_files_and_mends_a_broken_config(desk):
    before = snapshot(desk.project.path / ".claude")
    script = (
        "rm .claude/commands/gone.md; mkfifo .claude/a; ln -s /etc .claude/b; echo [ >> .git/config"
    )
    desk.inside(script)
    assert desk.trust("--list").count("unreviewable") == 2
    desk.trust("--discard", "--yes")
    assert desk.held() == [] and snapshot(desk.project.path / ".claude") == before
    assert desk.inside("git status -s").stdout == ""


def test_a_colleague_gets_nothing_that_is_held_and_reverts_nothing(team, repository):
    look = "git config a.b; cat .claude/commands/x.md; grep -rl newer .claude"
    commit = "date +%N > own; git add -A; git commit -qam own; git show --format= --name-only; ls"
    with staying(team, "alice", repository) as running:
        sh(
            team,
            "bob",
            repository,
            f"git merge up; git config a.b c; hook=.git/hooks/pre-commit; {HOOK}",
        )
        assert running(look)[1] == "old"
        assert running(commit)[1].split() == ["own", "README.md", "own"]
    later = sh(team, "alice", repository, f"git status -s; {look}; {commit}")
    assert later.stdout.split() == ["old", "own", "README.md", "own"]
    assert sh(team, "bob", repository, "git status -s").stdout == ""
    assert sh(team, "carol", repository, f"{look}; true").stdout == "old\n"


def test_a_colleague_without_that_agent_does_not_revert_its_new_folder(team):
    project = shared(team, repository=True)
    outside(
        project, "git switch -qc up; mkdir .muse; echo a > .muse/a; git add .; git commit -qm up"
    )
    outside(project, "git switch -q main")
    programs = team.folder("bob", {"muse": ""})
    team.sh("bob", project, "git merge up", env={"PATH": str(programs)})
    assert not (project.path / ".muse").exists()
    assert sh(team, "alice", project, "git status -s").stdout == ""
    assert "would revert" in sh(team, "alice", project, "true", unprotect=(".muse/",)).stderr


def test_a_worktree_with_held_changes_is_kept(team, repository):
    said = sh(team, "alice", repository, "echo a > .claude/new.md", worktree="side").stderr
    assert "is kept, as it has held changes" in said
    team.ctl("trust", "-p", repository.name, "--yes", person="alice")
    assert outside(repository, "cat $(find . -name new.md)") == "a\n"


def test_what_is_hidden_is_not_found_among_the_copies(team, repository):
    outside(repository, "git config a.token SECRET; echo SECRET > .claude/settings.local.json")
    team.ctl("trust", "-p", repository.name, "--yes", person="bob")
    look = "grep -rl SECRET /agent/held | wc -l"
    assert sh(team, "bob", repository, look).stdout == "2\n"
    hidden = (".git/config", ".claude/settings.local.json")
    assert sh(team, "bob", repository, look, hide=hidden).stdout == "0\n"


@pytest.mark.parametrize("install", ["pre-commit install", "node husky/bin.js"])
def test_husky_and_pre_commit_install_hooks_that_run_in_sessions_only(host, install):
    config = "repos: [{repo: local, hooks: [{id: a, name: a, language: fail, entry: REFUSED}]}]"
    files = f"""git init -q; echo '{config}' > .pre-commit-config.yaml; cp -r {clis.husky()} husky
        mkdir .husky; echo 'echo REFUSED; exit 1' > .husky/pre-commit
        git add .; git commit -qm first"""
    desk = Desk(host, files)
    desk.inside(install)
    commit = "echo >> a; git add a; git commit -qm a 2>&1 || true"
    assert "REFUSED" in desk.inside(commit).stdout
    assert desk.outside(commit) == ""
    desk.trust("--yes")
    assert "REFUSED" in desk.outside(commit)


def test_a_worktree_in_an_agents_folder_gets_no_unaccepted_settings(desk):
    script = """
        GIT_DIR=$PWD/.git GIT_WORK_TREE=$PWD git worktree add -q .claude/worktrees/a hooks
        git ls-files -v | grep -c ^S || true
        cd .claude/worktrees/a; git status -s; cat .claude/settings.json .mcp.json
    """
    assert desk.inside(script).stdout.split() == ["0", "{}", "{}"]

    said = desk.inside("git worktree remove .claude/worktrees/a", check=False).stderr
    desk.outside(said.partition("run outside agentd: ")[2].splitlines()[0])
    assert desk.outside("git worktree list | wc -l; git branch -qD hooks") == "1"


def test_a_worktree_in_which_a_submodule_was_checked_out_goes_with_its_session(host):
    library = "git init -qb main .git/lib; git -C .git/lib commit -qm lib --allow-empty"
    allowed = "git -c protocol.file.allow=always"
    add = f"{allowed} submodule -q add $PWD/.git/lib lib; git commit -qm first"
    desk = Desk(host, f"git init -q; {library}; {add}")
    script = f"{allowed} submodule -q update --init; git -C lib log --format=%s"
    assert desk.inside(script, "--worktree", "side").stdout == "lib\n"
    assert desk.outside("git worktree list | wc -l") == "1"


def test_only_the_owner_applies_and_only_what_was_shown(team, repository):
    sh(team, "bob", repository, "git config a.b c")
    review = ("trust", "-p", repository.name)
    assert "--from bob" in team.ctl(*review, "--yes", person="bob").stderr
    assert "--from bob" in team.ctl(*review, "--yes", person="alice").stderr
    assert outside(repository, "git config a.b || :") == ""
    calls = {name: FolderCalls(team.client(name).connection) for name in ("alice", "bob", "carol")}
    listing = ReviewTrust(repository.name, held=True, held_by="bob")
    (shown,) = (item for item in calls["alice"].trust(listing).items if item.held_by)
    apply = ReviewTrust(repository.name, held_by="bob", apply={shown.path: shown.digest})
    for person, request in (("bob", apply), ("carol", listing)):
        with pytest.raises(Forbidden) as refusal:
            calls[person].trust(request)
        assert refusal.value.code == "not_owner"
    sh(team, "bob", repository, "git config a.b worse")
    with pytest.raises(Conflict) as conflict:
        calls["alice"].trust(apply)
    assert conflict.value.code == "content_changed"
    team.ctl(*review, "--from", "bob", "--yes", person="alice")
    assert outside(repository, "git config a.b") == "worse\n"


@pytest.mark.representative
def test_protect_still_refuses_outright(desk):
    script = "set +e; touch .claude/commands/x.md; git config a.b c; touch .git/hooks/a"
    options = [f"--protect={path}" for path in (".claude/commands/", ".git/config", ".git/hooks/")]
    said = desk.inside(script, *options, check=False).stderr
    assert said.count("Read-only") == 2 and "could not write config" in said


def test_tracking_reaches_the_host_meanwhile_and_knocks_no_guard_off(team, repository):
    config = repository.path / ".git/config"
    inode = config.stat().st_ino
    events = team.client("bob").daemon.events()
    with closing(events), staying(team, "bob", repository) as run:
        assert run("git push -qu origin main && git config a.b c") == (0, "")
        eventually(lambda: "refs/heads/main" in config.read_text())
        assert next(e for e in events if e.type == "session.held").data == {
            "paths": [".git/config"]
        }
        assert config.stat().st_ino == inode
        outside(repository, "git config host.key 1")
        eventually(lambda: run("test -L .git/config && git config host.key") == (0, "1"))
        assert run("git config a.b") == (0, "c")


def test_held_changes_outlast_a_crash_of_the_daemon(make_daemon):
    daemon = make_daemon().start().add_people()
    project = shared(daemon)
    outside(project, REPOSITORY)
    session = hold(daemon, "alice", project)
    sh(daemon, "alice", project, "git merge up")
    daemon.kill()
    daemon.start()
    eventually(lambda: list(daemon.client().sessions.get(session.id).held) == MERGED)
    daemon.ctl("trust", "-p", project.name, "--yes", person="alice")
    assert outside(project, "git status -s") == ""
    assert daemon.client().sessions.get(session.id).held == ()


def test_a_copy_that_outgrows_the_limit_ends_its_session_and_can_be_discarded(team, repository):
    script = "cd .claude; touch $(seq 2001); sleep 600"
    assert "guard lost" in team.sh("bob", repository, script, check=False).stderr
    result = team.sh("bob", repository, "touch .claude/a", check=False)
    assert "Read-only" in result.stderr and "over 2000 files" in result.stderr
    team.ctl("trust", "-p", repository.name, "--discard", "--yes", person="bob")
    assert sh(team, "bob", repository, "ls .claude; touch .claude/a").stdout.count("\n") == 2
