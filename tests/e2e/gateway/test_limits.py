import pytest

from agentd.errors import AgentdError, TooMany
from agentd.protocol.budgets import dollars
from agentd.protocol.people import AddPerson
from agentd.protocol.sessions import StartSession, State
from tests.rig import gated
from tests.rig.daemon import TIMEOUT, eventually, unique
from tests.rig.gated import CALL, Shell, set_key, sh
from tests.rig.probes import refusal_of
from tests.rig.provider import INPUT_TOKENS, OUTPUT_TOKENS

PER_CALL = INPUT_TOKENS + OUTPUT_TOKENS
RUNAWAY = f"while :; do {CALL}; sleep 0.05; done"
HOG = "x = []\nwhile True: x.append(b'x' * 2**20)"
# Each process forks until it is refused, and stays. Bounded, in case the limit does not hold.
BOMB = """
import os, time
for _ in range(9):
    try:
        os.fork()
    except BlockingIOError:
        print("refused", flush=True)
        break
time.sleep(600)
"""


def start(daemon, person, project, *argv, **options):
    return daemon.client(person).sessions.start(StartSession(project.name, argv=argv, **options)).id


def newcomer(daemon):
    """Somebody who has used nothing today."""
    return daemon.client().people.add(AddPerson(unique("newcomer"))).name


def ending(daemon, session):
    return daemon.client().sessions.wait(session, timeout=TIMEOUT)


def test_a_runaway_a_fork_bomb_and_a_hog_are_stopped_while_a_neighbour_works(
    team, project, provider
):
    set_key(team, project)
    sessions = team.client().sessions
    with Shell(team, "bob", project) as neighbour:
        runaway = start(team, "alice", project, "bash", "-c", RUNAWAY, max_tokens=5 * PER_CALL)
        bomb = start(team, "alice", project, "python3", "-c", BOMB, tasks=20)
        hog = start(team, "alice", project, "python3", "-c", HOG, memory=64 * 2**20)
        neighbours_calls = 0

        def all_are_stopped():
            nonlocal neighbours_calls
            neighbours_calls += 1
            assert "assistant" in neighbour.run(CALL)
            ended = all(sessions.get(each).state is State.EXITED for each in (runaway, hog))
            return ended and "refused" in team.client().terminal.logs(bomb)

        eventually(all_are_stopped)
    assert sessions.get(runaway).ended_by == "max_tokens"
    assert len(provider.requests) == 5 + neighbours_calls
    assert (sessions.get(hog).ended_by, sessions.get(hog).limits_hit) == ("memory", ("memory",))
    assert sessions.stop(bomb, grace=0).limits_hit == ("tasks",)


def test_a_session_that_finishes_within_its_last_call_is_not_cut_short(team, project, provider):
    set_key(team, project)
    result = team.sh("alice", project, CALL, "--max-tokens", "1")
    assert "assistant" in result.stdout and result.stderr == ""
    stopped = team.sh("alice", project, RUNAWAY, "--max-tokens", "1", check=False)
    assert stopped.returncode != 0 and "token budget" in stopped.stderr


def test_a_token_budget_with_no_key_to_count_on_refuses_the_start(team, project):
    arguments = ("exec", "-p", project.name, "--max-tokens", "9", "--", "touch", "ran")
    assert "cannot be enforced" in team.refused(*arguments, person="alice", status=125)
    assert not (project.path / "ran").exists()


def test_an_idle_session_is_stopped_and_one_that_prints_or_calls_is_not(team, project, provider):
    set_key(team, project)
    assert "assistant" in sh(team, "alice", project, CALL).stdout  # so that the gateway is up
    scripts = (
        "while sleep 0.3; do echo $RANDOM; done",
        f"while sleep 0.5; do {CALL} -o /tmp/x; done",
    )
    busy = [start(team, "alice", project, "bash", "-c", script, idle=4) for script in scripts]
    idle = team.run("alice", project, "cat", options=("--idle", "5s"))
    assert ending(team, idle).ended_by == "idle"
    assert [team.client().sessions.get(session).ended_by for session in busy] == [None, None]


def test_tmp_holds_no_more_than_was_asked_for(team, project):
    script = "head -c 1M /dev/zero >/tmp/a && echo fits; head -c 3M /dev/zero >/tmp/b; true"
    result = team.sh("bob", project, script, "--tmp-size", "2M")
    assert result.stdout == "fits\n" and "No space left" in result.stderr


@pytest.mark.parametrize(
    ("person", "asked", "outcome"),
    [
        ("carol", {}, 4 * 2**30),
        ("carol", {"memory": 2**30}, 2**30),
        ("bob", {"memory": 5 * 2**30}, "not_owner"),
        ("alice", {"memory": 8 * 2**30}, 8 * 2**30),
        ("alice", {"memory": 9 * 2**30}, "over_ceiling"),
        ("alice", {"tmp_size": 5 * 2**30}, "over_ceiling"),
        ("alice", {"idle": 0}, "out_of_range"),
        ("alice", {"max_tokens": -1}, "out_of_range"),
    ],
)
def test_anyone_lowers_a_limit_and_the_owner_raises_it_to_the_ceiling(
    team, project, person, asked, outcome
):
    try:
        got = (
            team.client(person)
            .sessions.policy(StartSession(project.name, **asked))
            .limits["memory"]
        )
    except AgentdError as error:
        got = error.code
    assert got == outcome


def test_usage_sums_by_person_project_and_day(team, provider):
    first, second = (team.add_project("alice", editors=["bob"]) for _ in range(2))
    for person, project, calls in (("alice", first, 2), ("bob", first, 1), ("alice", second, 1)):
        set_key(team, project)
        sh(team, person, project, f"{CALL};" * calls)

    def tokens(rows, *keys):
        ours = [row for row in rows if row["project"] in (first.name, second.name)]
        return {tuple(row[key] for key in keys): row["tokens"] // PER_CALL for row in ours}

    by_both = ("usage", "--by", "person", "--by", "project")
    assert tokens(team.json(*by_both), "person", "project") == {
        ("alice", first.name): 2,
        ("bob", first.name): 1,
        ("alice", second.name): 1,
    }
    by_project = tokens(team.json("usage", "--by", "project"), "project")
    assert by_project == {(first.name,): 3, (second.name,): 1}
    assert tokens(team.json(*by_both, person="bob"), "person") == {("bob",): 1}
    assert team.ctl("usage").stdout.split()[:4] == ["DAY", "PERSON", "PROJECT", "SESSIONS"]


def test_a_persons_day_has_a_budget_of_tokens_and_a_number_of_sessions(
    team_with, provider, one_day
):
    limits = f"[limits]\ndaily_tokens = {3 * PER_CALL}\nsessions_per_person = 2\nsessions = 3\n"
    team = team_with(limits + gated.providers_at(provider.url))
    spender, other = newcomer(team), newcomer(team)
    project = team.add_project("alice", editors=[spender, other])
    set_key(team, project)
    with Shell(team, spender, project) as first, Shell(team, spender, project) as second:
        with pytest.raises(TooMany, match="sessions_per_person"):
            sh(team, spender, project, "true")
        with Shell(team, other, project), pytest.raises(TooMany, match="this daemon"):
            sh(team, other, project, "true")
        for shell in (first, first, second):
            assert "assistant" in shell.run(CALL)
        first.run(RUNAWAY)
        assert ending(team, first.id).ended_by == "daily_tokens"
        assert second.run("echo alive") == "alive"
    assert gated.usage_of(team, project).tokens in (3 * PER_CALL, 4 * PER_CALL)
    assert "assistant" in sh(team, other, project, CALL).stdout


def test_a_persons_day_has_a_budget_of_time(team_with, one_day):
    team = team_with('[limits]\ndaily_time = "1s"')
    spender, other = newcomer(team), newcomer(team)
    project = team.add_project("alice", editors=[spender, other])
    with Shell(team, spender, project) as shell:
        assert ending(team, shell.id).ended_by == "daily_time"
    with pytest.raises(TooMany, match="today's time"):
        sh(team, spender, project, "true")
    assert team.client(other).sessions.policy(StartSession(project.name)).terms
    assert gated.usage_of(team, project).seconds >= 1


def test_a_groups_daily_limits_reach_its_members_running_sessions(team, provider, one_day):
    spender, other, group = newcomer(team), newcomer(team), unique("interns")
    project = team.add_project("alice", editors=[spender, other])
    set_key(team, project)
    team.ctl("group", "add", group, "--member", spender)
    with (
        Shell(team, spender, project) as calling,
        Shell(team, spender, project) as idle,
        Shell(team, other, project) as colleagues,
    ):
        team.ctl("group", "set", group, "--daily-tokens", str(PER_CALL))
        calling.run(RUNAWAY)
        assert ending(team, calling.id).ended_by == "daily_tokens"
        team.ctl("group", "set", group, "--daily-time", "1s")
        assert ending(team, idle.id).ended_by == "daily_time"
        assert "assistant" in colleagues.run(CALL)
    assert (
        f"group set {group} --daily-time" in refusal_of(sh, team, spender, project, "true").remedy
    )


def test_a_program_that_the_daemon_runs_for_a_person_gets_the_default_limits(team_with):
    daemon = team_with('[limits]\nmemory = "64M"')

    def check_a_cli_that_takes(mebibytes):
        hog = f"python3 -c \"b'x' * {mebibytes} * 2**20\""
        script = f"#!/bin/sh\n{hog}\necho status $? >&2\nexit 1\n"
        folder = daemon.folder("alice", {"claude": script})
        (folder / "claude").chmod(0o755)
        options = {"person": "alice", "env": {"PATH": str(folder)}, "check": False}
        return daemon.ctl("agent", "check", "claude", **options).stdout

    assert "status 0" in check_a_cli_that_takes(8)
    assert "status 137" in check_a_cli_that_takes(200)


def test_an_owner_sees_what_sessions_cost_and_a_person_what_they_spent(team, provider, one_day):
    person = newcomer(team)
    project = team.add_project(editors=[person, "bob"])
    set_key(team, project)
    priced = CALL.replace('{"messages"', '{"model": "claude-sonnet-4-5", "messages"')
    session = sh(team, person, project, priced).session.id
    used = gated.usage_of(team, project)
    assert used.cost and used.tokens == PER_CALL

    [seen] = team.client("alice").sessions.all(project=project.name, ended_too=True)
    assert (seen.id, seen.tokens, seen.cost) == (session, PER_CALL, used.cost)
    listed = team.ctl("ps", "-a", "-p", project.name, person="alice").stdout
    assert listed.split()[-1] == dollars(used.cost)

    shown = team.ctl("person", "show", person, person=person).stdout
    assert f"{project.name} (editor)" in shown
    assert shown.count(f"{dollars(used.cost)}, {PER_CALL:,} tokens") == 2
    assert team.client().people.get(person).spent_this_month.cost == used.cost
    to_bob = team.client("bob").people.get(person)
    assert (to_bob.projects, to_bob.spent_today, to_bob.spent_this_month) == (None, None, None)
