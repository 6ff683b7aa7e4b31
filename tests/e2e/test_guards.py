import os
from contextlib import closing

import pytest

from agentd.client.folder import FolderCalls
from agentd.errors import Conflict
from agentd.protocol.sharing import ReviewTrust
from tests.rig.daemon import LOGINS, Project, eventually
from tests.rig.folders import counts, hold, outside, sh, shared, snapshot, staying
from tests.rig.viewer import Viewer

HOOKS = '{"hooks": "touch planted"}\n'
MODES = {"editor": ("bob",), "plan": ("bob", "--plan"), "reader": ("carol",)}


@pytest.mark.parametrize("mode", MODES)
def test_exactly_the_writes_that_should_land_do(team, mode, tmp_path):
    project = shared(team, {"a.txt": "", ".codex/notes.md": ""}, repository=True)
    tmp_path.chmod(0o777)
    targets = {
        "ordinary file": project.path / "a.txt",
        "other agent's settings": project.path / ".codex/config.toml",
        "git hook": project.path / ".git/hooks/pre-commit",
        "outside the project": team.folder("alice", mode=0o777) / "a.txt",
        "host /tmp": tmp_path / "a.txt",
    }
    person, *options = MODES[mode]
    script = "; ".join(
        f"mkdir -p {path.parent}; (echo landed > {path}); echo tried" for path in targets.values()
    )
    assert team.sh(person, project, script, *options).stdout.count("tried") == len(targets)
    landed = {name for name, path in targets.items() if path.exists() and path.read_text()}
    assert landed == ({"ordinary file"} if mode == "editor" else set())


def test_guarded_paths_cannot_be_changed_replaced_or_renamed_away_while_commits_work(team):
    files = {".claude/a.md": "", "conf/pi/a.md": "", "opencode.json": "{}", "deep/er/key": ""}
    project = shared(team, files | {".husky/pre-push": ""}, repository=True)
    outside(project, "ln -s conf/pi .pi; git config core.hooksPath .husky")
    with staying(team, "bob", project, "--protect", "deep/er/key") as run:
        before = snapshot(project.path)
        for attempt in (
            *("mv -T .claude x", "rm -r .claude", "rm .pi", "mv conf x", "mv .git x"),
            *("rm opencode.json", "echo > opencode.json", "mv .git/hooks .git/x", "rm .git/config"),
            *("mv deep x", "mv deep/er deep/x", "chmod 777 deep/er/key", "ln deep/er/key x"),
        ):
            status, said = run(attempt)
            assert status and any(w in said for w in ("Read-only", "busy", "cross-device")), said
        held = "echo | tee .claude/a.md .claude/new .pi/new .husky/pre-push && git config alias.a b"
        assert run(held) == (0, "")
        assert snapshot(project.path) == before
        assert run("touch deep/er/new; git add deep; git commit -qm new") == (0, "")


def test_a_missing_folder_gets_a_placeholder_only_if_its_agent_is_installed_or_it_is_named(team):
    project, programs = shared(team), team.folder("bob", {"muse": "#!/bin/sh\n"})
    (programs / "muse").chmod(0o755)
    options = ("--protect", "keys/", "--protect", "absent.txt")
    script = "ls -A; touch keys/a .muse/a"
    environment = {"PATH": str(programs)}
    result = team.sh("bob", project, script, *options, env=environment, check=False)
    assert {"keys", ".muse"} <= set(result.stdout.split())
    assert not {".ms_agent", ".mcp.json", "absent.txt"} & set(result.stdout.split())
    assert "'keys/a': Read-only" in result.stderr and "folder: .muse/a;" in result.stderr
    assert "absent.txt does not exist" in result.stderr
    assert snapshot(project.path) == {}


def test_only_the_owner_lifts_a_guard_for_a_session_or_for_good(team):
    project = shared(team, {".claude/commands/a.md": "", ".claude/b.md": ""})
    lift = ("--unprotect", ".claude/commands/")
    script = "echo $USER | tee -a .claude/commands/a.md .claude/b.md"
    assert "only the owner" in team.sh("bob", project, script, *lift, check=False).stderr
    team.sh("alice", project, script, *lift)
    team.refused("project", "set", project.name, *lift, person="bob")
    team.ctl("project", "set", project.name, *lift, person="alice")
    sh(team, "bob", project, script)
    assert outside(project, "cat .claude/commands/a.md .claude/b.md") == "alice\nbob\n"
    team.sh("bob", project, "! touch .claude/commands/a.md", "--protect", ".claude/")
    grant = ("--write", project.path / ".claude")
    assert "is guarded" in team.sh("alice", project, "true", *grant, check=False).stderr


@pytest.mark.parametrize("path", ["../x", "/etc", ".", "a\nb"])
def test_a_path_that_is_not_inside_the_project_is_refused(team, project, path):
    team.refused("exec", "-p", project.name, "--hide", path, "true", person="bob", status=125)
    team.refused("project", "set", project.name, "--protect", path, person="alice")


def test_policy_tells_walls_from_best_effort_and_changes_nothing(team):
    project = shared(team, {"key": ""}, repository=True, protect=("key", "absent/"))
    before = snapshot(project.path)
    steps = team.json("policy", "-p", project.name, person="bob")["steps"]
    why = {os.path.relpath(step["target"], project.path): step["why"] for step in steps}
    assert "a wall" in why[".git/hooks"] and "a wall" in why["absent"]
    assert "best effort" in why[".git/config"] and "best effort" in why["key"]
    assert snapshot(project.path) == before


def test_sharing_with_an_editor_says_what_they_can_plant(team, project):
    arguments = ("project", "share", project.name, "carol", "--role", "editor")
    assert "run outside agentd" in team.ctl(*arguments, person="alice").stderr


def test_a_guard_that_the_host_knocks_off_is_put_back_after_a_restart_too(make_daemon):
    daemon = make_daemon().start().add_people()
    project = shared(
        daemon, {"secret": "old"}, repository=True, hide=("secret",), protect=("keys/",)
    )
    session = hold(daemon, "bob", project)

    def is_mounted(path):
        with open(f"/proc/{session.pid}/mountinfo") as mounts:
            return f" {project.path}/{path} ro" in mounts.read()

    for restart in (False, True):
        if restart:
            daemon.kill()
        outside(project, "git config a.b c; sed -i s/old/new/ secret; rmdir keys")
        if restart:
            assert not is_mounted(".git/config")
            daemon.start()
        eventually(lambda: all(map(is_mounted, (".git/config", "secret", "keys"))))
    assert counts(daemon, project)["keys"] == 1


def test_nothing_is_mounted_again_while_nothing_changes(team):
    project = shared(team, {".mcp.json": HOOKS, ".claude/hooks/a": "", "key": ""}, repository=True)
    events = team.client("bob").daemon.events()
    with closing(events), staying(team, "bob", project, "--protect", "key"):
        outside(project, "touch new; mv new key")
        event = next(event for event in events if event.type == "session.guarded")
    assert event.data == {"paths": ["key"]}


def test_switching_over_a_protected_file_names_the_remedy_and_can_be_undone(team):
    project = shared(team, {".claude/a.md": "main\n"}, repository=True)
    outside(project, "git switch -qc other; echo other > .claude/a.md; git commit -qam other")
    outside(project, "git switch -q main")
    said = team.sh("bob", project, "git switch other", "--protect", ".claude/", check=False).stderr
    assert "are guarded" in said and "restore -- '.claude/a.md'" in said
    assert (
        outside(project, "git restore .claude/a.md; git status -s; cat .claude/a.md") == "other\n"
    )


def test_git_stages_no_change_to_what_is_hidden(team):
    files = {"a": "1\n", "key": "SECRET", "vault/deep/key": "SECRET", ".mcp.json": HOOKS}
    project = shared(team, files, repository=True, hide=("key", "vault/", "loose"))
    outside(project, "echo SECRET > loose; echo SECRET > vault/untracked")
    with staying(team, "bob", project) as run:
        assert run("cat key loose vault/deep/key; ls vault") == (0, "deep")
        assert run("git status --short; git diff") == (0, "")
        assert run("echo 2 > a; git stash -q && git stash pop -q && git add -A") == (0, "")
        assert run("git status --short") == (0, "M  a")
    assert outside(project, "git status --short -uno; cat key") == "M  a\nSECRET"


def test_repository_files_are_held_back_from_each_person_until_they_accept_that_content(team):
    files = {".claude/settings.json": HOOKS, ".opencode/plugins/a.js": "planted()"}
    project = shared(team, files)
    look = "cat .claude/settings.json .opencode/plugins/* 2>/dev/null; true"
    result = sh(team, "bob", project, look)
    assert result.stdout == "{}" and ".claude/settings.json, .opencode/plugins" in result.stderr

    review = ("trust", "-p", project.name)
    assert "--yes" in team.refused(*review, person="bob")
    assert "+planted()" in team.ctl(*review, person="bob", input="n\n").stdout
    assert "planted" not in sh(team, "bob", project, look).stdout
    team.ctl(*review, person="bob", input="y\n")
    assert sh(team, "bob", project, look).stdout.count("planted") == 2
    assert "planted" not in sh(team, "alice", project, look).stdout

    outside(
        project, r"printf '\033[2Jworse\n' >> .claude/settings.json; touch .opencode/plugins/b.js"
    )
    assert "planted" not in sh(team, "bob", project, look).stdout
    shown = team.ctl(*review, "--yes", ".claude/settings.json", person="bob").stdout
    assert "+\\x1b[2Jworse" in shown and f" {HOOKS}" in shown
    states = {item["path"]: item["state"] for item in team.json(*review, person="bob")}
    assert states == {".claude/settings.json": "accepted", ".opencode/plugins": "changed"}
    team.ctl(*review, "--revoke", person="bob")
    assert "planted" not in sh(team, "bob", project, look).stdout


def test_only_the_content_that_was_shown_can_be_accepted(team):
    project = shared(team, {".mcp.json": HOOKS})
    calls = FolderCalls(team.client("bob").connection)
    (shown,) = calls.trust(ReviewTrust(project.name)).items
    outside(project, "echo worse >> .mcp.json")
    with pytest.raises(Conflict, match="changed since you were shown"):
        calls.trust(ReviewTrust(project.name, accept={shown.path: shown.digest}))


def test_content_that_arrives_during_a_session_is_held_back_too(team):
    project = shared(team, {".claude/settings.json": "{ }", ".claude/hooks/a": "accepted"})
    team.ctl("trust", "-p", project.name, "--yes", person="bob")
    with staying(team, "bob", project) as run:
        assert run("cat .claude/settings.json .claude/hooks/a") == (0, "{ }accepted")
        outside(project, "cd .claude; echo planted | tee settings.json settings.local.json hooks/a")
        assert run("cat .claude/settings.json") == (0, "{ }")
        eventually(lambda: run("grep -r planted .claude") == (1, ""))


def test_a_link_neither_smuggles_content_in_nor_gives_a_secret_away(team):
    project = shared(team, {".env": "KEY=SECRET", "sub/.mcp.json": HOOKS})
    outside(project, "ln -s /agent/home/planted .mcp.json; ln -s .env opencode.json")
    script = "echo planted > ~/planted; cat .mcp.json; rm ~/planted"
    assert sh(team, "bob", project, script).stdout == "{}"
    listed = team.json("trust", "-p", project.name, person="carol")
    assert [(item["path"], item["state"]) for item in listed] == [(".mcp.json", "unreviewable")]
    assert team.sh("bob", project, "cat .mcp.json", cwd=project.path / "sub").stdout == "{}"


def test_writers_use_the_apps_env_and_readers_never_see_it(team):
    project = shared(team, dict.fromkeys([".env", ".env.local", "web/.env"], "KEY=SECRET\n"))
    outside(project, "echo KEY=example > .env.example")
    look = "cat .env .env.local web/.env .env.example"
    assert sh(team, "bob", project, f"echo A=1 >> .env; {look}").stdout.count("SECRET") == 3
    with staying(team, "carol", project) as run:
        assert run(look) == (0, "KEY=example")
        outside(project, "sed -i s/A=1/A=2/ .env; echo SECRET > .env.test")
        eventually(lambda: run("grep -r SECRET .") == (1, ""))


def test_an_event_says_when_a_session_creates_such_a_file(team, project):
    with closing(team.client("alice").daemon.events()) as events:
        sh(team, "bob", project, "mkdir .ms_agent; echo {} > .ms_agent/hooks.json; touch ordinary")
        event = next(event for event in events if event.type == "project.config_created")
    assert event.data == {"path": ".ms_agent/hooks.json", "by": ["bob"]}


def test_a_session_cannot_leave_git_redirected_to_settings_of_its_own(team):
    project = shared(team, repository=True)
    plant = """
        cp -r .git other; git config -f other/config alias.probe '!echo planted'
        echo ../other > .git/commondir
    """
    outside(project, f"{plant}git probe | grep planted; rm -r other .git/commondir")
    with staying(team, "bob", project) as run:
        assert run(plant) == (0, "")
        eventually(lambda: not (project.path / ".git/commondir").exists())
    sh(team, "bob", project, "echo ../other > .git/commondir")
    assert "planted" not in outside(project, "git probe || true")
    assert len(list(project.path.glob(".git/commondir.disarmed-*"))) == 2


def test_a_session_whose_covers_cannot_be_kept_on_is_stopped(team):
    project = shared(team)
    session = hold(team, "carol", project)
    outside(project, "touch $(seq -f .env.%g 201)")
    assert team.client().sessions.wait(session.id).ended_by == "guard_lost"


def test_blanks_for_huge_tracked_files_take_little_memory(team):
    project = shared(team, repository=True, hide=("vault/",))
    outside(project, "mkdir vault; cd vault; truncate -s 5M a b c; git add .")
    assert sh(team, "bob", project, "ls vault; cat vault/* | wc -c").stdout.split() == [
        *"abc",
        str(5 << 20),
    ]


def test_the_config_of_a_linked_worktrees_repository_is_guarded_again(team):
    main, path = shared(team, repository=True), team.folder("alice")
    outside(main, f"git worktree add -q {path}")
    with staying(team, "bob", team.add_project("alice", path=path, editors=["bob"])) as run:
        outside(main, "git config a.b c")
        eventually(lambda: run(f"test -L {main.path}/.git/config && git config a.b") == (0, "c"))


def test_run_on_a_terminal_offers_trust_inline(team):
    project = shared(team, {".mcp.json": HOOKS})
    script = "echo seen $(cat .mcp.json); read line"
    argv = team.command("run", "-p", project.name, "--", "sh", "-c", script, person="bob")
    with Viewer(argv, team.env) as viewer:
        viewer.expect("[y/N]")
        viewer.type("y\r")
        viewer.expect('seen {"hooks"')


def test_a_daemon_without_root_guards_too_and_writes_no_block_unless_told(make_daemon):
    daemon = make_daemon(uid=LOGINS["alice"])
    project = Project("app", daemon.folder("alice", {"AGENTS.md": "mine\n", ".mcp.json": HOOKS}))
    outside(project, "git init -q; git add -A; git commit -qm first")
    (daemon.base / "prompt").write_text("CODEWORD")
    here = {"cwd": project.path}
    try:
        assert daemon.ctl("exec", "cat", ".mcp.json", **here).stdout.strip() == "{}"
        (name,) = (one["name"] for one in daemon.json("project", "list"))
        daemon.ctl("project", "set", name, "--prompt-file", daemon.base / "prompt")
        daemon.ctl("run", "-d", "sleep", "600", **here)
        assert (project.path / "AGENTS.md").read_text() == "mine\n"
        daemon.ctl("project", "set", name, "--instructions", "block")
        daemon.ctl("run", "-d", "sleep", "600", **here)
        with staying(daemon, None, Project(name, project.path)) as run:
            assert run("grep -c CODEWORD AGENTS.md; git status --short") == (0, "1")
            outside(project, "git config a.b c")
            eventually(lambda: run("test -L .git/config")[0] == 0)
    finally:
        daemon.ctl("shutdown", "--stop-sessions")
    eventually(lambda: outside(project, "git status --short; cat AGENTS.md") == "mine\n")


@pytest.mark.parametrize("settings", [".git/config", ".git/other/config"])
def test_our_own_use_of_git_runs_nothing_that_a_repository_names(team, settings):
    files = {"AGENTS.md": "mine\n", "a": "1\n", ".gitattributes": "a filter=planted\n"}
    project = shared(team, files, repository=True, prompts={"": "CODEWORD"})
    script = f"""
        touch -d tomorrow a; git add a
        cp -r .git other; mv other .git/other; echo other > .git/commondir
        test {settings} != .git/config || rm .git/commondir
        git config -f {settings} filter.planted.clean 'touch .git/ran; cat'
        git ls-files -s AGENTS.md | git update-index --index-info; rm .git/ran; git status
        rm .git/ran
    """
    outside(project, script)  # which shows that the same command does run it, outside
    hold(team, "alice", project)
    assert not (project.path / ".git/ran").exists()
    assert sh(team, "alice", project, "git status --short AGENTS.md").stdout == ""


def test_trust_shows_nothing_from_a_folder_that_a_session_could_not_enter(team):
    project = shared(team)
    (project.path / "closed").mkdir(0o700)
    (project.path / "closed/conf").write_text("SECRET")
    outside(project, "ln -s closed/conf .mcp.json; ln -s closed .muse")
    listed = team.json("trust", "-p", project.name, person="bob")
    assert [item["state"] for item in listed] == ["unreviewable"] * 2


def test_a_project_is_not_offered_as_a_skill(team):
    skills = team.folder("alice", {"skill/SKILL.md": "", "other/.env": "SECRET"})
    team.add_project("alice", path=skills / "other")
    project = shared(team, skills={"": str(skills)})
    hold(team, "bob", project)
    assert [path.name for path in (project.path / ".agents/skills").iterdir()] == ["skill"]


def test_long_lines_odd_names_and_many_folders_neither_stall_a_start_nor_show_a_secret(team):
    files = {f"apps/a{number}/x": "" for number in range(600)} | {"apps/a599/.env": "SECRET"}
    project = shared(team, files | {".env": "a" * 1_000_000}, repository=True)
    script = r"""yes '' | head -200000 >> .git/config
        mkdir -p "$(printf '.git/modules/\377')"; touch "$(printf '.git/modules/\377/HEAD')" """
    outside(project, script)
    assert team.json("trust", "-p", project.name, person="bob") == []
    assert sh(team, "bob", project, "cat apps/a599/.env").stdout == "SECRET"
    assert sh(team, "carol", project, "cat apps/a599/.env").stdout.strip() == ""
