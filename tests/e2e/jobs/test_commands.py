"""`agentctl job`."""

import json
import subprocess

from agentd.features.jobs.submission import MAX_WAITING
from agentd.protocol.jobs import MAX_JOBS, SubmitJobs
from tests.rig.daemon import TIMEOUT
from tests.rig.jobs import HELD, Desk, began, code_of, command, go
from tests.rig.scripted import scripted_daemon


def job(daemon, *arguments, **options):
    return daemon.ctl("job", *arguments, person="alice", **options)


def test_a_file_names_the_projects_and_wait_ends_with_a_table(daemon, project):
    other = daemon.add_project("alice", {"ok": ""})
    listed = daemon.base / "projects.txt"
    listed.write_bytes(f"\ufeff# tonight\r\n{project.name}\r\n\r\n {other.path}/".encode())

    bad, good = job(daemon, "submit", "--from", listed, "--", "ls", "ok").stdout.split()

    waited = job(daemon, "wait", "--last", check=False)
    _, first, second, total = waited.stdout.splitlines()
    assert (waited.returncode, total) == (1, "1 succeeded, 1 failed")
    assert first.split()[:4] == [bad, project.name, "failed", "1"] and "cannot access" in first
    assert second.split()[:3] == [good, other.name, "succeeded"]
    assert job(daemon, "logs", good).stdout == "ok\n"
    (project.path / "ok").touch()
    assert job(daemon, "retry", bad, good).stdout == f"{bad}\n"
    [listed] = json.loads(job(daemon, "wait", bad, "--json").stdout)
    assert (listed["state"], listed["attempts"], listed["cost"]) == ("succeeded", 2, None)


def test_a_folder_must_be_the_top_of_a_project_of_ones_own(daemon):
    project = daemon.add_project("alice", {"src/a": ""})

    def refusal(folder, person):
        return daemon.refused("job", "submit", "-p", folder, "--", "true", person=person)

    assert "only a part of the project" in refusal(project.path / "src", "alice")
    assert "no folder" in refusal(project.path / "nothing", "alice")
    assert "no project of yours" in refusal(project.path, "bob")


def test_a_prompt_goes_to_the_agent_and_its_words_stay_text(daemon, project):
    options = "-p", project.name, "-a", "scripted", "-n", "colours", "--wait", "--json"
    [ended] = json.loads(
        job(daemon, "submit", *options, "-", input="py: print('\\x1b[2Jhi')").stdout
    )

    shown = job(daemon, "show", ended["id"]).stdout
    told = job(daemon, "logs", ended["id"], "--transcript").stdout

    assert "[2Jhi" in shown and "[2Jhi" in told and "\x1b" not in shown + told
    assert ["agent", "scripted"] in map(str.split, shown.splitlines())
    _, row = job(daemon, "list", "-p", project.name).stdout.splitlines()
    assert row.split()[:5] == [ended["id"], "colours", "alice", project.name, "succeeded"]
    assert "TEXT" in daemon.refused("job", "submit", "-a", "scripted", status=2)
    for slip in (("make", "test"), ("-p", "shop", "blog", "--", "make")):
        assert "-p before each" in daemon.refused("job", "submit", *slip, status=2)


def test_wait_tells_of_progress_and_outlasts_a_restart(daemon, project, alice):
    first, second = alice.submit(command(HELD), project, project)
    argv = daemon.command("job", "wait", first, second, person="alice")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=daemon.env, text=True, **pipes) as waiting:
        assert waiting.stderr.readline().startswith("agentctl: ")
        began(project, second), go(project, first)
        assert waiting.stderr.readline() == "agentctl: 1 running, 1 succeeded\n"

        daemon.restart()
        go(project)

        assert waiting.communicate(timeout=TIMEOUT)[0].endswith("\n2 succeeded\n")
    assert waiting.returncode == 0


def test_a_token_retries_no_job_that_has_a_folder_of_the_host(daemon, project, alice):
    granted = {"read": (str(daemon.folder("alice")),)}
    plain, wider = (alice.run(command("false", options=each), project) for each in ({}, granted))
    by_token = daemon.token_client("alice", scope="full").jobs

    assert [each.id for each in by_token.retry([plain.id])] == [plain.id]
    assert code_of(by_token.retry, [wider.id]) == "not_by_token"
    assert code_of(by_token.submit, SubmitJobs(command("true", options=granted))) == "not_by_token"


def test_the_job_of_a_token_for_one_project_has_a_home_of_its_own(daemon, project, alice):
    usual = alice.run(command("touch ~/usual; false"), project)
    limited = daemon.token_client("alice", project, scope="full").jobs

    [submitted] = limited.submit(SubmitJobs(command("ls ~/usual"), (project.name,)))

    assert "No such file" in limited.wait([submitted.id])[0].fault.cause
    assert (daemon.home("alice") / "usual").exists()
    assert code_of(limited.retry, [usual.id]) == "token_scope"


def test_a_patch_is_shown_and_applied_and_that_is_undone(daemon, project, alice):
    daemon.sh("alice", project, "git init -q && git commit -qm first --allow-empty")
    ended = alice.run(command("echo new > file"), project)
    assert "+new\n" in job(daemon, "diff", ended.id).stdout
    assert not (project.path / "file").exists()

    said = job(daemon, "apply", ended.id).stdout

    assert said.startswith(f"changed 1 file in {project.name};")
    assert (project.path / "file").read_text() == "new\n"
    daemon.ctl(*said.split("`")[1].split()[1:], person="alice")
    assert not (project.path / "file").exists()


def test_of_a_batch_the_patches_that_succeeded_are_applied_past_a_conflict(daemon, alice):
    projects = [daemon.add_project("alice", {name: ""}) for name in ("ok", "no", "ok")]
    for each in projects:
        daemon.sh("alice", each, "git init -q && git add . && git commit -qm first")
    batch = alice.jobs.wait(alice.submit(command("echo new >file; ls ok"), *projects))[0].batch
    (projects[0].path / "file").write_text("mine\n")

    applied = job(daemon, "apply", batch, check=False)

    assert applied.returncode == 1
    assert "leaving out 1 of 3" in applied.stderr and "conflicts" in applied.stderr
    files = [file.read_text() for each in projects for file in each.path.glob("file")]
    assert files == ["mine\n", "new\n"] and not (projects[1].path / "file").exists()
    assert "is a batch" in daemon.refused("job", "diff", batch, person="alice")


def test_a_job_that_a_token_retries_runs_as_that_tokens(daemon, project, alice):
    job = alice.run(command("false"), project)

    daemon.token_client("alice").jobs.retry([job.id])

    alice.jobs.wait([job.id])
    sessions = [result.sessions[0] for result in alice.jobs.get(job.id).results]
    starts = [daemon.json("audit", "--session", s, "--action", "session.started") for s in sessions]
    assert ["by_token" in str(start) for start in starts] == [False, True]


def test_only_so_many_jobs_wait_for_others(project, alice):
    [first] = alice.submit(command(HELD), project)
    many = SubmitJobs(command("true"), (project.name,) * MAX_JOBS, after=(first,))
    batch = alice.jobs.submit(many)[0].batch
    after_all = SubmitJobs(command("true"), (project.name,), after=(batch,))
    last = [alice.jobs.submit(after_all)[0].id for _ in range(MAX_WAITING // (MAX_JOBS + 1) - 1)]

    assert code_of(alice.jobs.submit, after_all) == "too_many_jobs"
    alice.jobs.cancel(last[:1]), alice.jobs.submit(after_all)
    assert code_of(alice.jobs.retry, last[:1]) == "too_many_jobs"
    alice.jobs.cancel([first]), alice.jobs.wait(last)


def test_queued_jobs_do_not_fill_the_disk_past_their_persons_limit():
    with scripted_daemon('[jobs]\nmax_size = "1M"\n') as daemon:
        alice, project = Desk(daemon), daemon.add_project("alice")
        ids = alice.submit(command("head -c 2M /dev/zero"), project, project, parallel=1)
        faults = [job.fault and job.fault.code for job in alice.jobs.wait(ids)]
        assert faults == [None, "jobs_too_large"]
