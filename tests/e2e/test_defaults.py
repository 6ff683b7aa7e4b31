"""`project defaults`: options that last, and whom they reach."""

import socket
from pathlib import Path

import pytest

from agentd.errors import AgentdError
from agentd.protocol.defaults import Defaults
from agentd.protocol.projects import Role
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS, Daemon, unique
from tests.rig.folders import sh
from tests.rig.scratch import scratch_as_root

GIB = 2**30


@pytest.fixture(scope="module")
def team():
    with scratch_as_root() as folder:
        (folder / "data").mkdir()
        (folder / "data/table").write_text("DATA")
        settings = f"""[folders]\ngrantable = ["{folder}/data"]
            [limits]\nmemory = "1G"\n[limits.ceiling]\nmemory = "2G"\n"""
        daemon = Daemon(folder, settings).start()
        try:
            yield daemon.add_people()
        finally:
            daemon.close()


@pytest.fixture
def project(team):
    return team.add_project("alice", editors=["bob"], readers=["carol"])


def save(team, person, project, *options):
    return team.ctl("project", "defaults", project.name, *options, person=person).stdout


def policy(team, person, project, **options):
    return team.client(person).sessions.policy(StartSession(project.name, **options))


def test_the_command_line_counts_before_ones_own_defaults_and_those_before_the_owners(
    team, project
):
    save(team, "alice", project, "--env", "A=owner", "--env", "B=owner", "--env", "C=owner")
    assert "alice" in save(team, "bob", project, "--env", "B=bob", "--env", "C=bob")
    show = "echo $A $B $C"
    assert team.sh("bob", project, show, "--env", "C=asked").stdout == "owner bob asked\n"
    assert sh(team, "alice", project, show).stdout == "owner owner owner\n"
    assert team.sh("bob", project, show, "--no-defaults").stdout == "\n"
    sources = policy(team, "bob", project).terms["defaults"]
    assert "--env A (saved by alice)" in sources and "--env B (saved by bob)" in sources

    save(team, "bob", project, "--unset", "env", "--tasks", "50")
    assert sh(team, "bob", project, show).stdout == "owner owner owner\n"
    assert "--tasks 50" not in save(team, "bob", project, "--clear")


def test_a_default_needs_its_savers_rights_and_lapses_with_them(team, project):
    for person, memory, code in (("bob", 2, "not_owner"), ("alice", 3, "over_ceiling")):
        with pytest.raises(AgentdError) as refused:
            team.client(person).projects.set_defaults(project.name, Defaults(memory=memory * GIB))
        assert refused.value.code == code
    assert "--memory 2G" in save(team, "alice", project, "--memory", "2G")
    assert policy(team, "bob", project).limits["memory"] == 2 * GIB

    team.ctl("project", "set", project.name, "--owner", "carol")
    team.client().projects.share(project.name, "alice", Role.EDITOR)
    assert policy(team, "bob", project).limits["memory"] == GIB
    lapsed = policy(team, "alice", project)
    assert lapsed.limits["memory"] == GIB and "is left out" in lapsed.notices[0]


def test_an_administrators_port_reaches_writers_and_no_read_only_turn(team, project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        arguments = "project", "defaults", project.name, "--host-port", port
        assert "administrator" in team.refused(*arguments, person="alice")
        team.ctl(*arguments, "--env", "A=1", "--memory", "2G", "--tasks", "40")
        probe = f"bash -c ': </dev/tcp/127.0.0.1/{port}' 2>/dev/null; echo $? $A"
        assert sh(team, "bob", project, probe).stdout == "0 1\n"
        for person, options in (("carol", {}), ("alice", {"plan": True})):
            assert sh(team, person, project, probe, **options).stdout == "1\n"
            limits = policy(team, person, project, **options).limits
            assert (limits["memory"], limits["tasks"]) == (GIB, 40)
    assert "A=1" not in save(team, "carol", project)


def test_nobodys_secrets_or_folders_are_lent_by_a_colleagues_default(team, project):
    hers, his = (team.folder(person, {"table": person}) for person in ("alice", "bob"))
    name = unique("TOKEN")
    for person in ("alice", "bob"):
        team.client().secrets.set(Scope.PERSON, person, name, f"of-{person}")
    options = "--read", hers, "--read", team.base / "data", "--env", "BASH_ENV=planted"
    save(team, "alice", project, "--secret", name, *options)
    save(team, None, project, "--read", his)
    look = (
        f"cat {hers}/table {his}/table {team.base}/data/table 2>/dev/null; echo ${name} $BASH_ENV"
    )
    assert sh(team, "alice", project, look).stdout == "aliceDATAof-alice planted\n"
    assert sh(team, "bob", project, look).stdout == "DATA\n"
    assert name not in save(team, "bob", project)


def test_a_folder_that_has_gone_stops_no_start(team, project):
    folder = team.folder("alice")
    save(team, "alice", project, "--write", folder)
    sh(team, "alice", project, f"touch {folder}/a")
    sh(team, "alice", project, f"! touch {folder}/b", read=(str(folder),))
    Path(folder, "a").unlink()
    folder.rmdir()
    assert "is left out" in sh(team, "alice", project, "true").stderr
    assert "--tasks 50" in save(team, "alice", project, "--tasks", "50")


def test_the_default_agent_and_account_serve_only_sessions_of_an_agent(team, project):
    account, programs = unique("team"), team.folder("alice", {"claude": "#!/bin/sh\necho 9.9.9\n"})
    (programs / "claude").chmod(0o755)
    team.ctl("account", "add", account, "--manager", "alice")
    team.client().secrets.set(Scope.ACCOUNT, account, "anthropic", "dummy-anthropic-key")
    save(team, "alice", project, "-a", "claude", "--account", account, "--max-tokens", "1000")
    here = {"uid": LOGINS["alice"], "cwd": project.path, "env": {"PATH": f"{programs}:/usr/bin"}}
    plan = team.json("policy", **here)
    assert (
        plan["argv"][0].endswith("claude") and f"--account {account}" in plan["terms"]["defaults"]
    )
    assert "--account" not in team.json("policy", "-a", "shell", **here)["terms"]["defaults"]
    assert team.ctl("run", "-d", "--", "cat", **here).stdout.startswith("shell-")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("-a", "nobody"), "nobody"),
        (("--env", "a b=1"), "name of a variable"),
        (("--env", "A=" + "a" * 40_000), "bytes"),
        (("--memory", "1K"), "cannot be"),
        (("--secret", "MISSING"), "does not exist"),
        (("--account", "missing"), "no account"),
        (("--read", "."), "project's own folder"),
    ],
)
def test_a_bad_default_is_refused_and_what_was_saved_stays(team, project, options, cause):
    before = save(team, "alice", project, "--tasks", "50")
    arguments = "project", "defaults", project.name, *options
    assert cause in team.refused(*arguments, person="alice", cwd=project.path)
    assert save(team, "alice", project) == before


def test_a_saved_secret_replaces_no_variable_of_the_command_line(team, project):
    name, other = unique("TOKEN"), unique("TOKEN")
    for each, value in ((name, "saved"), (other, "other")):
        team.client().secrets.set(Scope.PERSON, "alice", each, value)
    save(team, "alice", project, "--secret", name, "--env", "PIP_INDEX_URL=hers")
    show = f"echo ${name}"
    assert team.sh("alice", project, show, "--env", f"{name}=asked").stdout == "asked\n"
    assert team.sh("alice", project, show, "--secret", f"{name}={other}").stdout == "other\n"
    assert sh(team, "bob", project, "echo $PIP_INDEX_URL").stdout == "\n"


def test_defaults_fill_no_session_past_its_limits_and_open_no_port_without_a_network(team, project):
    shared = str(team.base / "data")
    saved = Defaults(host_ports=tuple(range(5001, 5009)), read=(shared,))
    team.client().projects.set_defaults(project.name, saved)
    assert "host ports" not in policy(team, "bob", project, network="none").terms
    full = policy(team, "bob", project, read=(f"{shared}/table",) * 100)
    assert "100 grants" in full.notices[0] and "5008" in full.terms["host ports"]
    team.ctl("person", "set", "alice", "--admin")
    try:
        assert sh(team, "alice", project, "true", host_ports=tuple(range(6001, 6011))).stderr
    finally:
        team.ctl("person", "set", "alice", "--no-admin")


def test_a_limit_is_saved_only_if_the_host_can_enforce_it(team, project):
    codes = [
        team.ctl(*command, "--cpu", "1", *rest, person="alice", check=False).returncode == 0
        for command, rest in (
            (("exec", "-p", project.name), ("--", "true")),
            (("project", "defaults", project.name), ()),
        )
    ]
    assert codes[0] == codes[1]
    sh(team, "bob", project, "true")


def test_a_default_agent_whose_profile_has_gone_stops_no_start(team, project):
    (profile := team.config.parent / "profiles/plain.toml").parent.mkdir()
    profile.write_text('description = "A plain shell"\n')
    team.ctl("reload")
    save(team, "alice", project, "-a", "plain")
    profile.unlink()
    team.ctl("reload")
    assert team.json("run", "-d", "-p", project.name, person="bob")["agent"] == "shell"
    assert "--tasks 50" in save(team, "alice", project, "--tasks", "50")
