"""What a session keeps when it is resumed or attached again."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from functools import partial

import pytest

from agentd.gateway import proxy_env
from agentd.protocol.sessions import State
from tests.rig import clis
from tests.rig.agents import new_bench
from tests.rig.daemon import LOGINS, as_user, eventually, give
from tests.rig.folders import staying
from tests.rig.provider import run, say
from tests.rig.viewer import Viewer

ALICE = LOGINS["alice"]


@pytest.fixture(scope="module")
def bench():
    with new_bench() as made:
        made.daemon.ctl("person", "set", "alice", "--admin")
        yield made


@pytest.fixture
def project(bench):
    yield bench.daemon.add_project("alice")
    bench.stop_all()


@contextmanager
def ssh_agent(daemon, name):
    """The variable for an agent of alice's login, whose one key has that comment."""
    folder = daemon.folder("alice")
    make = ["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", name, "-f", folder / "key"]
    subprocess.run(make, check=True)
    env = {"SSH_AUTH_SOCK": str(give(folder, ALICE) / "socket")}
    argv = as_user(ALICE, ["/usr/bin/ssh-agent", "-D", "-a", env["SSH_AUTH_SOCK"]])
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as agent:
        add = partial(subprocess.run, env=env, capture_output=True)
        try:
            eventually(lambda: add(["/usr/bin/ssh-add", folder / "key"]).returncode == 0)
            yield env
        finally:
            agent.terminate()


def start(bench, *arguments, env=None, argv=()):
    env = {"PATH": clis.search_path("claude")} | (env or {})
    started = bench.daemon.ctl(*arguments, "-d", "--json", *argv, uid=ALICE, env=env)
    return bench.wait(json.loads(started.stdout)["id"], "idle"), started.stderr


def claude(bench, project, *options, env=None):
    arguments = "run", "-p", project.name, "-a", "claude", *options
    session, _ = start(bench, *arguments, env=env, argv=("--", "--dangerously-skip-permissions"))
    bench.reply(session, say(project.name))
    bench.await_saved(f'"text":"{project.name}"')
    return session


def test_resume_takes_options_and_keeps_what_was_added_but_not_what_was_taken(bench, project):
    daemon, client = bench.daemon, bench.daemon.client()
    kept, revoked = (daemon.folder("alice", {"word": word}) for word in ("KEPT", "REVOKED"))
    saved = "--env", "SAVED=old", "--host-port", "5003"
    daemon.ctl("project", "defaults", project.name, *saved, uid=ALICE)
    hosts = "--allow-host", "a.example.org", "--allow-host", "b.example.org"
    ports = "--host-port", "5001", "--host-port", "5002"
    old = claude(
        bench, project, *hosts, *ports, "--env", "A=1", "--env", "B=1", "--tmp-size", "90M"
    )
    for change in (
        ("allow", old, "c.example.org"),
        ("allow", old, "--revoke", "b.example.org"),
        ("forward", old, "--to-host", "5002", "--remove"),
        ("forward", old, "--to-host", "5003", "--remove"),
        ("forward", old, "3000"),
        ("grant", old, kept, "--name", "kept"),
        ("grant", old, revoked, "--name", "revoked"),
        ("grant", old, "--revoke", "revoked"),
        ("project", "defaults", project.name, "--env", "SAVED=new"),
    ):
        daemon.ctl(*change, uid=ALICE)
    forwards = client.network.forwards(old)
    bench.stop(old)
    assert "cannot change" in daemon.refused("resume", "-d", old, "--plan", uid=ALICE)

    new, _ = start(bench, "resume", old, "--env", "B=2", "--unset", "tmp-size")
    asked = [each.host for each in client.network.hosts(new) if each.source == "request"]
    assert [host.partition(".")[0] for host in asked] == ["a", "c"]
    assert client.network.forwards(new) == forwards and len(forwards) == 2
    look = "echo $A$B$SAVED $(cat /agent/grants/*/word) $(df -h --output=size /tmp)"
    said = bench.send(new, run(look), wait=True, timeout=60).reply
    assert "12new KEPT Size" in said and "90M" not in said

    bench.stop(new)
    (kept / "word").unlink()
    kept.rmdir()
    last, told = start(bench, "resume", new)
    assert f"the grant of {kept} is not kept" in told
    assert client.network.forwards(last) == forwards


@pytest.mark.slow
def test_resume_uses_todays_ssh_agent_or_goes_on_without(bench, project):
    with ssh_agent(bench.daemon, "yesterday") as env:
        old = claude(bench, project, "--ssh-agent", env=env)
        bench.stop(old)
    with ssh_agent(bench.daemon, "today") as env:
        new, _ = start(bench, "resume", old, env=env)
        assert "today (ED25519)" in bench.send(new, run("ssh-add -l"), wait=True, timeout=60).reply
        bench.stop(new)
    assert "no ssh-agent now" in start(bench, "resume", new)[1]


def test_attaching_again_renews_only_an_agent_that_was_lent(team):
    project = team.add_project("alice")

    def keys_in(session, env):
        with Viewer(team.command("attach", session, uid=ALICE), team.env | env) as viewer:
            viewer.expect("$")
            viewer.type("clear; ssh-add -l; echo listed $?.\r")
            shown = eventually(
                lambda: "listed " in (text := screen(session)) and "$?" not in text and text
            )
            viewer.type("clear\r")
            eventually(lambda: "listed" not in screen(session))
            return shown

    def screen(session):
        return team.client().terminal.screen(session).text

    with ssh_agent(team, "first") as first:
        lent = team.json("run", "-d", "-p", project.name, "--ssh-agent", uid=ALICE, env=first)["id"]
        with ssh_agent(team, "second") as second:
            assert "second (ED25519)" in keys_in(lent, second)
            assert "listed 2" in keys_in(team.run("alice", project), second)
        assert "first (ED25519)" in keys_in(lent, {})


def test_show_lists_the_ports_of_the_sessions_own_programs(team):
    with socket.create_server(("127.0.0.1", 0)) as hosts_own:
        port = hosts_own.getsockname()[1]
        script = "socat TCP4-LISTEN:3000 - & socat TCP6-LISTEN:4000 - & wait"
        session = team.run("alice", team.add_project("alice"), "sh", "-c", script)
        team.ctl("forward", session, "--to-host", port)
        eventually(lambda: team.client().sessions.get(session).ports == (3000, 4000))
    assert "agentd's own" in team.refused("forward", session, proxy_env.PORT, person="alice")
    assert "3000, 4000" in team.ctl("show", session, person="alice").stdout
    ended = team.client().sessions.stop(session, grace=0)
    assert ended.state is State.EXITED and team.json("show", session)["ports"] == []


def test_a_file_that_is_read_follows_saves_by_rename_and_one_to_write_is_refused(team):
    project, folder = team.add_project("alice"), team.folder("alice", {"a": "0", "other": "OTHER"})
    file = folder / "a"

    def save(text, owner):
        (folder / "draft").write_text(text)
        os.chown(folder / "draft", owner, owner)
        (folder / "draft").chmod(0o600)
        (folder / "draft").rename(file)

    refused = team.sh("alice", project, "true", "--write", file, check=False)
    assert refused.returncode == 125 and f"grant its folder, {folder}" in refused.stderr
    with staying(team, "alice", project, "--read", file) as inside:
        for text in "12":
            save(text, ALICE)
            eventually(lambda text=text: inside(f"cat {file}") == (0, text))
            team.restart()
        assert inside(f"echo 9 > {file}")[0] and inside(f"cat {folder}/other")[0]
        save("ROOTS", 0)
        assert inside(f"sleep .5; cat {file}") == (0, "2")
        (folder / "link").symlink_to("other")
        (folder / "link").rename(file)
        assert inside(f"sleep .5; cat {file}") == (0, "2")


def test_a_grant_that_is_named_through_a_link_is_found_by_that_name(team):
    project, real = team.add_project("alice"), team.folder("alice", {"a": "A", "data/b": "B"})
    links = team.folder("alice", {"other": ""})
    (links / "file").symlink_to(real / "a")
    for link in (links / "folder", project.path / "folder"):
        link.symlink_to(real / "data")
    named = links / "file", links / "folder", links / "folder/b", project.path / "folder"
    options = [argument for path in named for argument in ("--read", path)]
    script = f"cat {links}/file {links}/folder/b folder/b; test ! -e {links}/other"
    assert team.sh("alice", project, script, *options).stdout == "ABB"
