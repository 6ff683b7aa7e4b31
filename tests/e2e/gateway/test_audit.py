import os
import socket
import subprocess
from contextlib import contextmanager

import pytest

from agentd.client.audit import AuditCalls
from agentd.client.grants import GrantCalls
from agentd.client.network import NetworkCalls
from agentd.client.secrets import SecretCalls
from agentd.errors import AgentdError, Unavailable
from agentd.protocol.grants import AddGrant
from agentd.protocol.network import AllowedHost, Hosts
from agentd.protocol.people import ChangePerson
from agentd.protocol.projects import Role
from agentd.protocol.secrets import Scope
from agentd.protocol.sharing import ReviewTrust
from tests.rig.daemon import LOGINS, eventually
from tests.rig.gated import CURL, Shell, sh
from tests.rig.hosting import own_daemon

ESCAPE = "\x1b]0;owned\x07\x9b2J\u202e"


def test_a_sessions_story_is_recorded_with_who_really_acted(team, project):
    folder = team.folder("alice")
    script = f"{CURL} http://example.org/; cat"
    arguments = ("run", "-d", "-p", project.name, "-n", "story", "--env", "A=of-a-variable")
    team.ctl(*arguments, "--", "sh", "-c", script, uid=LOGINS["alice"])
    team.screen_with("story", "allowlist")
    NetworkCalls(team.client().connection).denials(None)  # which waits for the gateway's reports
    team.ctl("send", "story", "hello", person="alice")
    team.ctl("grant", "story", folder, uid=LOGINS["alice"])
    team.refused("allow", "story", "example.net", uid=LOGINS["alice"])
    team.ctl("stop", "story")

    records = team.json("audit", "--session", "story")
    assert [(record["action"], record["actor"], record["acting_as"]) for record in records] == [
        ("session.started", "alice", None),
        ("network.denied", "alice", None),
        ("send_message", "root", "alice"),
        ("add_grant", "alice", None),
        ("allow_session_hosts", "alice", None),
        ("refused", "alice", None),
        ("stop_session", "root", None),
        ("session.exited", "alice", None),
    ]
    started, _, message, grant, allow, refused, _, exited = (r["details"] for r in records)
    assert str(project.path) in started["view"]["write"] and started["argv"][-1] == script
    assert "A" in started["variables"] and "allowlist" in started["terms"]["network"]
    assert (message["text"], grant["path"], exited["ended_by"]) == ("hello", str(folder), "stop")
    assert (allow["hosts"], refused["code"]) == (["example.net"], "over_ceiling")
    assert refused["request"] == records[4]["number"]
    assert "of-a-variable" not in team.ctl("audit", "--json").stdout


def test_only_an_administrator_reads_it_and_posing_as_another_is_recorded(team, project):
    assert "administrator" in team.refused("audit", uid=LOGINS["bob"])
    team.refused("ps", uid=LOGINS["bob"], person="alice")
    last = AuditCalls(team.client().connection).records(limit=1)[0]
    assert (last.action, last.actor, last.acting_as) == ("refused", "bob", "alice")
    probe = sh(team, "alice", project, f"ls {project.path} && ls {team.state}/audit")
    assert "No such file" in probe.stderr and str(team.state) in probe.stderr


def test_a_sessions_text_cannot_drive_an_administrators_terminal(team, project):
    script = f"printf '%s' '{ESCAPE}'; {CURL} 'http://example.org/' -H 'Host: {ESCAPE}'; cat"
    session = team.run("alice", project, "sh", "-c", script)
    team.screen_with(session, "agentd")
    commands = (("audit",), ("denials",), ("logs", session), ("screen", session), ("show", session))
    printed = [team.ctl(*command).stdout for command in commands]
    assert "owned" in printed[0]
    assert "".join(printed).replace("\n", "").isprintable()


@pytest.fixture(scope="module")
def small():
    """A daemon whose audit log has files of 64 KiB, and a share of as much for each person."""
    with own_daemon('[audit]\nsize = "1M"') as daemon:
        yield daemon


def flood(connection):
    """Twenty requests that are refused, with a long record each. Returns the codes."""
    codes = []
    for _ in range(20):
        with pytest.raises(AgentdError) as refusal:
            NetworkCalls(connection).allow_in_project("none", ["x" * 7000])
        codes.append(refusal.value.code)
    return codes


@contextmanager
def logged_in_as(person):
    os.seteuid(LOGINS[person])
    try:
        yield
    finally:
        os.seteuid(0)


def test_a_flood_is_refused_at_the_persons_share_but_their_stops_still_work(small):
    project, client = small.add_project(editors=["bob"]), small.client()
    with Shell(small, "bob", project) as shell, logged_in_as("bob"):
        codes = flood(client.connection)
        assert client.sessions.stop(shell.id, grace=0).ended_by == "stop"
    assert codes[0] == "no_such_project" and set(codes[10:]) == {"audit_ration"}
    records = AuditCalls(client.connection).records(person="bob")
    assert sum(record.action == "allow_project_hosts" for record in records) <= 10
    assert ("stop_session", "bob") in [(record.action, record.actor) for record in records]
    with logged_in_as("alice"):
        assert NetworkCalls(client.connection).allow_in_project(project.name, ["example.org"])


def test_a_request_that_queued_for_the_log_is_refused_if_its_login_has_lost_the_slot(small):
    project, long = small.add_project("carol"), b'{"name": "%s"}' % (b"x" * 7000)
    with socket.socket(socket.AF_UNIX) as ahead, socket.socket(socket.AF_UNIX) as link:
        with logged_in_as("carol"):
            flood(small.client().connection)
            ahead.connect(str(small.socket))
            link.connect(str(small.socket))
        # Its long record makes the next one wait for some seconds.
        ahead.sendall(
            b"POST /v1/sessions/x/stop HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % len(long)
        )
        ahead.sendall(long)
        records = AuditCalls(small.client().connection).records
        eventually(lambda: records(person="carol", action="stop_session"))
        link.sendall(f"DELETE /v1/projects/{project.name} HTTP/1.0\r\n\r\n".encode())
        small.client().daemon.status()
        small.client().people.change("carol", ChangePerson(login="42007"))
        assert link.recv(12) == b"HTTP/1.1 403"
    assert project.name in [listed.name for listed in small.client().projects.all()]


def test_verify_finds_an_edit_and_a_cut(small):
    head = small.json("audit", "--verify")["head"]
    assert "audit_ration" not in flood(small.client().connection)
    assert "intact" in small.ctl("audit", "--expect", head).stdout
    first, *_, last = sorted((small.state / "audit").glob("*.jsonl"))
    first.write_text(first.read_text().replace("bob", "eve"))
    last.write_text("")
    result = small.ctl("audit", "--verify", check=False)
    assert result.returncode == 1
    assert "record 2 was edited" in result.stdout and "the end was cut off" in result.stdout


def test_with_no_room_for_a_record_nothing_is_done_but_stopping_and_revoking(make_daemon, site):
    daemon = make_daemon()
    folder = daemon.state / "audit"
    folder.mkdir(parents=True)
    mount = f'mount -t tmpfs -o size=256k,mode=700 audit {folder} && exec "$@"'
    daemon.start("unshare", "-m", "--propagation", "slave", "sh", "-c", mount, "sh").add_people()
    project, root = daemon.add_project(editors=["bob"]), daemon.client()
    network, grants = NetworkCalls(root.connection), GrantCalls(root.connection)
    filler = f"/proc/{daemon.process.pid}/root{folder}/filler"

    def is_full():
        try:
            network.allow(shell.id, [site])
        except Unavailable:
            return True

    with Shell(daemon, "alice", project) as shell, Shell(daemon, "bob", project) as editor:
        network.allow(shell.id, [site])
        grants.add(shell.id, AddGrant(str(daemon.folder()), name="notes"))
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True)
        eventually(is_full)
        with pytest.raises(Unavailable, match="disk is full"):
            sh(daemon, "alice", project, "touch ran")
        assert not (project.path / "ran").exists()
        for change in ({"apply": {".git/config": "0"}}, {"discard": [".git/config"]}):
            with pytest.raises(Unavailable, match="disk is full"):
                root.folder.trust(ReviewTrust(project.name, **change))
        assert shell.run(f"{CURL} http://{site}/") == "hello"

        network.revoke(shell.id, [site])
        grants.revoke(shell.id, "notes")
        assert "allowlist" in shell.run(f"{CURL} http://{site}/; ls /agent/grants/notes")
        root.projects.share(project.name, "bob", Role.READER)
        assert root.sessions.get(editor.id).ended_by == "access_revoked"
        assert daemon.client("alice").sessions.stop(shell.id, grace=0).ended_by == "stop"
    subprocess.run(["rm", filler], check=True)
    assert sh(daemon, "alice", project, "echo ran").stdout == "ran\n"
    assert AuditCalls(root.connection).verify().intact


def test_nobody_can_blot_out_or_swell_the_records(team, project):
    SecretCalls(team.client("bob").connection).set(Scope.PERSON, "bob", "BLOT", "echo plainly")
    audit = AuditCalls(team.client().connection)
    session = sh(team, "alice", project, "echo plainly").session.id
    assert audit.records(session=session)[0].details["argv"][-1] == "echo plainly"
    with pytest.raises(AgentdError):
        NetworkCalls(team.client("bob").connection).allow_in_project(
            project.name, ["x" * 99] * 9000
        )
    [record] = audit.records(action="allow_project_hosts", limit=1)
    assert record.details["name"] == project.name and len(str(record)) < 20_000


def test_a_query_cannot_stand_in_for_what_a_request_did(team, project):
    connection = team.client("alice").connection
    body, path = Hosts(("example.org",)), f"/projects/{project.name}/hosts"
    connection.call(list[AllowedHost], "POST", path, body, hosts="harmless")
    [record] = AuditCalls(team.client().connection).records(limit=1)
    assert record.details["hosts"] == ["example.org"]
