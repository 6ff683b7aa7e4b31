import os
import socket

import pytest

from agentd.client.grants import GrantCalls
from agentd.client.network import NetworkCalls
from agentd.errors import AgentdError
from agentd.protocol.grants import AddGrant
from agentd.protocol.network import AddForward, Direction
from tests.rig import gated, web
from tests.rig.daemon import LOGINS, eventually
from tests.rig.gated import Shell, connect, sh

ASK_DATABASE = "exec 3<>/dev/tcp/127.0.0.1/5432 && echo hi >&3 && head -1 <&3"


def start_dev_server(shell, address="127.0.0.1"):
    shell.run(f"python3 -m http.server -b {address} 3000 >/dev/null 2>&1 &")
    eventually(lambda: shell.run(f"(: </dev/tcp/{address}/3000) 2>/dev/null; echo $?") == "0")


def fetch(port, path="/page"):
    with connect(port) as connection:
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return web.read_all(connection).partition(b"\r\n\r\n")[2]


def test_a_dev_server_is_unreachable_until_it_is_published(team):
    first, second = (team.add_project("alice", {"page": text}) for text in ("one", "two"))
    with Shell(team, "alice", first) as one, Shell(team, "alice", second, network="none") as two:
        start_dev_server(one)
        start_dev_server(two, "::1")
        with pytest.raises(ConnectionRefusedError):
            fetch(3000)
        assert "127.0.0.1:3000" in team.ctl("forward", one.id, 3000, person="alice").stdout
        elsewhere = team.json("forward", two.id, 3000, person="alice")["listen"]
        assert (fetch(3000), fetch(elsewhere)) == (b"one", b"two")
        for port, cause in (
            (3000, "already in use"),
            (80, "only an administrator"),
            (5432, "settings"),
        ):
            assert cause in team.refused("forward", two.id, 3000, "--listen", port, person="alice")
        assert "not found" in team.refused("forward", one.id, 3000, person="bob")

        assert team.json("forward", one.id, 3000, "--remove", person="alice") == []
        team.client().sessions.stop(two.id, grace=0)
    for port in (3000, elsewhere):
        with pytest.raises(ConnectionRefusedError):
            fetch(port)


def test_a_database_on_the_host_is_unreachable_until_it_is_forwarded(team, project, serve):
    serve(web.echo, socket.create_server(("127.0.0.1", 5432)))
    with Shell(team, "bob", project) as shell:
        assert "Connection refused" in shell.run(f"({ASK_DATABASE})")
        team.ctl("forward", shell.id, "--to-host", 5432, person="bob")
        assert shell.run(f"({ASK_DATABASE})") == "hi"
        assert "host_ports" in team.refused("forward", shell.id, "--to-host", 5433, person="bob")
        team.ctl("forward", shell.id, "--to-host", 5432, "--remove", person="bob")
        assert "Connection refused" in shell.run(f"({ASK_DATABASE})")
    assert sh(team, "bob", project, ASK_DATABASE, host_ports=(5432,)).stdout == "hi\n"


def test_forwards_and_grants_outlast_the_daemon_and_the_gateway(team, serve):
    serve(web.echo, socket.create_server(("127.0.0.1", 5432)))
    calls, grants = NetworkCalls(team.client().connection), GrantCalls(team.client().connection)
    with Shell(team, "alice", team.add_project("alice", {"page": "one"})) as shell:
        start_dev_server(shell)
        calls.add_forward(shell.id, AddForward(3000))
        calls.add_forward(shell.id, AddForward(5432, Direction.TO_HOST))
        grants.add(shell.id, AddGrant(str(team.folder()), name="notes"))
        for gateway_dies_too in (False, True):
            assert fetch(3000) == b"one"
            team.kill()
            if gateway_dies_too:
                gated.kill_gateway(team)
            team.start()
            assert (fetch(3000), shell.run(f"({ASK_DATABASE})")) == (b"one", "hi")
        grants.revoke(shell.id, "notes")
        assert shell.run("ls /agent/grants") == ""


def test_a_folder_is_granted_to_a_running_session_and_revoked(team, project):
    folder = team.folder("bob", {"note": "hello"})
    with Shell(team, "bob", project) as shell, Shell(team, "bob", project) as other:
        target = team.json("grant", shell.id, folder, person="bob")["target"]
        assert target == f"/agent/grants/{folder.name}"
        assert shell.run(f"cat {target}/note") == "hello"
        assert "Read-only" in shell.run(f"touch {target}/new")
        assert other.run("ls /agent/grants") == ""

        team.ctl("grant", shell.id, folder, "--write", "--name", "rw", person="bob")
        assert shell.run("touch /agent/grants/rw/new") == ""
        assert (folder / "new").stat().st_uid == LOGINS["bob"]
        assert "/agent/grants/rw" in team.ctl("grant", shell.id, person="bob").stdout

        team.ctl("grant", shell.id, "--revoke", folder, person="bob")
        assert shell.run("ls /agent/grants") == ""
    assert sorted(os.listdir(folder)) == ["new", "note"]


def test_a_grant_is_no_way_round_ownership_or_the_projects_guards(team):
    project = team.add_project("alice", {"inner/file": ""})
    own = team.folder("alice", {"file": ""})
    (own / "link").symlink_to(team.folder("bob"))
    (own / "bobs").mkdir()
    sibling = team.add_project("alice")
    team.add_project("bob", path=own / "bobs")
    grants = GrantCalls(team.client("alice").connection)
    with Shell(team, "alice", project, plan=True) as shell:
        for request, code in (
            (AddGrant(str(own / "link")), "not_your_folder"),
            (AddGrant(str(team.state)), "not_your_folder"),
            (AddGrant(str(project.path), write=True), "bad_grant"),
            (AddGrant(str(project.path / "inner")), "bad_grant"),
            (AddGrant(str(own)), "bad_grant"),
            (AddGrant(str(sibling.path), write=True), "bad_grant"),
            (AddGrant(str(own / "file")), "bad_grant"),
            (AddGrant(str(own), name="../home"), "bad_name"),
            (AddGrant(str(own / "missing")), "no_such_path"),
        ):
            with pytest.raises(AgentdError) as refusal:
                grants.add(shell.id, request)
            assert refusal.value.code == code
        assert grants.all(shell.id) == [] and shell.run("ls /agent/grants") == ""
        grants.add(shell.id, AddGrant(str(sibling.path)))
        assert shell.run("ls /agent/grants") == sibling.path.name


def test_a_session_that_may_set_gid_is_granted_nothing_to_write(team):
    project = team.add_project("alice")
    project.path.chmod(0o2770)
    with Shell(team, "alice", project) as shell:
        assert shell.run("touch file && chmod g+s file && echo may") == "may"
        assert "setgid" in team.refused("grant", shell.id, team.folder(), "--write", person="alice")


def test_without_root_keys_forwards_and_grants_work_and_only_a_limit_is_refused(
    make_daemon, provider
):
    settings = f"[network]\npackages = false\n{gated.providers_at(provider.url)}"
    daemon = make_daemon(settings, uid=LOGINS["alice"]).start()
    folder, notes = daemon.folder("alice"), daemon.folder("alice", {"page": "granted"})
    daemon.ctl("secret", "set", "anthropic", input="dummy-real-key")
    script = f"{gated.CALL}; cd /agent/grants; python3 -u -m http.server -b 127.0.0.1 3000"
    daemon.ctl("run", "-d", "-n", "web", "--", "sh", "-c", script, cwd=folder)
    daemon.screen_with("web", "Serving HTTP")
    assert provider.requests[0].headers["x-api-key"] == "dummy-real-key"
    daemon.ctl("grant", "web", notes, "--name", "notes")
    assert fetch(daemon.json("forward", "web", 3000)["listen"], "/notes/page") == b"granted"
    limited = ("exec", "--memory", "64M", "--", "true")
    assert "cannot be enforced" in daemon.refused(*limited, cwd=folder, status=125)
