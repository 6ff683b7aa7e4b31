"""Checkpoints, `diff` and `undo`, through agentctl and real sessions."""

import os
import random
import select
import signal
import subprocess

import pytest

from agentd.protocol.sessions import StartSession
from tests.rig.checkpoints import begin, changes, on_terminal, overlap_with_copies, state_of, work
from tests.rig.daemon import LOGINS, eventually, give
from tests.rig.folders import outside, sh
from tests.rig.repositories import commit_all, git


@pytest.fixture
def shared(team):
    return team.add_project("alice", {"a.txt": "a\n", "b.txt": "b\n"}, editors=["bob"])


def test_rm_rf_of_the_working_files_is_fully_undone(team):
    files = {
        "src/app.py": "print(1)\n",
        "src/deep/er/data.bin": random.Random(1).randbytes(300_000),
        "crlf.txt": b"\xef\xbb\xbfone\r\ntwo",
        "run.sh": "#!/bin/sh\n",
        "private/key": "secret",
        "locked/inside": "x",
        "empty": "",
        ".gitattributes": "* text=auto eol=lf\n*.txt ident\n",
        'odd/-n "q" \\ *[a]\n\t名': "odd",
        os.fsdecode(b"odd/\xff"): "not UTF-8",
        "vendor/lib/code.c": "int x;\n",
    }
    folder = commit_all(team.folder("alice", files))
    git(folder / "vendor/lib", "init", "--quiet")
    (folder / "untracked.txt").write_text("only here")
    (folder / "nothing/in/here").mkdir(parents=True)
    (folder / "link").symlink_to("src/app.py")
    (folder / "folder-link").symlink_to("src")
    (folder / "dangling").symlink_to("/nowhere")
    modes = {
        "run.sh": 0o750,
        "private/key": 0o400,
        "private": 0o700,
        "locked": 0o555,
        "empty": 0o666,
    }
    for name, mode in modes.items():
        (folder / name).chmod(mode)
    project = team.add_project("alice", path=give(folder, LOGINS["alice"]))
    before, repository = state_of(folder), state_of(folder / ".git")

    script = "chmod u+w locked; rm -rf -- * .gitattributes"
    session = team.run("alice", project, "sh", "-c", script)
    team.ctl("wait", session)
    assert state_of(folder) == {}
    team.ctl("undo", session, person="alice")

    assert state_of(folder) == before
    assert state_of(folder / ".git") == repository
    assert changes(team, session) == {}


def test_diff_names_each_change_and_its_patch_applies(team):
    files = {"same": "s\n", "edited": "one\r\n", "gone": "g\n", "secret": "s\n"}
    project, copy = team.add_project("alice", files), team.folder("alice", files)
    script = r"printf 'two\r\n' >> edited; rm gone; chmod 600 secret; mkdir new; echo n > new/file"
    session = work(team, "alice", project, script)
    assert changes(team, session) == {
        "edited": "modified",
        "gone": "deleted",
        "new/": "added",
        "new/file": "added",
        "secret": "mode",
    }
    assert team.ctl("diff", session, "new/file", "--name-only").stdout.split() == [
        "added",
        "new/file",
    ]
    patch = team.ctl("diff", session, text=False).stdout
    subprocess.run(["git", "apply"], cwd=copy, input=patch, check=True, capture_output=True)
    assert (copy / "edited").read_bytes() == b"one\r\ntwo\r\n"
    assert sorted(os.listdir(copy)) == ["edited", "new", "same", "secret"]


def test_what_a_session_wrote_cannot_drive_the_terminal_that_shows_the_diff(team, shared):
    session = work(team, "alice", shared, r"""printf '\033]0;x\007\n' > "$(printf 'n\033[2J')" """)
    shown = on_terminal(team, "diff", session)
    assert "\\x1b]0;x" in shown and "\x1b" not in shown


def test_kinds_that_were_swapped_are_swapped_back_and_an_undo_can_be_undone(team):
    project = team.add_project("alice", {"file": "f", "folder/inner": "i", "linked/inner": "l"})
    outside = team.folder("alice", {"inner": "untouched"})
    before = state_of(project.path)
    script = f"rm -r file folder linked; mkdir file; touch file/x folder; ln -s {outside} linked"
    session = work(team, "alice", project, script)
    after = state_of(project.path)

    way_back = team.json("undo", session)["checkpoint"]
    assert state_of(project.path) == before
    assert (outside / "inner").read_text() == "untouched"
    team.ctl("undo", session, "--checkpoint", way_back)
    assert state_of(project.path) == after


def test_undo_with_two_overlapping_sessions_keeps_the_others_edits(team, shared):
    alices = begin(team, "alice", shared, "echo alice >> a.txt")
    bobs = begin(team, "bob", shared, "echo bob >> b.txt; echo new > bobs.txt")
    team.ctl("stop", alices, bobs, "--grace", "0")
    both = state_of(shared.path)

    refused = team.ctl("undo", alices, person="alice", check=False)
    assert refused.returncode == 1 and "bob" in refused.stderr
    assert refused.stdout.split()[1::2] == ["a.txt", "b.txt", "bobs.txt"]
    assert state_of(shared.path) == both

    team.ctl("undo", alices, "a.txt", person="alice")
    assert (shared.path / "a.txt").read_text() == "a\n"
    assert (shared.path / "b.txt").read_text() == "b\nbob\n"
    assert (shared.path / "bobs.txt").exists()


def test_a_passing_exec_counts_as_a_writer_only_if_something_changed_meanwhile(team, shared):
    commit_all(shared.path)
    session = begin(team, "alice", shared, "echo alice >> a.txt")
    sh(team, "bob", shared, "true", plan=True)
    sh(team, "alice", shared, "ls; git status")
    work(team, "bob", shared, "cat a.txt")
    outside(shared, "echo more >> a.txt")
    assert team.json("diff", session)["others"] == []
    sh(team, "bob", shared, "rm b.txt")
    outside(shared, "touch c.txt")
    team.ctl("stop", session, "--grace", "0")
    assert team.json("diff", session)["others"] == ["bob"]


def test_one_writer_is_found_among_many_sessions_that_could_not_write(team, shared):
    reader, writer = work(team, "bob", shared, ":", plan=True), work(team, "bob", shared, ":")
    session = work(team, "alice", shared, "rm a.txt")
    overlap_with_copies(team, session, reader, 200)
    assert team.client().history.diff(session).others == ()
    overlap_with_copies(team, session, writer, 1)
    assert team.client().history.diff(session).others == ("bob",)


def test_a_session_that_changed_nothing_is_no_obstacle(team, shared):
    session = begin(team, "alice", shared, "rm a.txt")
    sh(team, "alice", shared, "ls")
    begin(team, "bob", shared, "true")
    team.ctl("stop", session, "--grace", "0")
    team.ctl("undo", session)
    assert (shared.path / "a.txt").exists()


def test_what_changed_after_the_session_ended_is_left(team, shared):
    session = work(team, "alice", shared, "echo 1 >> a.txt; echo 1 >> b.txt; mkdir d; touch d/x")
    sh(team, "bob", shared, "echo later >> b.txt; touch d/bobs c.txt")

    result = team.json("undo", session)
    assert [change["path"] for change in result["restored"]] == ["a.txt", "d/x"]
    assert [(c["path"], c["obstacle"]) for c in result["left"]] == [("b.txt", "changed_later")]
    assert sorted(state_of(shared.path)) == ["a.txt", "b.txt", "c.txt", "d", "d/bobs"]
    assert "--force" in team.refused("undo", session, "b.txt")
    assert (shared.path / "b.txt").read_text() == "b\n1\nlater\n"
    team.ctl("undo", session, "b.txt", "--force")
    assert (shared.path / "b.txt").read_text() == "b\n"


def test_ignored_files_are_not_taken_for_new_once_the_list_is_gone(team):
    files = {
        ".gitignore": ".env\nbuild/\nnode_modules/\n",
        "node_modules/x/index.js": "",
        ".env": "KEY",
        "build/out": "o",
        "sub/.gitignore": "*.o",
    }
    project = team.add_project("alice", files | {"sub/x.o": "x"})
    git(project.path / "sub", "init", "--quiet")
    before = state_of(project.path)
    session = work(team, "alice", project, "rm .gitignore sub/.gitignore")
    assert [each["files"] for each in team.json("checkpoints", session)] == [5, 3]
    assert changes(team, session) == {".gitignore": "deleted", "sub/.gitignore": "deleted"}
    team.ctl("undo", session)
    assert state_of(project.path) == before


def test_adding_to_gitignore_does_not_put_a_change_out_of_reach(team, shared):
    before = state_of(shared.path)
    session = work(team, "alice", shared, "echo a.txt > .gitignore; echo changed > a.txt")
    team.ctl("undo", session)
    assert state_of(shared.path) == before


def test_a_change_that_keeps_size_and_mtime_is_seen(team, shared):
    script = "cp -p a.txt /tmp/a; echo z > a.txt; touch -r /tmp/a a.txt"
    assert changes(team, work(team, "alice", shared, script)) == {"a.txt": "modified"}


def test_each_start_sees_what_the_host_changed_since_the_last_session(team, shared):
    work(team, "alice", shared, "true")
    for edit in ("true", "echo z > a.txt", "chmod 600 a.txt", "mkdir empty", "rm b.txt"):
        outside(shared, edit)
        before = state_of(shared.path)
        team.client().history.undo(work(team, "alice", shared, "rm -r *"))
        assert state_of(shared.path) == before, edit


def test_folders_too_deep_to_record_are_named(team):
    project = team.add_project("alice", {"d/" * 510 + "file": ""})
    said = sh(team, "alice", project, "true", checkpoint=True).stderr
    assert f"unreadable: {'d/' * 499}d" in said


def test_paths_start_at_the_callers_folder_and_a_dry_run_changes_nothing(team):
    project = team.add_project("alice", {"top": "t", "sub/one": "1"})
    session = work(team, "alice", project, "rm top sub/one")
    assert "would be restored" in team.ctl("undo", session, "--dry-run").stdout
    assert sorted(state_of(project.path)) == ["sub"]
    team.ctl("undo", session, ".", cwd=project.path / "sub")
    assert sorted(state_of(project.path)) == ["sub", "sub/one"]
    assert "not in the session's folder" in team.refused("undo", session, "../x")
    assert "neither in the checkpoint" in team.refused("undo", session, "tpo")


def test_hidden_files_stay_out_of_the_diff_and_guarded_ones_out_of_an_undo(team):
    project = team.add_project("alice", {"keys": "old", "ci/job": "old", "a": ""}, editors=["bob"])
    request = StartSession(project.name, argv=("cat",), hide=("keys",), protect=("ci/",))
    session = team.client("bob").sessions.start(request).id
    for name in ("keys", "ci/job", "a"):
        (project.path / name).write_text("the owner's")
    assert "keys" not in team.ctl("diff", session, person="bob").stdout
    team.ctl("undo", session, ".", person="bob", check=False)
    contents = [(project.path / name).read_text() for name in ("keys", "ci/job", "a")]
    assert contents == ["the owner's", "the owner's", ""]


@pytest.mark.parametrize("theirs", [None, b"# Ours\r\n"])
def test_leased_text_is_in_no_checkpoint_and_survives_an_undo(team, scratch, theirs):
    project = team.add_project("alice", {"AGENTS.md": theirs} if theirs else {})
    (scratch / "prompt").write_text("Be brief.")
    team.ctl("project", "set", project.name, "--prompt-file", scratch / "prompt")
    agents = project.path / "AGENTS.md"
    first = begin(team, "alice", project, "true")
    assert "Be brief." in agents.read_text()
    second = begin(team, "alice", project, "true")
    assert changes(team, first) == changes(team, second) == {}

    with agents.open("a") as file:
        file.write("An addition.\n")
    assert "Be brief" not in team.ctl("diff", second).stdout
    team.ctl("undo", second, "AGENTS.md")
    assert "Be brief." in agents.read_text() and "An addition" not in agents.read_text()
    team.ctl("stop", first, second, "--grace", "0")
    assert (agents.read_bytes() if agents.exists() else None) == theirs


def test_exec_and_read_only_sessions_take_none_unless_asked(team, shared):
    def taken(*options):
        team.ctl("exec", "-p", shared.name, "-n", "it", *options, "true", person="alice")
        return [each["occasion"] for each in team.json("checkpoints", "it", person="alice")]

    assert taken("--checkpoint") == ["start", "end"]
    assert taken("--checkpoint", "--plan") == taken() == []
    assert "no checkpoint" in team.refused("undo", "it", person="alice")


def test_only_its_person_can_undo_a_session_and_only_while_an_editor(team, shared):
    session = work(team, "bob", shared, "rm a.txt")
    assert "not act in it" in team.refused("undo", session, person="alice")
    assert "not found" in team.refused("undo", session, person="carol")
    team.ctl("project", "share", shared.name, "bob", "--role", "reader")
    assert "may no longer write" in team.refused("undo", session, person="bob")
    assert not (shared.path / "a.txt").exists()


def test_neither_the_store_nor_its_git_is_within_a_sessions_reach(team, shared):
    plant = "printf '#!/bin/sh\\nexit 9\\n' > ~/.local/bin/find; chmod +x ~/.local/bin/find"
    try:
        look = f"test ! -e /agent/checkpoints; test ! -e {team.state}/checkpoints"
        session = work(team, "bob", shared, f"{plant}; {look}; rm a.txt")
        assert changes(team, session) == {"a.txt": "deleted"}
    finally:
        (team.home("bob") / ".local/bin/find").unlink()


def test_a_project_that_is_too_large_or_too_slow_says_so_and_still_starts(make_daemon):
    bounds = "[checkpoints]\nmax_files = 5\nmax_file_size = 100\nmax_project_size = 200"
    daemon = make_daemon(bounds).start().add_people()

    def said(files):
        project = daemon.add_project("alice", files)
        result = sh(daemon, "alice", project, "echo ran", checkpoint=True)
        assert result.stdout == "ran\n"
        return result.stderr

    assert "over 5 files" in said({str(number): "" for number in range(6)})
    assert "over 5 files" in said({str(number): "" for number in range(600)})
    assert "max_project_size" in said(dict.fromkeys("abc", "x" * 90))
    assert "larger than checkpoints.max_file_size: big" in said({"big": "x" * 101})
    assert said({".gitignore": "n/", **{f"n/{number}": "" for number in range(600)}}) == ""

    stuck = daemon.add_project("alice")
    os.mkfifo(stuck.path / ".gitignore")  # which git would open, and wait on for ever
    assert sh(daemon, "alice", stuck, "true", checkpoint=True).stderr == ""

    daemon.config.write_text("[checkpoints]\ntimeout = 0.001")
    daemon.ctl("reload")
    assert "took over 0.001 s" in said({"a": ""})


def test_a_persons_oldest_checkpoints_go_when_they_have_too_many_and_all_with_age(make_daemon):
    daemon = make_daemon("[checkpoints]\nmax_store_size = '2500K'").start().add_people()
    project = daemon.add_project("alice", {"kept": "k"}, editors=["bob"])
    bobs = work(daemon, "bob", project, "rm kept")
    script = "head -c 1M /dev/urandom > noise"
    sessions = [work(daemon, "alice", project, script) for _ in range(3)]
    history = daemon.client().history
    eventually(lambda: not history.checkpoints(sessions[0]))
    daemon.ctl("undo", sessions[-1])
    daemon.ctl("undo", bobs)
    assert (project.path / "kept").read_text() == "k"

    daemon.config.write_text("[checkpoints]\nkeep = 0")
    daemon.restart()
    eventually(lambda: not any((daemon.state / "checkpoints").iterdir()))
    assert history.checkpoints(sessions[-1]) == []


def test_checkpoints_outlive_the_daemon_and_an_unrecorded_end_needs_named_paths(make_daemon):
    daemon = make_daemon().start().add_people()
    one, two = (daemon.add_project("alice", {"a": "a"}) for _ in range(2))
    adopted = begin(daemon, "alice", one, "rm a")
    missed = begin(daemon, "alice", two, "rm a")
    init = os.pidfd_open(daemon.client().sessions.get(missed).pid)
    daemon.kill()
    signal.pidfd_send_signal(init, signal.SIGKILL)
    select.select([init], [], [])
    os.close(init)
    daemon.start()

    daemon.ctl("stop", adopted, "--grace", "0")
    daemon.ctl("undo", adopted)
    assert "end was not recorded" in daemon.refused("undo", missed)
    daemon.ctl("undo", missed, "a")
    assert (one.path / "a").read_text() == (two.path / "a").read_text() == "a"


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_undo_and_worktrees_need_no_root(make_daemon, isolation):
    daemon = make_daemon(f"isolation = '{isolation}'", uid=LOGINS["alice"]).start()
    folder = commit_all(daemon.folder("alice", {"locked/a.txt": "a"}))
    (folder / "locked").chmod(0o555)
    before = state_of(folder)
    script = "chmod u+w locked; rm locked/a.txt; touch locked/new; chmod 500 locked"
    daemon.ctl("exec", "-n", "it", "--checkpoint", "sh", "-ec", script, cwd=folder)
    daemon.ctl("undo", "it")
    assert state_of(folder) == before
    branch = daemon.ctl("exec", "--worktree", "w", "git", "branch", "--show-current", cwd=folder)
    assert branch.stdout == "w\n"
    assert state_of(folder) == before


def test_an_undo_does_not_write_what_has_been_guarded_since(team, shared):
    session = work(team, "bob", shared, "echo bob >> a.txt")
    (shared.path / "a.txt").write_text("the owner's")
    team.ctl("project", "set", shared.name, "--protect", "a.txt")
    assert "guarded" in team.ctl("undo", session, "a.txt", "--force", check=False).stdout
    assert (shared.path / "a.txt").read_text() == "the owner's"
