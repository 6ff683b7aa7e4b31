"""Schedules on a real daemon. What happens at which time is in the unit tests."""

import sqlite3
import time
from contextlib import closing

import pytest

from agentd.protocol.jobs import SubmitJobs
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.schedules import AddSchedule, AddTrigger
from agentd.protocol.suggestions import READ_ONLY_HINT
from agentd.store.database import FILE_NAME
from tests.rig.bridge import offered, refusal, use
from tests.rig.daemon import LOGINS, eventually, unique
from tests.rig.gated import Shell
from tests.rig.jobs import Desk, code_of, command
from tests.rig.schedules import YEARLY, add, come_due


def last_run(daemon, schedule):
    eventually(lambda: daemon.client().schedules.get(schedule.id).runs)
    return daemon.client().schedules.get(schedule.id).runs[0]


def test_a_schedule_from_its_adding_to_its_removal(daemon, project):
    def ctl(*words, **options):
        return daemon.ctl("schedule", *words, uid=LOGINS["bob"], **options).stdout

    words = "add", "nightly", "--cron", "30 2 * * mon", "--env", "KEY=private", "--", "echo", "hi"
    said = ctl(*words, cwd=project.path, env={"TZ": "Asia/Tokyo"})
    assert "Asia/Tokyo" in said and said.count(" 02:30 JST") == said.count("Mon ") == 5

    [job] = ctl("run", "nightly").split()
    daemon.ctl("job", "wait", job, person="bob")
    assert daemon.json("job", "show", job)["name"] == "nightly"
    [row] = [line for line in ctl("list").splitlines() if project.name in line]
    assert all(cell in row for cell in ("30 2 * * mon", "active", "succeeded", "echo hi"))
    assert "paused" in ctl("pause", "nightly")
    shown = ctl("show", "nightly")
    assert all(word in shown for word in ("paused by bob", "echo hi", "KEY", "manual"))
    assert "private" not in shown + ctl("show", "nightly", "--json")
    assert ctl("resume", "nightly") == said
    assert "did you mean nightly" in daemon.refused("schedule", "show", "nigtly", person="bob")
    ctl("remove", "nightly")
    assert project.name not in ctl("list")


def test_what_could_never_run_is_refused_when_it_is_added(daemon, project):
    alice = daemon.client("alice")
    taken = add(alice, project)

    assert code_of(add, alice, project, name=taken.name) == "name_taken"
    assert code_of(add, alice, project, name=taken.id) == "bad_name"
    assert code_of(add, alice, project, cron="daily") == "bad_cron"
    assert code_of(add, alice, project, spec=command("true", retries=99)) == "bad_job"
    assert code_of(add, daemon.client("carol"), project) == "not_editor"
    keyed = SubmitJobs(command("true"), (project.name,), key="once")
    assert code_of(alice.schedules.add, AddSchedule("keyed", keyed, YEARLY)) == "bad_schedule"
    assert [each.id for each in alice.schedules.all(project=project.name)] == [taken.id]
    pushing = add(alice, project, spec=command("true", push="fix"))
    assert code_of(alice.schedules.add_trigger, pushing.id, AddTrigger()) == "bad_job"


def test_at_its_time_a_run_has_the_rights_that_its_person_has_then(daemon, project):
    root, name = daemon.client(), unique("dora")
    root.people.add(AddPerson(name))
    root.projects.share(project.name, name, "editor")
    gone = daemon.add_project("alice")
    runs = add(daemon.client("alice"), gone, project, spec=command("echo ran >> runs"))
    demoted, suspended = add(daemon.client("bob"), project), add(daemon.client(name), project)
    root.projects.remove(gone.name)
    root.projects.share(project.name, "bob", "reader")
    root.people.suspend(name)

    due = come_due(daemon, runs, demoted, suspended)

    run = last_run(daemon, runs)
    [job] = root.jobs.wait([run.batch])
    assert (run.origin, job.person, job.state) == ("cron", "alice", "succeeded")
    assert job.submitted_at >= due and (project.path / "runs").read_text() == "ran\n"
    assert root.schedules.get(runs.id).schedule.next_runs == runs.next_runs
    refusals = [last_run(daemon, each).fault.code for each in (demoted, suspended)]
    assert refusals == ["not_editor", "suspended"]
    assert "editors of" in daemon.ctl("schedule", "list", person="bob").stderr
    root.projects.share(project.name, "bob", "editor")
    assert daemon.client("bob").schedules.run(demoted.name).outcome == "submitted"
    root.people.remove(name)
    assert code_of(root.schedules.get, suspended.id) == "no_such_schedule"


@pytest.mark.slow
def test_a_schedule_runs_on_the_minute(daemon, project):
    schedule = add(daemon.client("alice"), project, cron="* * * * *")
    eventually(lambda: daemon.client().schedules.get(schedule.id).runs, patience=90)
    daemon.client().schedules.pause(schedule.id)
    assert last_run(daemon, schedule).at >= schedule.next_runs[0]


def test_an_owner_sees_and_pauses_and_only_its_person_reads_and_changes(daemon, project):
    alice, bob, carol = (daemon.client(name).schedules for name in ("alice", "bob", "carol"))
    bobs = add(daemon.client("bob"), project, daemon.add_project("bob"))
    alices = add(daemon.client("alice"), project)

    assert {each.id for each in alice.all(project=project.name)} == {bobs.id, alices.id}
    assert bobs.id not in {each.id for each in alice.all()}
    assert [each.id for each in bob.all(project=project.name)] == [bobs.id]
    for other in (bob, carol):
        assert code_of(other.pause, alices.id) == "no_such_schedule"
    seen = alice.get(bobs.id)
    assert (seen.jobs, seen.schedule.summary, seen.schedule.projects) == (None, "", (project.name,))
    assert alice.pause(bobs.id).state == "paused"
    for call in (alice.resume, alice.run, alice.remove, alice.remove_trigger):
        assert code_of(call, bobs.id) == "not_your_schedule"
    assert code_of(alice.add_trigger, bobs.id, AddTrigger()) == "not_your_schedule"
    assert bob.resume(bobs.name).state == "active"
    daemon.client().schedules.remove(bobs.id)


def test_it_is_paused_when_its_project_goes_and_never_runs_in_a_namesake(daemon, project):
    alice = daemon.client("alice")
    schedule = add(alice, project)
    alice.projects.remove(project.name)
    daemon.ctl("project", "add", project.name, project.path, person="alice")

    info = alice.schedules.get(schedule.id).schedule
    assert (info.state, info.projects, info.next_runs) == ("paused", (), ())
    for call in (alice.schedules.resume, alice.schedules.run):
        assert code_of(call, schedule.id) == "project_removed"


def test_what_a_token_has_set_going_ends_with_it_but_outlasts_signing_out(daemon, project):
    alice, script = daemon.client("alice"), daemon.token_client("alice")
    link = daemon.by_token(alice.tokens.create_link().token)
    signed_in = link.tokens.redeem_link()
    in_browser = add(daemon.by_token(signed_in.token), project)
    added, resumed, hooked = add(script, project), add(alice, project), add(alice, project)
    script.schedules.pause(resumed.id), script.schedules.resume(resumed.id)
    script.schedules.add_trigger(hooked.id, AddTrigger())

    alice.tokens.revoke(added.token), alice.tokens.revoke(signed_in.info.id)

    now = {each.id: each for each in alice.schedules.all(project=project.name)}
    states = [now[each.id].state for each in (added, resumed, hooked, in_browser)]
    assert states == ["paused", "paused", "active", "active"]
    assert "token" in now[added.id].note and now[hooked.id].trigger is None
    assert alice.schedules.resume(added.id).token is None
    come_due(daemon, in_browser)
    [job] = alice.jobs.wait([last_run(daemon, in_browser).batch])
    [session] = alice.jobs.get(job.id).results[0].sessions
    [start] = daemon.json("audit", "--session", session, "--action", "session.started")
    assert job.state == "succeeded" and signed_in.info.id in str(start)


def test_a_schedule_gives_a_token_nothing_of_the_host_or_of_other_projects(daemon, project):
    alice, other = daemon.client("alice"), daemon.add_project("alice")
    reading = command("true", options={"read": (str(daemon.folder("alice")),)})
    of_host, of_both = add(alice, project, spec=reading), add(alice, project, other)
    script = daemon.token_client("alice", project)

    assert code_of(add, script, project, spec=reading) == "not_by_token"
    assert code_of(add, script, other) == "no_such_project"
    assert [each.id for each in script.schedules.all()] == [of_host.id]
    assert code_of(script.schedules.run, of_both.id) == "no_such_schedule"
    script.schedules.pause(of_host.id)
    for call in (script.schedules.run, script.schedules.resume):
        assert code_of(call, of_host.id) == "not_by_token"
    assert code_of(script.schedules.add_trigger, of_host.id, AddTrigger()) == "not_by_token"


def test_a_trigger_ends_with_the_rights_of_the_administrator_who_made_it(daemon, project):
    root, schedule = daemon.client(), add(daemon.client("alice"), project)
    root.people.change("carol", ChangePerson(admin=True))
    daemon.ctl("trigger", "add", schedule.id, uid=LOGINS["carol"])
    root.people.change("bob", ChangePerson(admin=False))
    assert root.schedules.get(schedule.id).schedule.trigger

    root.people.change("carol", ChangePerson(admin=False))

    assert root.schedules.get(schedule.id).schedule.trigger is None


def test_a_tokens_schedule_gains_nothing_when_its_person_runs_it(daemon, project):
    alice = daemon.client("alice")
    Desk(daemon).run(command("touch ~/usual"), project)
    schedule = add(daemon.token_client("alice", project), project, spec=command("ls ~/usual"))

    [job] = alice.jobs.wait([alice.schedules.run(schedule.id).batch])

    assert job.fault and "No such file" in job.fault.cause


def test_an_agent_proposes_and_nothing_runs_until_its_person_accepts(daemon, project):
    bob, name = daemon.client("bob").schedules, unique("tidy")
    wish = {"name": name, "cron": YEARLY, "command": "echo tidied"}
    with Shell(daemon, "bob", project) as shell:
        assert "five fields" in refusal(shell, "propose_schedule", **wish | {"cron": "soon"})
        assert "one of the two" in refusal(shell, "propose_schedule", **wish, prompt="Tidy.")
        answer = use(shell, "propose_schedule", **wish)
        assert f"{name}: proposed" in (listed := use(shell, "list_schedules"))
    with Shell(daemon, "carol", project) as shell:
        assert {"list_schedules", "propose_schedule"} & offered(shell) == {"list_schedules"}
        assert refusal(shell, "propose_schedule", **wish) == READ_ONLY_HINT
        assert "tidied" in listed and name not in use(shell, "list_schedules")

    [proposal] = bob.all(project=project.name)
    assert f"schedule accept {proposal.id}" in answer
    with closing(sqlite3.connect(daemon.state / FILE_NAME)) as database:
        query = "SELECT due FROM schedules WHERE id = ?"
        assert database.execute(query, (proposal.id,)).fetchone() == (None,)
    for call in (bob.run, bob.resume):
        assert code_of(call, name) == "not_accepted"
    assert code_of(daemon.client("alice").schedules.accept, proposal.id) == "no_such_schedule"
    assert "echo tidied" in daemon.ctl("schedule", "show", name, person="bob").stdout
    accepted = daemon.json("schedule", "accept", name, person="bob")
    assert accepted["state"] == "active" and accepted["next_runs"][0] > time.time()
    [job] = daemon.client("bob").jobs.wait([bob.run(name).batch])
    assert daemon.client("bob").jobs.get(job.id).reply == "tidied\n"


def test_a_prompt_is_scheduled_by_a_person_or_proposed_by_an_agent(daemon, project):
    alice, path = daemon.client("alice"), (str(daemon.programs),)
    words = "add", "typed", "--no-cron", "-p", project.name, "-a", "scripted", "Look around."
    assert "trigger add typed" in daemon.ctl("schedule", *words, person="alice").stdout
    with Shell(daemon, "alice", project, search_path=path) as shell:
        wish = {"cron": YEARLY, "prompt": "Look around.\U000e0041", "agent": "scripted"}
        use(shell, "propose_schedule", name="proposed", **wish)
    shown = daemon.ctl("schedule", "show", "proposed", person="alice").stdout
    assert "scripted" in shown and "\nLook around.\\U000e0041\n" in shown
    alice.schedules.accept("proposed")

    jobs = alice.jobs.wait([alice.schedules.run(name).batch for name in ("typed", "proposed")])
    assert ["Look around." in alice.jobs.get(job.id).reply for job in jobs] == [True, True]
