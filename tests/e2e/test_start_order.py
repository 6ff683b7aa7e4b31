"""A start refuses before it does anything slow, and checks the mounts that it really has."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentd.errors import AgentdError
from agentd.protocol.projects import AddProject, Kind
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import eventually, unique
from tests.rig.folders import sh, shared
from tests.rig.gated import set_key


def refusal(daemon, project, person="alice", **options):
    with pytest.raises(AgentdError) as refused:
        daemon.client(person).sessions.start(StartSession(project, **options))
    return refused.value.code


def with_program(daemon):
    folder = daemon.folder("alice", {"bin/claude": "#!/bin/sh\n[ $1 = --version ] || sleep 600\n"})
    (folder / "bin/claude").chmod(0o755)
    return folder


def test_a_worktrees_set_up_runs_in_the_place_of_the_session_that_waits_for_it(make_daemon):
    daemon = make_daemon("[limits]\nsessions_per_person = 1\nsessions = 2\n").start().add_people()
    project = shared(daemon, {".gitignore": "deps\n"}, repository=True)
    home = daemon.home("alice")
    wait = "touch ~/began; until test -e ~/go; do sleep 0.05; done; echo made > deps"
    daemon.ctl("worktree", "setup", "-p", project.name, wait)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(sh, daemon, "alice", project, "cat deps", worktree="w")
        try:
            eventually(lambda: (home / "began").exists() or first.done())
            assert refusal(daemon, project.name) == "too_many_sessions"
            assert sh(daemon, "bob", project, "echo room").stdout == "room\n"
        finally:
            (home / "go").touch()
        assert first.result().stdout == "made\n"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"agent": "muse"}, "agent_not_installed"),
        ({"account": "unknown"}, "no_such_account"),
        ({"secrets": ("UNKNOWN",)}, "no_such_secret"),
        ({"allow_hosts": ("*",)}, "bad_host"),
        ({"host_ports": (5432,)}, "over_ceiling"),
        ({"max_tokens": 1000}, "limit_unenforceable"),
        ({"ssh_agent": "/nonexistent"}, "not_your_agent"),
        ({"hide": ("../up",)}, "bad_path"),
    ],
    ids=str,
)
def test_a_refused_start_makes_no_worktree_and_runs_no_set_up(team, options, code):
    project, mark = shared(team, repository=True), unique("set-up")
    team.ctl("worktree", "setup", "-p", project.name, f"touch ~/{mark}")
    assert refusal(team, project.name, worktree="w", **options) == code
    assert not (team.home("alice") / mark).exists() and os.listdir(project.path) == [".git"]
    sh(team, "alice", project, "true", worktree="w")
    assert (team.home("alice") / mark).exists()


def test_an_agents_program_is_no_way_into_a_crews_folder(team):
    folder, name = with_program(team), unique("crew")
    team.client().projects.add(AddProject(name, str(folder), "alice", kind=Kind.CREW))
    assert refusal(team, name, read=(f"{folder}/bin",)) == "bad_grant"
    assert refusal(team, name, agent="claude", search_path=(f"{folder}/bin",)) == "bad_grant"
    elsewhere = StartSession(name, agent="claude", search_path=(f"{with_program(team)}/bin",))
    assert team.client("alice").sessions.start(elsewhere).agent == "claude"


def test_a_secret_is_read_after_the_set_up_and_may_replace_a_variable_of_ours(team):
    project, mark = shared(team, repository=True), unique("set-up")
    set_key(team, project, "the-first-value", "TOKEN")
    home = team.home("alice")
    wait = f"touch ~/{mark}; until test -e ~/{mark}.go; do sleep 0.05; done"
    team.ctl("worktree", "setup", "-p", project.name, wait)
    options = {"worktree": "w", "secrets": ("NO_PROXY=TOKEN",)}
    with ThreadPoolExecutor() as pool:
        start = pool.submit(sh, team, "alice", project, "echo $NO_PROXY", **options)
        try:
            eventually(lambda: (home / mark).exists() or start.done())
            set_key(team, project, "the-second-value", "TOKEN")
        finally:
            (home / f"{mark}.go").touch()
        assert start.result().stdout == "the-second-value\n"
