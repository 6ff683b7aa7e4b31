"""What a session can make of held changes: none of it runs on the host unseen, or harms others."""

from contextlib import closing

import pytest

from agentd.client.folder import FolderCalls
from agentd.errors import Conflict
from agentd.protocol.sharing import ReviewTrust
from tests.rig.folders import hold, outside, sh, shared, staying

PLANT = "printf '#!/bin/sh\\ntouch hook-ran\\n' > hk/pre-commit; chmod +x hk/pre-commit"
COMMIT = "git commit -qm empty --allow-empty; ls; rm -f hook-ran"
SUBMODULE = """git init -qb main .git/lib; git -C .git/lib commit -qm lib --allow-empty
    git -c protocol.file.allow=always submodule -q add $PWD/.git/lib lib"""


def trust(team, project, *arguments, person="alice", **options):
    return team.ctl("trust", "-p", project.name, *arguments, person=person, **options)


@pytest.mark.parametrize(
    ("setup", "confuse"),
    [
        ("git config core.hooksPath $PWD/hk", "true"),
        ("git config -f mine core.hooksPath hk; git config include.path ../mine", "true"),
        (
            "git config core.hooksPath hk",
            "git config 'branch.\u2028hookspath=z\u2028.remote' origin",
        ),
        (
            "git config core.hooksPath hk",
            "for n in $(seq 5); do git config branch.$n$(printf %060000d 0).remote origin; done",
        ),
    ],
    ids=["absolute", "included", "line separator", "long names"],
)
def test_the_hooks_folder_stays_guarded(team, setup, confuse):
    project = shared(team, repository=True)
    outside(project, f"git remote add origin /nowhere; {setup}")
    sh(team, "bob", project, confuse)
    assert "hook-ran" in sh(team, "bob", project, f"{PLANT}; {COMMIT}").stdout
    assert "hook-ran" not in outside(project, COMMIT)


def test_a_file_that_the_config_includes_is_guarded(team):
    project = shared(team, {"mine": ""}, repository=True)
    outside(project, "git config include.path ../mine")
    assert "Read-only" in team.sh("bob", project, "echo >> mine", check=False).stderr


def test_a_config_too_large_to_read_refuses_the_start(team):
    project = shared(team, repository=True)
    outside(project, "yes '#' | head -c 1100000 >> .git/config")
    assert "shorten it" in team.refused("run", "-d", "-p", project.name, person="bob")


def test_a_new_hooks_folder_is_shown_with_the_setting_and_waits_for_writers(team):
    project = shared(team, repository=True)
    with staying(team, "bob", project) as run:
        assert run(f"git config core.hooksPath hk; mkdir hk; {PLANT}") == (0, "")
        assert "can write" in trust(team, project, "--from=bob", "--yes", check=False).stderr
        assert "hook-ran" not in outside(project, COMMIT)
    assert "+touch hook-ran" in trust(team, project, "--from=bob", "--yes").stdout
    assert "hook-ran" in outside(project, COMMIT)


def test_naming_a_hidden_folder_in_the_config_does_not_show_it(team):
    project = shared(team, {"keys/a": "SECRET"}, repository=True, hide=("keys/",))
    sh(team, "bob", project, "git config core.hooksPath keys")
    listed = trust(team, project, "--json", person="bob").stdout
    assert "that is hidden" in listed and "SECRET" not in listed


def test_the_diff_shows_a_line_end_that_became_a_carriage_return(team):
    project = shared(team, repository=True)
    outside(project, r"printf 'echo hi\n# $(danger)\n' > .git/hooks/pre-commit")
    sh(team, "alice", project, r"printf 'echo hi\r# $(danger)\n' > .git/hooks/pre-commit")
    assert r"+echo hi\r# $(danger)" in trust(team, project, "--yes").stdout


@pytest.mark.parametrize("change", ["echo mine > job", "rm job", "mkdir a; echo mine > a/job"])
def test_applying_changes_nothing_that_the_owner_could_not(team, change):
    project = shared(team, repository=True)
    (project.path / "roots").mkdir(0o755)
    (project.path / "roots/job").write_text("root's\n")
    outside(project, "git config core.hooksPath roots")
    sh(team, "alice", project, f"cd roots; {change}")
    assert "another user" in trust(team, project, "--yes", check=False).stderr
    assert outside(project, "ls roots; cat roots/job") == "job\nroot's\n"


def test_applying_a_file_does_not_accept_a_link_to_it(team):
    project = shared(team, {".claude/a": ""}, repository=True)
    sh(team, "bob", project, "ln -s .claude/example .mcp.json; echo SERVERS > .claude/example")
    assert "+SERVERS" in trust(team, project, "--from=bob", "--yes").stdout
    assert "SERVERS" not in sh(team, "alice", project, "cat .mcp.json").stdout


@pytest.mark.parametrize(
    "change",
    [
        "rm x; mkdir x; echo b > x/y",
        "rm -r folder; echo b > folder",
        pytest.param("mkdir many; cd many; seq 1100 | xargs touch", marks=pytest.mark.slow),
    ],
)
def test_a_colleagues_held_files_never_fail_ones_own_copy(team, change):
    project = shared(team, {".claude/x": "a\n", ".claude/folder/y": "a\n"}, repository=True)
    running = hold(team, "alice", project)
    sh(team, "bob", project, f"(cd .claude; {change}); git add -A; git commit -qm change")
    assert "would revert" in sh(team, "alice", project, "touch .claude/mine").stderr
    assert team.client().sessions.get(running.id).ended_by is None


def test_each_version_that_the_project_overtook_is_listed_in_its_turn(team):
    project = shared(team, {".claude/x": "a\n"}, repository=True)
    for version in ("FIRST", "SECOND"):
        sh(team, "alice", project, f"echo {version} > .claude/x")
        outside(project, "echo theirs >> .claude/x")
    sh(team, "alice", project, "echo THIRD > .claude/x")
    for version in ("THIRD", "SECOND", "FIRST"):
        assert f"+{version}" in trust(team, project, "--yes").stdout
    assert team.json("trust", "-p", project.name, person="alice") == []


@pytest.mark.parametrize(("hide", "secret"), [(".git/modules/", "TOKEN"), ("sub/", "SETTINGS")])
def test_hiding_a_folder_hides_the_copies_of_what_is_beneath_it(team, hide, secret):
    files = {".claude/a": "", "sub/.claude/settings.json": "SETTINGS"}
    project = shared(team, files, repository=True)
    outside(project, f"{SUBMODULE}; git -C lib config a.b TOKEN")
    start = {"cwd": project.path / "sub", "person": "alice"}
    team.ctl("trust", "--yes", **start)
    look = f"grep -rl {secret} /agent/held | wc -l"
    assert team.ctl("exec", "--", "sh", "-c", look, **start).stdout == "1\n"
    assert sh(team, "alice", project, look, hide=(hide,)).stdout == "0\n"


@pytest.mark.parametrize(
    "confuse",
    [
        "for n in $(seq 60); do mkdir -p a$n/hooks; touch a$n/HEAD; done",
        "mv lib/HEAD lib/away; mkdir hooks objects; touch HEAD",
    ],
    ids=["many", "decoy"],
)
def test_a_session_cannot_take_a_submodule_out_of_the_next_ones_guards(team, confuse):
    project = shared(team, repository=True)
    outside(project, SUBMODULE)
    sh(team, "bob", project, f"cd .git/modules; {confuse}")
    with staying(team, "bob", project) as run:
        assert run("git config -f .git/modules/lib/config a.b PLANTED") == (0, "")
        assert "PLANTED" not in (project.path / ".git/modules/lib/config").read_text()


def test_more_submodules_than_can_be_guarded_refuse_the_start(team):
    project = shared(team, repository=True)
    outside(project, "mkdir .git/modules; cd .git/modules; mkdir $(seq 501)")
    assert "--unprotect" in team.refused("run", "-d", "-p", project.name, person="alice")
    sh(team, "alice", project, "true", unprotect=(".git/modules/",))


def test_the_owner_hears_when_a_new_submodules_hook_is_held(team):
    project = shared(team, repository=True)
    with closing(team.client("alice").daemon.events()) as events:
        with staying(team, "bob", project):
            outside(project, f"{SUBMODULE}; echo true > .git/modules/lib/hooks/pre-push")
        told = (event.data for event in events if event.type == "project.config_held")
        assert {"path": ".git/modules/lib/hooks", "by": ["bob"]} in told


def test_a_worktree_session_leaves_the_main_checkouts_new_submodule_alone(team):
    project = shared(team, repository=True)
    outside(project, f"{SUBMODULE}; git commit -qm lib")
    hook = ".git/modules/other/hooks/pre-push"
    with staying(team, "bob", project, "--worktree", "side") as run:
        assert "Read-only" in run(f"mkdir {project.path}/.git/modules/mine")[1]
        outside(project, f"git init -q --bare .git/modules/other; echo true > {hook}")
    assert (project.path / hook).exists()


def test_a_private_file_is_applied_as_one(team):
    project = shared(team, {".claude/a": ""}, repository=True)
    sh(team, "alice", project, "cd .claude; touch key open; chmod 600 key; chmod 666 open")
    trust(team, project, "--yes")
    assert outside(project, "stat -c %a .claude/key .claude/open") == "600\n644\n"


def test_discarding_spares_what_was_written_after_the_listing(team):
    project = shared(team, {".claude/a": ""}, repository=True)
    sh(team, "alice", project, "echo draft > .claude/a")
    calls = FolderCalls(team.client("alice").connection)
    (item,) = calls.trust(ReviewTrust(project.name, held=True)).items
    sh(team, "alice", project, "echo work > .claude/a")
    seen = {item.path: item.digest}
    with pytest.raises(Conflict, match="has changed"):
        calls.trust(ReviewTrust(project.name, discard=(item.path,), discard_digests=seen))
    assert sh(team, "alice", project, "cat .claude/a").stdout == "work\n"


def test_a_start_warns_of_unaccepted_settings_in_an_agents_worktree(team):
    project = shared(team, {".claude/settings.json": '{"a": 1}'}, repository=True)
    outside(project, "git worktree add -q .claude/worktrees/a")
    trust(team, project, "--yes")
    assert sh(team, "alice", project, "true").stderr == ""
    settings = ".claude/worktrees/a/.claude/settings.json"
    sh(team, "bob", project, f"echo planted > {settings}")
    assert f"{settings} is not what you accepted" in sh(team, "alice", project, "true").stderr


@pytest.mark.parametrize(
    "lure",
    [
        "git config core.hooksPath inner",
        "ln -s inner/docs/plans .mcp.json",
        "ln -s inner/docs .gemini",
        "ln -s inner .gemini",
    ],
)
def test_an_inner_project_is_neither_shown_nor_copied_for_an_editor(team, lure):
    project = shared(team, {"a": ""}, repository=True)
    outside(project, "mkdir -p inner/docs; echo SECRET | tee inner/docs/plans inner/settings.json")
    team.add_project("alice", path=project.path / "inner")
    sh(team, "bob", project, lure)
    assert "SECRET" not in trust(team, project, "--json", person="bob").stdout
    look = "grep -Rs SECRET . /agent/held; echo looked"
    assert sh(team, "bob", project, look).stdout == "looked\n"
    assert "SECRET" in sh(team, "alice", project, look).stdout


def test_a_link_to_a_hidden_file_does_not_give_its_digest_away(team):
    project = shared(team, {"pin": "1234"}, hide=("pin",))
    outside(project, "mkdir -p .claude/hooks; ln -s ../../pin .claude/hooks/a")
    listed = trust(team, project, "--json", person="bob").stdout
    assert "leads to a hidden path" in listed and "SHA-256" not in listed
