import itertools
import os
import random
import signal
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from agentd.errors import AgentdError
from agentd.protocol.projects import ChangeProject
from tests.rig.daemon import LOGINS, Daemon, Project, eventually, unique
from tests.rig.folders import PROMPT, counts, end, hold, outside, sh, shared, snapshot, staying

PROMPTED = {"prompts": {"": PROMPT}}
SKILLS = {"review/SKILL.md": "the team's review", "deploy/SKILL.md": "the team's deploy"}


def seen_by(session, project, path):
    return Path(f"/proc/{session.pid}/root{project.path}/{path}").read_text()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_three_sessions_of_two_people_ended_in_any_order_leave_the_tree_as_it_was(team, order):
    files = {"AGENTS.md": b"\xef\xbb\xbf# Ours\r\nno final newline", "src/a.c": "int a;"}
    project = shared(team, files, skills={"": str(team.folder("alice", SKILLS))}, **PROMPTED)
    (project.path / "AGENTS.md").chmod(0o640)
    before = snapshot(project.path)
    sessions = [hold(team, who, project, protect=("keys/",)) for who in ("alice", "bob", "alice")]
    for ended, index in enumerate(order):
        held = counts(team, project)
        assert {"AGENTS.md", "keys", ".agents/skills/review"} <= held.keys()
        assert set(held.values()) == {3 - ended}
        assert (project.path / "AGENTS.md").read_text().count("CODEWORD") == 1
        end(team, sessions[index])
    assert counts(team, project) == {} and snapshot(project.path) == before


def test_leases_shows_the_holders_to_those_who_share_the_project(team, scratch):
    (scratch / "prompt.md").write_bytes(b"\xef\xbb\xbfOne\r\nTwo")
    project = team.add_project("alice", editors=["bob"])
    team.ctl("project", "set", project.name, "--prompt-file", scratch / "prompt.md")
    hold(team, "alice", project, name="mine")
    hold(team, "bob", project, name="theirs")
    assert (project.path / "AGENTS.md").read_text().splitlines()[1:3] == ["One", "Two"]
    (lease,) = (one for one in team.json("leases", person="alice") if one["kind"] == "block")
    holders = {"count": 2, "holders": ["alice/mine", "bob"]}
    assert lease == {"project": project.name, "path": "AGENTS.md", "kind": "block", **holders}
    assert "alice/mine, bob/theirs" in team.ctl("leases").stdout
    assert team.json("leases", person="carol") == []


def test_exec_and_the_private_route_write_nothing(team):
    project = shared(team, **PROMPTED)
    assert sh(team, "bob", project, "ls").stdout == ""
    team.ctl("project", "set", project.name, "--instructions", "private", person="alice")
    hold(team, "bob", project)
    assert not (project.path / "AGENTS.md").exists()


@pytest.mark.parametrize(
    "script",
    [
        "mkfifo AGENTS.md",
        "ln -s /etc/hostname AGENTS.md",
        "mkdir .claude; echo mine > .claude/a.md; ln -s .claude/a.md AGENTS.md",
        "git init -q; echo mine > AGENTS.md; echo '*.md filter=crypt' > .gitattributes",
    ],
)
def test_where_a_block_cannot_go_the_prompt_goes_the_private_way(team, script):
    project = shared(team, **PROMPTED)
    outside(project, script)
    before = snapshot(project.path)
    session = hold(team, "bob", project)
    assert "the prompt goes the private way" in " ".join(session.notices)
    assert snapshot(project.path).items() >= before.items()
    assert "AGENTS.md" not in counts(team, project)


def test_a_start_that_fails_halfway_leaves_nothing(team):
    project = shared(team, {"AGENTS.md": "mine\n"}, **PROMPTED)
    before = snapshot(project.path)
    arguments = ("run", "-d", "-p", project.name, "--protect", "keys/", "--", "/no/such/program")
    team.refused(*arguments, person="bob")
    assert snapshot(project.path) == before and counts(team, project) == {}


def test_git_in_a_session_sees_a_clean_tree_and_never_commits_the_block(team):
    project = shared(team, {"AGENTS.md": "on main\n", "a": "1\n"}, repository=True, **PROMPTED)
    outside(project, "git switch -qc other; echo on other > AGENTS.md; git commit -qam other")
    outside(project, "git switch -q main")
    with staying(team, "bob", project) as run:  # it was there before the block
        holder = hold(team, "alice", project)
        assert run("grep -c CODEWORD AGENTS.md; git status --short; git diff") == (0, "1")
        assert run("echo 2 > a; git stash -q && git stash pop -q")[0] == 0
        assert run("echo more >> AGENTS.md; env -i HOME=$HOME git commit -qam more")[0] == 0
        assert run("grep -c CODEWORD AGENTS.md; git show HEAD:AGENTS.md") == (0, "1\non main\nmore")
        assert run("git switch -q other") == (0, "")
    end(team, holder)
    assert (project.path / "AGENTS.md").read_text() == "on other\n"
    assert "CODEWORD" not in outside(project, "git log --all -p")


def test_git_outside_finds_the_tree_clean_afterwards_and_nothing_is_staged(team):
    project = shared(team, {"AGENTS.md": "mine\n"}, repository=True, **PROMPTED)
    holder = hold(team, "bob", project)
    sh(team, "bob", project, "git add -A; git status")
    end(team, holder)
    assert outside(project, "git status --short") == ""
    outside(project, "echo unstaged >> AGENTS.md")
    end(team, hold(team, "bob", project))
    assert outside(project, "git status --short") == " M AGENTS.md\n"


def test_git_overlooks_a_file_that_we_made_until_somebody_adds_to_it(team):
    project = shared(team, repository=True, **PROMPTED)
    with staying(team, "bob", project) as run:
        hold(team, "alice", project)
        assert run("ls; git add -A; git status --short") == (0, "AGENTS.md")
        assert run("echo mine >> AGENTS.md; git status --short") == (0, "?? AGENTS.md")
        assert run("git add -A; git show :AGENTS.md") == (0, "mine")


def test_skills_are_projected_updated_for_the_next_session_and_never_take_over(team):
    skills = team.folder("alice", SKILLS)
    project = shared(team, {".agents/skills/deploy/SKILL.md": "my own"}, repository=True)
    team.ctl("project", "set", project.name, "--skills", skills, person="alice")
    first = hold(team, "bob", project)
    assert seen_by(first, project, ".agents/skills/review/SKILL.md") == "the team's review"
    assert seen_by(first, project, ".agents/skills/deploy/SKILL.md") == "my own"
    assert ".agents/skills/deploy is somebody's own" in " ".join(first.notices)
    assert list((project.path / ".agents/skills/review").iterdir()) == []
    newer = team.folder("alice", {"review/SKILL.md": "a new review"})
    team.client("alice").projects.change(project.name, ChangeProject(skills={"": str(newer)}))
    second = hold(team, "alice", project)
    assert seen_by(second, project, ".agents/skills/review/SKILL.md") == "a new review"
    assert counts(team, project)[".agents/skills/review"] == 2
    theirs = team.folder("bob", SKILLS)
    refusal = team.refused("project", "set", project.name, "--skills", theirs, person="alice")
    assert "does not belong to your Unix account" in refusal


def test_a_folder_that_was_moved_away_is_cleared_once_it_is_found_again(team):
    project = shared(team, {"AGENTS.md": "mine\n"}, **PROMPTED)
    session = hold(team, "bob", project)
    moved = project.path.rename(f"{project.path}-moved")
    end(team, session)
    assert counts(team, project) == {} and "CODEWORD" in (moved / "AGENTS.md").read_text()
    team.ctl("project", "set", project.name, "--path", moved, person="alice")
    assert (moved / "AGENTS.md").read_text() == "mine\n"


@pytest.fixture(scope="module")
def daemon(shared_daemon):
    """One to kill."""
    with closing(Daemon(shared_daemon.base / unique("daemon"))) as mortal:
        yield mortal.start().add_people()


def test_recovery_keeps_the_leases_of_the_living_and_an_edit_made_meanwhile(daemon):
    project = shared(daemon, {"AGENTS.md": "mine\n"}, **PROMPTED)
    living, dying = (hold(daemon, person, project) for person in ("alice", "bob"))
    daemon.kill()
    outside(project, "echo edited >> AGENTS.md")
    os.kill(dying.pid, signal.SIGKILL)
    daemon.start()
    eventually(lambda: counts(daemon, project)["AGENTS.md"] == 1)
    assert "CODEWORD" in (project.path / "AGENTS.md").read_text()
    end(daemon, living)
    assert (project.path / "AGENTS.md").read_text() == "mine\nedited\n"


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("kills", [2, pytest.param(200, marks=pytest.mark.slow)])
def test_killing_the_daemon_at_random_moments_loses_no_byte(daemon, kills):
    skills = {"": str(daemon.folder("alice", SKILLS))}
    project = shared(daemon, {"AGENTS.md": "mine\n"}, skills=skills, **PROMPTED)
    expected, chance = snapshot(project.path), random.Random(3)

    def churn(person):
        with suppress(AgentdError, OSError):
            while True:
                end(daemon, hold(daemon, person, project, protect=("keys/deep/",)))

    for number in range(kills):
        people = ["alice", "bob"][: 1 + number % 2]
        threads = [threading.Thread(target=churn, args=[person]) for person in people]
        for thread in threads:
            thread.start()
        time.sleep(chance.uniform(0, 0.6))
        daemon.kill()
        for thread in threads:
            thread.join()
        outside(project, f"echo edit {number} >> AGENTS.md")
        content, *rest = expected["AGENTS.md"]
        expected["AGENTS.md"] = (content + b"edit %d\n" % number, *rest)
        for session in daemon.start().client().sessions.all():
            end(daemon, session)
        eventually(lambda: not counts(daemon, project))  # of those that had already ended
        assert snapshot(project.path) == expected, number


def test_without_namespaces_git_still_never_sees_the_block(make_daemon):
    daemon = make_daemon('isolation = "landlock"\n', uid=LOGINS["alice"]).start()
    project = Project("app", daemon.folder("alice", {"AGENTS.md": "mine\n"}))
    outside(project, "git init -q; git add -A; git commit -qm first")
    (daemon.base / "prompt").write_text(PROMPT)
    options = ("--prompt-file", daemon.base / "prompt", "--instructions", "block")
    daemon.ctl("project", "add", "app", project.path, *options)
    script = "grep -c CODEWORD AGENTS.md; git status --short; git add -A; git diff --cached"
    session = daemon.run(None, project, "sh", "-c", f'echo "[$({script})]"; sleep 600')
    daemon.screen_with(session, "[1]")
    daemon.ctl("stop", session)
    daemon.ctl("project", "set", "app", "--hide", "secrets/")
    assert "landlock" in daemon.sh(None, project, "true", check=False).stderr
    daemon.ctl("shutdown", "--stop-sessions")
    daemon.process.wait()
    daemon.process = None


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_git_sees_a_clean_tree_in_a_linked_worktree_too(team, hashes):
    main, path = shared(team, {"AGENTS.md": "mine\n"}), team.folder("alice")
    outside(main, f"git init -q --object-format={hashes}; git add -A; git commit -qm first")
    outside(main, f"git worktree add -q {path}; git -C {path} status")
    project = team.add_project("alice", path=path)
    team.client("alice").projects.change(project.name, ChangeProject(**PROMPTED))
    hold(team, "alice", project)
    assert sh(team, "alice", project, "grep -c CODEWORD AGENTS.md; git status -s").stdout == "1\n"
