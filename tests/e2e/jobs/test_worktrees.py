"""In a repository a job works in a worktree of its own, and leaves only its patch."""

import os
import random
import time

import pytest

from agentd.errors import AgentdError
from agentd.history.worktrees import FOLDER, IGNORE
from agentd.protocol.history import AskUndo
from agentd.protocol.jobs import Artifact
from agentd.protocol.projects import AddProject, Kind
from tests.rig.daemon import Project, eventually, give, unique
from tests.rig.jobs import Desk, command, turn
from tests.rig.repositories import commit_all, git

FILES = {"a": "one\n", "gone": "x\n", "crlf": "a\r\n", ".gitignore": "*.log\n.env\n"}
COMMIT = "git -c user.name=A -c user.email=a@example.org commit -qam"


def filled(project, files=FILES):
    for name, text in files.items():
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        (project.path / name).write_bytes(text.encode())
    give(project.path, project.path.stat().st_uid)
    return project


@pytest.fixture
def repository(project):
    commit_all(filled(project).path)
    return project


def state_of(project):
    """All but git's objects."""
    found = (path for path in project.path.rglob("*") if ".git/objects" not in str(path))
    return {path: path.is_file() and path.read_bytes() for path in found}


def notices(desk, job):
    return "\n".join(desk.jobs.get(job.id).results[-1].notices)


def refusal(call, *arguments):
    with pytest.raises(AgentdError) as refused:
        call(*arguments)
    return refused.value


def test_the_patch_has_all_the_work_and_apply_brings_it_in(daemon, repository, alice):
    top, before = repository.path, state_of(repository)
    script = f"""echo two >>a; {COMMIT} two; rm gone; printf 'b \\r\\n' >>crlf
        printf '\\0\\377' >binary; touch 'new é' run.log; chmod +x new*; ln -s a link"""

    job = alice.run(command(script, check="test -e binary && touch litter"), repository)

    assert (job.state, job.files_changed) == ("succeeded", 6), job.fault
    assert job.base == git(top, "rev-parse", "HEAD").strip()
    assert state_of(repository) == before
    assert notices(alice, job) == "the patch leaves out what git ignores: run.log"

    applied = alice.jobs.apply(job.id)

    assert git(top, "status", "-z").split("\0") == [
        *(" M a", " M crlf", " D gone", "?? binary", "?? link", "?? new é", "")
    ]
    assert [(top / name).read_bytes() for name in ("link", "crlf", "binary")] == [
        *(b"one\ntwo\n", b"a\r\nb \r\n", b"\0\xff")
    ]
    assert os.access(top / "new é", os.X_OK) and applied.files == 6
    assert refusal(alice.jobs.apply, job.id).code == "already_applied"
    daemon.client("alice").history.undo(applied.session, AskUndo())
    assert git(top, "status", "--porcelain") == ""


def test_a_patch_that_cannot_be_applied_changes_nothing(daemon, project, alice):
    commit_all(filled(project, FILES | {"z": "kept\n"}).path)
    job = alice.run(command("echo job | tee a new z"), project)
    (project.path / "a").write_text("mine\n")

    conflict = refusal(alice.jobs.apply, job.id)

    assert conflict.code == "patch_conflict" and "a: patch does not apply" in conflict.cause
    assert git(project.path, "status", "--porcelain") == " M a\n"
    git(project.path, "restore", "a")
    daemon.ctl("project", "set", project.name, "--protect", "z")
    assert refusal(alice.jobs.apply, job.id).code == "apply_failed"
    assert git(project.path, "status", "--porcelain") == ""


def test_each_retry_has_a_new_worktree_and_a_failed_attempt_keeps_its_patch(repository, alice):
    before = state_of(repository)

    job = alice.run(command("ls try*; touch try$AGENTD_JOB_ATTEMPT; false", retries=1), repository)

    assert (job.state, job.attempts, alice.text(job.id)) == ("failed", 2, "")
    assert "try1" in alice.text(job.id, Artifact.PATCH, 1)
    assert "try1" not in alice.text(job.id, Artifact.PATCH)
    assert state_of(repository) == before


def test_a_check_finds_a_worktree_that_the_work_left_clean(daemon, repository, alice):
    daemon.ctl("worktree", "setup", "-p", repository.name, "echo set up >>setup.log")
    job = alice.run(command("mkdir -m 555 empty", check="ls -d empty; cat setup.log"), repository)

    assert (job.files_changed, alice.text(job.id, Artifact.CHECK)) == (0, "empty\nset up\n")
    assert (notices(alice, job), refusal(alice.jobs.apply, job.id).code) == ("", "no_patch")


def test_held_changes_are_in_the_patch_and_hidden_files_are_not(daemon, project, alice):
    files = {".claude/commands/old.md": "old\n", ".worktreeinclude": ".env\n", ".env": "hunter2\n"}
    commit_all(filled(project, FILES | files).path)
    script = f"""cd .claude/commands; echo edited >old.md; {COMMIT} edit; echo new >new.md
        rm ../../.gitignore"""

    job = alice.run(command(script, options={"hide": (".env",)}), project)

    patch = alice.text(job.id, Artifact.PATCH)
    assert "+edited\n" in patch and "+new\n" in patch and "hunter2" not in patch
    assert "guarded files" in notices(alice, job) and "trust" not in notices(alice, job)
    assert "agentctl trust" in alice.jobs.apply(job.id).notices[0]
    assert (project.path / ".claude/commands/old.md").read_text() == "old\n"


@pytest.mark.parametrize(
    ("script", "state"),
    [("git init -q inner", "succeeded"), ("echo >$(git rev-parse --git-path index)", "failed")],
)
def test_work_that_no_patch_has_keeps_the_worktree(daemon, repository, alice, script, state):
    job = alice.run(command(f"touch made; {script}", retries=1), repository)

    assert (job.state, job.attempts) == (state, 1)
    assert f"worktree discard -p {repository.name} job-{job.id}-1`" in notices(alice, job)
    assert (repository.path / f".agentd-worktrees/job-{job.id}-1/made").exists()
    if state == "succeeded":
        daemon.ctl(
            "--as",
            "alice",
            "worktree",
            "discard",
            "--force",
            "-p",
            repository.name,
            f"job-{job.id}-1",
        )
        assert not (repository.path / ".agentd-worktrees").exists()


def test_a_job_is_cleared_up_after_its_person_has_lost_their_role(daemon, repository, bob):
    before = state_of(repository)
    [job] = bob.submit(command("touch his; echo began; sleep 600"), repository)
    eventually(lambda: bob.text(job) == "began\n")

    daemon.client().projects.unshare(repository.name, "bob")

    [ended] = bob.jobs.wait([job])
    assert (ended.state, ended.files_changed, state_of(repository)) == ("failed", 1, before)


def test_some_jobs_work_in_place(daemon, repository, alice):
    unborn = daemon.add_project("alice")
    git(unborn.path, "init", "--quiet")
    crew = Project(unique("crew"), daemon.folder("alice"))
    daemon.client().projects.add(AddProject(crew.name, str(crew.path), "alice", kind=Kind.CREW))
    commit_all(filled(crew).path)
    top, where = repository.path, command("pwd; touch made")
    named = command("pwd; touch made", options={"worktree": "mine"})

    for desk, spec, project, folder in (
        (alice, command("pwd", options={"plan": True}), repository, top),
        (alice, command("pwd", channel=True), repository, top),
        (Desk(daemon, "carol"), command("pwd"), repository, top),
        (alice, named, repository, top / ".agentd-worktrees/mine"),
        (alice, where, unborn, unborn.path),
    ):
        job = desk.run(spec, project)
        assert (desk.text(job.id), job.base) == (f"{folder}\n", None), job.fault

    in_crew = alice.run(where, crew)
    assert (in_crew.state, in_crew.base) == ("succeeded", None)
    assert (top / ".agentd-worktrees/mine/made").exists()
    assert sorted(os.listdir(unborn.path)) == [".git", "made"]
    assert alice.run(command("touch more", push="b"), unborn).fault.code == "cannot_push"
    assert not (unborn.path / "more").exists()


def test_outside_git_a_retry_first_undoes_the_last_attempt(daemon, project, alice):
    filled(project)
    script = "cat a; ls try*; echo more >>a; touch try$AGENTD_JOB_ATTEMPT"
    check = "touch try-check; test -e try2"

    job = alice.run(command(script, checkpoint=None, check=check, retries=1), project)

    assert (job.state, job.attempts, alice.text(job.id)) == ("succeeded", 2, "one\n"), job.fault
    assert (project.path / "a").read_text() == "one\nmore\n"
    restore = notices(alice, job).split("`")[-2].split()[1:]
    daemon.ctl("--as", "alice", *restore, "try1")
    assert (project.path / "try1").exists()


def test_what_cannot_be_undone_is_not_retried(daemon, project, alice):
    job = alice.run(
        turn(daemon, filled(project), "py: Path('a').write_text('job'); exit(1)"), project
    )
    (project.path / "a").write_text("mine")

    alice.jobs.retry([job.id])

    [job] = alice.jobs.wait([job.id])
    assert job.fault.code == "not_clean" and job.fault.cause.endswith("a (changed later)")
    assert (project.path / "a").read_text() == "mine"


@pytest.mark.slow
def test_kills_at_any_moment_leave_each_patch_and_nothing_else(daemon, repository, alice):
    kills, chance = int(os.environ.get("KILLS", "5")), random.Random(19)
    before, log = state_of(repository), daemon.folder("alice")
    script = f"echo $AGENTD_JOB | tee -a a {log}/ran"
    spec = command(script, check="touch litter", options={"write": (str(log),)})
    ids = alice.submit(spec, *[repository] * (2 * kills))

    for _ in range(kills):
        time.sleep(chance.uniform(0, 0.6))
        daemon.restart()

    jobs = alice.jobs.wait(ids)
    assert {(job.fault, job.attempts, job.files_changed) for job in jobs} == {(None, 1, 1)}
    assert all(alice.text(each, Artifact.PATCH).endswith(f" one\n+{each}\n") for each in ids)
    assert sorted((log / "ran").read_text().split()) == sorted(ids)
    assert state_of(repository) == before
    assert repository.name not in {each.project for each in daemon.client().history.worktrees()}


def test_what_a_crash_left_of_the_worktrees_folder_is_removed_and_no_other_file(repository, alice):
    left = {".agentd-0123456789ab": IGNORE.decode(), ".agentd-ba9876543210": ""}
    filled(repository, {f"{FOLDER}/{name}": text for name, text in left.items()})
    assert alice.run(command("true"), repository).state == "succeeded"
    assert not (repository.path / FOLDER).exists()

    filled(repository, {f"{FOLDER}/.agentd-0123456789ab": "somebody's"})
    assert alice.run(command("true"), repository).state == "succeeded"
    assert (repository.path / FOLDER / ".agentd-0123456789ab").read_text() == "somebody's"
