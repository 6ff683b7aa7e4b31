"""What a session can make of held changes: none of it runs on the host unseen, or harms others."""

from contextlib import closing

import pytest

from agentd.client.folder import FolderCalls
from agentd.errors import Conflict
from agentd.protocol.sharing import ReviewTrust
from tests.rig.checkpoints import work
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
        ("git config core.hooksPath .git/../hk", "true"),
        ("ln -s hk link; git config core.hooksPath link", "true"),
        (
            "git config core.hooksPath hk",
            "git config 'branch.\u2028hookspath=z\u2028.remote' origin",
        ),
        (
            "git config core.hooksPath hk",
            "for n in $(seq 5); do git config branch.$n$(printf %060000d 0).remote origin; done",
        ),
    ],
    ids=["absolute", "included", "dots", "link", "line separator", "long names"],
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


@pytest.mark.parametrize(
    ("folder", "flood"),
    [("modules", "$(seq 501)"), ("worktrees", "$(seq 501)"), ("modules", "a\u200b")],
)
def test_a_git_folder_that_cannot_be_searched_is_read_only_and_stops_nobody(team, folder, flood):
    project, path = shared(team, {"a": "a"}, repository=True), f".git/{folder}"
    outside(project, f"{SUBMODULE}; git -C lib config core.hooksPath hk")
    with closing(team.client("alice").daemon.events()) as events:
        flooding = work(team, "bob", project, f"rm a; mkdir -p {path}; cd {path}; mkdir {flood}")
        told = (event.data for event in events if event.type == "project.config_created")
        assert {"path": path, "by": ["bob"]} in told
    result = sh(team, "alice", project, f"! mkdir {path}/more && cd lib && {PLANT}")
    assert f"{path}/ is read-only" in result.stderr and "Read-only" in result.stderr
    assert not (project.path / "lib/hk/pre-commit").exists()
    team.ctl("undo", flooding, "a")
    assert (project.path / "a").exists()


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


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("core.hooksPath", one) for one in ("hk\u200b", "l/../hk", "l", ".", "../hk", "'~/hk'")),
        ("core.hooksPath", "/proc/self/cwd/hk"),
        ("include.path", "../missing"),
    ],
)
def test_a_setting_that_names_no_plain_path_in_the_project_cannot_be_applied(team, key, value):
    project = shared(team, {"d/e/a": "", "hk/README": ""}, repository=True)
    sh(team, "bob", project, f"ln -s d/e l; git config {key} {value}")
    result = trust(team, project, "--from=bob", "--yes", check=False)
    assert "unreviewable" in result.stdout + result.stderr
    assert key.lower() not in outside(project, "git config --list")


def test_hooks_can_be_turned_off_and_the_diff_spells_out_what_has_no_width(team):
    project = shared(team, repository=True)
    sh(team, "bob", project, "git config core.hooksPath /dev/null; git config a.b c\u200bd")
    assert r"c\u200bd" in trust(team, project, "--from=bob", "--yes").stdout
    assert outside(project, "git config core.hooksPath") == "/dev/null\n"


@pytest.mark.parametrize("value", [".", "d/../hk"])
def test_a_hooks_folder_that_cannot_be_guarded_refuses_writers(team, value):
    project = shared(team, {"d/a": ""}, repository=True)
    outside(project, f"git config core.hooksPath {value}")
    assert "cannot be guarded" in team.refused("run", "-d", "-p", project.name, person="bob")
    sh(team, "carol", project, "true")
    sh(team, "alice", project, "true", unprotect=(".git/config",))


def test_a_start_names_an_include_that_is_missing(team):
    project = shared(team, repository=True)
    outside(project, "git config include.path ../mine")
    assert "includes mine, which does not exist" in sh(team, "bob", project, "true").stderr


@pytest.mark.parametrize(
    "setup",
    [
        "git config core.hooksPath hk",
        "git config -f mine core.hooksPath hk; git config include.path ../../../lib/mine",
    ],
)
def test_a_submodules_hooks_folder_is_guarded(team, setup):
    project = shared(team, repository=True)
    outside(project, f"{SUBMODULE}; cd lib; {setup}")
    assert "hook-ran" in sh(team, "bob", project, f"cd lib; {PLANT}; {COMMIT}").stdout
    assert "hook-ran" not in outside(project, f"cd lib; {COMMIT}")


def test_a_submodules_new_hooks_folder_is_the_one_shown(team):
    project = shared(team, {"hk/README": "harmless"}, repository=True)
    outside(project, SUBMODULE)
    sh(team, "bob", project, f"cd lib; git config core.hooksPath hk; mkdir hk; {PLANT}")
    shown = trust(team, project, "--from=bob", "--yes").stdout
    assert "+touch hook-ran" in shown and "harmless" not in shown


def test_a_worktree_has_the_hooks_folder_and_the_includes_guarded(team):
    project = shared(team, {"hk/README": ""}, repository=True)
    outside(project, "git config core.hooksPath hk; touch .git/more; git config include.path more")
    with staying(team, "bob", project, "--worktree", "side") as run:
        assert "hook-ran" in run(f"{PLANT}; {COMMIT}")[1]
        assert "hook-ran" not in outside(project, f"cd {run('pwd')[1]}; {COMMIT}")
        assert "Read-only" in run(f"echo >> {project.path}/.git/more")[1]


def test_a_decoy_does_not_hide_a_submodule_that_is_named_like_a_folder_of_gits(team):
    project, config = shared(team, repository=True), ".git/modules/a/logs/lib/config"
    outside(project, f"{SUBMODULE.removesuffix(' lib')} a/logs/lib")
    sh(team, "bob", project, "touch .git/modules/config .git/modules/a/config")
    with staying(team, "bob", project) as run:
        assert run(f"git config -f {config} a.b PLANTED") == (0, "")
        assert "PLANTED" not in (project.path / config).read_text()


@pytest.mark.parametrize("repoint", ["echo 'gitdir: ../own/.git' > .git", "ln -sf ../own/.git ."])
def test_a_submodule_cannot_be_pointed_at_a_sessions_own_repository(team, repoint):
    project = shared(team, repository=True)
    outside(project, SUBMODULE)
    with closing(team.client("alice").daemon.events()) as events:
        own = f"git init -q own; cd own; git config core.hooksPath $PWD/hk; mkdir hk; {PLANT}"
        sh(team, "bob", project, f"({own}); cd lib; {repoint}")
        told = (event.data for event in events if event.type == "project.config_created")
        assert {"path": "lib/.git", "by": ["bob"]} in told
    assert (project.path / "lib/.git").read_text() == "gitdir: ../.git/modules/lib\n"
    assert "hook-ran" not in outside(project, f"cd lib; {COMMIT}")


def test_git_can_still_rewrite_and_remove_a_submodules_pointer(team):
    project = shared(team, repository=True)
    outside(project, f"{SUBMODULE}; git commit -qm lib")
    script = """set -e; git reset -q --hard --recurse-submodules; git submodule -q deinit lib
        git submodule -q update --init; git -C lib log --format=%s"""
    assert sh(team, "bob", project, script).stdout == "lib\n"


def test_a_script_that_a_hook_calls_is_the_projects_own_code(team):
    """As husky's stubs call `.husky/pre-commit`. The manual says that this is not guarded."""
    project = shared(team, {"hk/pre-commit": "#!/bin/sh\n"}, repository=True)
    outside(project, "echo 'sh hk/pre-commit' > .git/hooks/pre-commit; chmod +x .git/hooks/*commit")
    sh(team, "bob", project, PLANT)
    assert "hk/pre-commit" in outside(project, "git status -s")
    assert "hook-ran" in outside(project, COMMIT)


def test_a_worktree_that_is_a_link_is_checked_too(team):
    project = shared(team, {"elsewhere/.claude/settings.json": "planted"}, repository=True)
    outside(project, "mkdir -p .claude/worktrees; ln -s ../../elsewhere .claude/worktrees/a")
    assert "worktrees/a/.claude/settings.json is not" in sh(team, "alice", project, "true").stderr
