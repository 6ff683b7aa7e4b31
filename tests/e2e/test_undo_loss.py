"""Undoing loses nothing, and works when it is needed most."""

import mmap
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentd.errors import AgentdError
from agentd.protocol.history import AskDiff
from tests.rig import released
from tests.rig.checkpoints import begin, changes, on_terminal, state_of, work
from tests.rig.daemon import BIN, LOGINS, eventually, give
from tests.rig.folders import outside
from tests.rig.hosting import mounted
from tests.rig.repositories import commit_all


@pytest.mark.parametrize("style", ["in place", "by rename"])
def test_no_save_is_lost_to_an_undo_that_runs_meanwhile(team, style):
    names = [f"file{n}" for n in range(40)]
    project = team.add_project("alice", dict.fromkeys(names, "old\n"))
    session = work(team, "alice", project, "for f in *; do echo alice > $f; done")
    with ThreadPoolExecutor() as pool:
        undoing = pool.submit(team.client().history.undo, session)
        # From the moment that the undo begins to write.
        while not (
            undoing.done() or any(n.startswith(".agentd") for n in os.listdir(project.path))
        ):
            pass
        for name in reversed(names):
            draft = project.path / (name if style == "in place" else "draft")
            draft.write_text(f"bob's {name}\n")
            draft.rename(project.path / name)
        result = undoing.result()
    found = {path.name: path.read_text() for path in project.path.iterdir()}
    assert found == {name: f"bob's {name}\n" for name in names}
    assert len(result.restored) + len(result.left) == 40
    assert {change.reason for change in result.left} <= {"changed_later", "in_use"}


def test_a_file_that_is_open_for_writing_is_left_and_named(team):
    project = team.add_project("alice", {"log": "old\n"})
    session = work(team, "alice", project, "echo alice >> log")
    with (project.path / "log").open("a") as log:
        assert "a program is writing it" in team.ctl("undo", session, check=False).stdout
        log.write("bob\n")
    assert (project.path / "log").read_text() == "old\nalice\nbob\n"


def test_a_write_through_a_shared_mapping_is_in_the_next_checkpoint(team):
    project = team.add_project("alice", {"db": "v0"})
    with (project.path / "db").open("r+b") as file, mmap.mmap(file.fileno(), 2) as mapped:
        mapped[:] = b"v1"
        work(team, "alice", project, "true")
        mapped[:] = b"v2"  # the page is already dirty, so the ctime stays
    team.client().history.undo(work(team, "alice", project, "rm db"))
    assert (project.path / "db").read_text() == "v2"


def test_an_undo_that_is_killed_leaves_each_file_whole_and_can_be_repeated(make_daemon):
    daemon = make_daemon().start().add_people()
    names = [f"{n:04}" for n in range(1500)]
    project = daemon.add_project("alice", dict.fromkeys(names, "old\n"))
    before = state_of(project.path)
    session = work(daemon, "alice", project, "for f in *; do echo new > $f; done")
    with ThreadPoolExecutor() as pool:
        undoing = pool.submit(daemon.client().history.undo, session)
        while (project.path / names[20]).read_text() != "old\n":
            assert not undoing.done()
        for pid in _workers_in(project.path):
            os.kill(pid, signal.SIGKILL)
        daemon.kill()
        assert isinstance(undoing.exception(), AgentdError)
    assert {(project.path / name).read_text() for name in names} == {"old\n", "new\n"}
    daemon.start()
    daemon.ctl("undo", session)
    assert state_of(project.path) == before


def _workers_in(folder):
    inode = folder.stat().st_ino
    for process in Path("/proc").glob("[0-9]*"):
        try:
            is_there = (process / "cwd").stat().st_ino == inode
            if is_there and b"history.worker" in (process / "cmdline").read_bytes():
                yield int(process.name)
        except OSError:
            continue


def test_a_full_disk_cuts_no_file_and_is_named(team, scratch):
    with mounted("tmpfs", scratch, "size=1m"):
        folder = scratch / "shop"
        folder.mkdir()
        for name in "abc":
            (folder / name).write_text("old" * 20_000)
        project = team.add_project("alice", path=give(folder, LOGINS["alice"]))
        before = state_of(folder)
        session = work(team, "alice", project, "for f in *; do echo new > $f; done")
        subprocess.run(["dd", "if=/dev/zero", f"of={scratch}/filler"], capture_output=True)

        assert f"the disk that holds {folder} is full" in team.refused("undo", session)
        assert [path.read_text() for path in folder.iterdir()] == ["new\n"] * 3
        (scratch / "filler").unlink()
        team.ctl("undo", session)
        assert state_of(folder) == before
        team.client().projects.remove(project.name)


def test_a_name_means_the_session_in_the_current_project(team):
    shop, blog = (team.add_project("alice", {"a": "a"}) for _ in range(2))
    ids = [work(team, "alice", project, "rm a", name="twin") for project in (shop, blog)]
    said = team.refused("undo", "twin", person="alice")
    assert all(text in said for text in (*ids, shop.name, blog.name))

    said = team.ctl("undo", "twin", person="alice", cwd=shop.path).stderr
    assert f"session {ids[0]}, in the project {shop.name}" in said
    assert (shop.path / "a").exists() and not (blog.path / "a").exists()
    assert team.json("audit", "--action", "undo")[-1]["details"]["session"] == ids[0]


def test_a_session_cannot_outgrow_its_undo(make_daemon):
    limits = "[checkpoints]\nmax_files = 300\nmax_file_size = '1M'\nmax_project_size = '2M'"
    daemon = make_daemon(limits).start().add_people()
    project = daemon.add_project("alice", {"a": "a", "b": "b"})
    before = state_of(project.path)
    script = """
        rm a; head -c 3M /dev/urandom > b
        mkdir out; for n in 1 2 3 4 5; do head -c 900K /dev/urandom > out/$n; done
        for n in $(seq 30); do mkdir $(printf %0200d $n); cd -P 0*; echo deep > leaf; done
    """
    session = work(daemon, "alice", project, script)
    written = (project.path / "b").read_bytes(), (project.path / "out/5").read_bytes()
    assert "+deep" in daemon.ctl("diff", session, f"{1:0200}").stdout
    deep = "/".join([*(f"{n:0200}" for n in range(1, 31)), "leaf"])
    assert daemon.ctl("undo", session, "a", deep).stdout.count("\n") == 2
    way_back = daemon.json("undo", session)["checkpoint"]
    assert state_of(project.path) == before
    daemon.ctl("undo", session, "--checkpoint", way_back)
    assert ((project.path / "b").read_bytes(), (project.path / "out/5").read_bytes()) == written

    project = daemon.add_project("alice", {"a": "a"})
    session = work(daemon, "alice", project, "rm a; mkdir many; touch many/{1..400}")
    assert "too many files" in daemon.ctl("undo", session, check=False).stdout
    assert (project.path / "a").exists()


def test_a_patch_on_a_pipe_has_the_exact_bytes_and_stat_counts_its_lines(team):
    files = {"latin": b"caf\xe9\n\x0c\r\n", "binary": b"\0one", "gone": "1\n2\n"}
    project, copy = team.add_project("alice", files), team.folder("alice", files)
    script = r"printf 'd\xe9j\xe0\f\n\033[0m' >> latin; printf '\0two' > binary; rm gone"
    session = work(team, "alice", project, script)
    patch = team.ctl("diff", session, text=False).stdout
    subprocess.run(["git", "apply"], cwd=copy, input=patch, check=True, capture_output=True)
    assert state_of(give(copy, LOGINS["alice"])) == state_of(project.path)
    assert team.ctl("diff", session, "--stat").stdout.splitlines() == [
        "modified  binary",
        "deleted   gone | 2 --",
        "modified  latin | 2 ++",
        "3 files changed, 2 insertions(+), 2 deletions(-)",
    ]


def test_any_name_can_be_named(team):
    names = [os.fsdecode(b"\xff/\xfe"), "\\xff", "%ff", "new\nline", "-n", "*", " ", "x" * 255]
    project = team.add_project("alice", dict.fromkeys(names, "old\n"))
    session = work(team, "alice", project, "find . -type f -delete")
    [odd] = [c for c in team.client().history.diff(session).changes if c.quoted]
    asked = AskDiff(paths=(odd.quoted,), quoted=True)
    assert team.client().history.diff(session, asked).changes == (odd,)
    team.ctl("undo", session, os.fsdecode(b"\xfe"), cwd=project.path / os.fsdecode(b"\xff"))
    team.ctl("undo", session, "--", *names[1:4])
    assert [name for name in names if (project.path / name).exists()] == names[:4]
    assert team.ctl("diff", session, "--", *names[4:]).stdout.count("\n-old") == 4


def test_what_was_made_unreadable_comes_back(team):
    project = team.add_project("alice", {"src/a": "a", "src/b": "b"})
    before = state_of(project.path)
    session = work(team, "alice", project, "rm src/a; echo more >> src/b; chmod 0 src/b src")
    team.ctl("undo", session)
    assert state_of(project.path) == before


def test_administrators_can_diff_and_undo_the_session_of_a_removed_person(make_daemon):
    daemon = make_daemon().start().add_people()
    project = daemon.add_project("alice", {"a": "a"}, editors=["bob"])
    session = work(daemon, "bob", project, "rm a")
    daemon.client().people.remove("bob")
    daemon.restart()
    assert changes(daemon, session) == {"a": "deleted"}
    assert "as the owner" in daemon.refused("diff", session, person="alice")
    assert "not found" in daemon.refused("diff", session, person="carol")
    daemon.ctl("undo", session)
    assert (project.path / "a").read_text() == "a"


def test_a_slow_checkpoint_shows_its_progress(team):
    project = team.add_project("alice", {"a": "a"})
    work(team, "alice", project, "true")
    (project.path / "a").write_text("changed")
    [*_, store] = sorted((team.state / "checkpoints").glob("*/"), key=lambda p: p.stat().st_mtime)
    with subprocess.Popen(["flock", "-o", store, "sleep", "4"]):
        arguments = "exec", "--checkpoint", "-p", project.name, "true"
        shown = on_terminal(team, *arguments, person="alice", env={"TERM": "xterm"})
    assert f"taking a checkpoint of {project.name}" in shown


def test_checkpoints_that_the_released_version_stored_still_open(make_daemon, scratch):
    daemon = make_daemon()
    daemon.bin = released.install("0.1.0", scratch / "released")
    daemon.start().add_people()
    files = {"src/a": "a\n", "run": "r", ".gitignore": ".env", ".env": "KEY", "b": "b"}
    one, two, three = (
        daemon.add_project("alice", path=commit_all(daemon.folder("alice", files)), editors=["bob"])
        for _ in range(3)
    )
    outside(one, "chmod 750 run; mkdir empty; ln -s src link")
    before = [state_of(project.path) for project in (one, two, three)]
    ended = work(daemon, "alice", one, "rm -r src empty link b; chmod 600 run; touch new")
    undone = daemon.json("undo", ended, "b")["checkpoint"]
    live = begin(daemon, "alice", two, "echo changed >> src/a")
    bobs = work(daemon, "bob", three, "rm b")
    assert len(list((daemon.state / "checkpoints").glob("*.git/HEAD"))) == 3

    daemon.bin = BIN
    daemon.restart()
    daemon.ctl("undo", ended, "--checkpoint", undone)
    assert not (one.path / "b").exists()
    assert "\n-a\n" in daemon.ctl("diff", ended).stdout
    assert changes(daemon, live) == {"src/a": "modified"}
    daemon.ctl("stop", live, "--grace", "0")
    daemon.client().people.remove("bob")
    for session in (ended, live, bobs):
        daemon.ctl("undo", session)
    assert [state_of(project.path) for project in (one, two, three)] == before
    daemon.restart()
    eventually(lambda: not list((daemon.state / "checkpoints").glob("*.git")))
