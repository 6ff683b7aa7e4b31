"""Where jobs show, besides `agentctl job`: totals, `top`, metrics, `disk` and the audit log."""

import shlex

from agentd.protocol.jobs import JobTotals, SubmitJobs
from agentd.protocol.schedules import AddSchedule
from tests.rig.display import Display
from tests.rig.jobs import HELD, Desk, began, code_of, command, go


def test_totals_count_what_the_caller_may_list(daemon, project, alice, bob):
    other = daemon.add_project("bob")
    before = bob.jobs.totals().failed
    failed, _ = bob.jobs.wait(bob.submit(command("false"), project, other))
    running, *_ = alice.submit(command(HELD), project, project, project, parallel=1)
    began(project, running)

    assert alice.jobs.totals(project=project.name) == JobTotals(queued=2, running=1, failed=1)
    assert alice.jobs.totals(project=project.name, own=True) == JobTotals(queued=2, running=1)
    assert bob.jobs.totals(project=project.name) == JobTotals(failed=1)
    assert bob.jobs.totals().failed == before + 2
    assert daemon.token_client("bob", other).jobs.totals() == JobTotals(failed=1)
    assert bob.jobs.totals(batch=failed.batch) == JobTotals(failed=2)
    assert alice.jobs.totals(batch=failed.batch) == JobTotals()
    assert code_of(alice.jobs.get, "totals") == "no_such_job"
    seen = alice.jobs.all(project=project.name, batch=failed.batch)
    assert [job.id for job in seen] == [failed.id]
    assert 'agentd_jobs{person="alice",state="queued"} 2.0' in daemon.ctl("metrics").stdout
    with Display(daemon, daemon.command("top", "-p", project.name)) as display:
        display.shows("1 running  2 queued  1 failed", f"job-{running[:6]}")
    assert [each.job for each in daemon.client().sessions.all()] == [running]


def test_disk_counts_what_jobs_leave_and_its_command_frees_that(daemon):
    carol, project = Desk(daemon, "carol"), daemon.add_project("carol")
    carol.run(command("yes | head -c 200000"), project)
    [running] = carol.submit(command(HELD), project)
    disk = daemon.client("carol").disk
    report = disk.report()
    assert report.people[0].parts["jobs"] >= 200_000

    [freeing] = [each.command for each in report.freeable if "jobs" in each.what]
    daemon.ctl(*shlex.split(freeing)[1:], person="carol")

    assert disk.report().people[0].parts["jobs"] < 200_000
    assert [job.id for job in carol.jobs.all()] == [running]
    go(project)


def test_the_audit_log_has_a_batch_under_each_of_its_projects(daemon, project, alice, bob):
    other = daemon.add_project("bob")
    daemon.ctl("secret", "set", "PASSWORD", person="bob", input="open-sesame")
    bob.jobs.wait(ids := bob.submit(command("echo open-sesame", check="true"), project, other))
    bob.jobs.remove(ids[1:])
    repos = ("https://bob:hunter2@example.org/a.git",)
    code_of(bob.jobs.submit, SubmitJobs(command("true", retries=-1), (other.name,), repos))

    def found(project, action, person=None):
        options = "--project", project.name, "--action", action
        return [record["details"] for record in daemon.json("audit", *options, person=person)]

    both, refused = found(other, "submit_jobs")
    assert found(project, "submit_jobs") == [both]
    assert both["projects"] == [project.name, other.name]
    assert (both["argv"], both["check"]) == (["sh", "-c", "echo [secret PASSWORD]"], "true")
    assert refused["repos"] == ["https://example.org/a.git"]
    assert [len(found(each, "remove_jobs")) for each in (project, other)] == [0, 1]
    schedules, jobs = daemon.client("bob").schedules, SubmitJobs(command("true"), (other.name,))
    schedules.remove(schedules.add(AddSchedule("nightly", jobs)).name)
    assert found(other, "add_schedule")[0]["argv"] and found(other, "remove_schedule")
    [for_owner] = found(project, "submit_jobs", "alice")
    assert {"argv", "check", "projects"} <= set(for_owner["withheld"])
