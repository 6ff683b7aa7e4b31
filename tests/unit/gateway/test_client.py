"""Either process may die, and the other carries on."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agentd.gateway import client, messages
from agentd.gateway.ipc import SOCKET_NAME
from agentd.gateway.messages import Endpoint, ListenerKind, Tried
from tests.rig import web


def echoes(connection):
    connection.sendall(b"x")
    return connection.recv(1) == b"x"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has privileges to drop")
def test_the_gateway_has_no_privileges(gateway):
    assert " 403 " in gateway.session().get("http://example.org/")
    lines = Path(f"/proc/{gateway.processes[-1].pid}/status").read_text().splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
    assert int(status["CapPrm"][0], 16) == 0 and status["NoNewPrivs"] == ["1"]
    for thread in Path(f"/proc/{gateway.processes[-1].pid}/task").iterdir():
        assert "Seccomp:\t2" in (thread / "status").read_text()


def test_a_killed_gateway_is_replaced_and_no_connection_is_refused_meanwhile(supervisor, serve):
    target = f"127.0.0.1:{serve(web.echo).port}"
    with supervisor().running() as gateway:
        session = gateway.session(target)
        session.tunnel(target).close()
        gateway.processes[0].kill()
        gateway.processes[0].wait()
        with session.tunnel(target) as connection:
            assert echoes(connection)
        assert len(gateway.processes) == 2


def test_a_gateway_that_hangs_is_killed_so_that_revoking_works(supervisor, serve, monkeypatch):
    target = f"127.0.0.1:{serve(web.echo).port}"
    with supervisor().running() as gateway:
        session = gateway.session(target)
        with session.tunnel(target) as connection, monkeypatch.context() as patch:
            gateway.processes[0].send_signal(signal.SIGSTOP)
            patch.setattr(client, "TIMEOUT", 0.01)
            session.change(allowed=())
            assert connection.recv(1) == b""
        assert " 403 " in session.get(f"http://{target}/")


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_the_gateway_outlives_the_supervisor_and_hands_over_to_the_next(
    supervisor, serve, monkeypatch, is_upgraded
):
    target = f"127.0.0.1:{serve(web.echo).port}"
    gateway = supervisor()
    with gateway.running():
        session, ended = gateway.session(target), gateway.session()
        tunnel = session.tunnel(target)
        assert " 403 " in ended.get("http://example.org/")
    assert echoes(tunnel)
    assert " 403 " in session.get("http://example.org/")

    if is_upgraded:
        monkeypatch.setattr(messages, "VERSION", "next")
    with tunnel, gateway.running():
        gateway.admit(session.policy)
        gateway.add_listener(session.id, session.PROXY, gateway.inherit(session.id, session.PROXY))
        gateway.recovered()
        assert [tried.destination for tried in session.totals(Tried)] == ["example.org:80"]
        assert tunnel.recv(1) == b"" if is_upgraded else echoes(tunnel)
        session.tunnel(target).close()
        assert len(gateway.processes) == 1 + is_upgraded
        with pytest.raises(ConnectionRefusedError):
            ended.connect()


def test_a_gateway_with_no_supervisor_leaves_with_its_last_session(supervisor, serve):
    target = f"127.0.0.1:{serve(web.echo).port}"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as program:
        with supervisor().running() as gateway:
            session = gateway.session(target)
            gateway.watch(session.id, os.pidfd_open(program.pid))
            session.tunnel(target).close()
            gateway.settle()
        session.tunnel(target).close()
    assert gateway.processes[0].wait(60) == 0


def test_a_gateway_whose_supervisor_died_as_it_started_leaves_the_next_ones_socket(tmp_path):
    (tmp_path / SOCKET_NAME).write_text("the next one's")
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.close()
    with theirs:
        argv = [sys.executable, "-m", "agentd.gateway"]
        subprocess.run(argv, stdin=theirs, cwd=tmp_path, check=True)
    assert (tmp_path / SOCKET_NAME).read_text() == "the next one's"


def test_the_gateway_hears_of_a_held_session_at_its_first_connection_or_never(gateway, monkeypatch):
    monkeypatch.setattr(client, "SHORT_LIFE", 3600)
    silent, talking = (gateway.session(hold=True) for _ in range(2))
    gateway.portal.start_task_soon(gateway.client.release_when_needed, talking.id)
    assert " 403 " in talking.get("http://example.org/")
    assert gateway.settle(silent.id) is None and gateway.settle(talking.id) is not None
    assert not gateway.dismiss(silent.id) and gateway.dismiss(talking.id)


def test_a_session_that_has_not_connected_yet_keeps_its_way_out_without_a_supervisor(supervisor):
    with supervisor().running() as gateway:
        gateway.session().get("http://example.org/")  # so that there is a gateway
        session = gateway.session(hold=True)
        gateway.release_when_needed(session.id)
        gateway.settle()
    assert " 403 " in session.get("http://example.org/")


@pytest.mark.parametrize("purpose", [ListenerKind.HOST_PORT, ListenerKind.PUBLISHED])
def test_a_forward_carries_connections_until_it_is_closed(gateway, serve, purpose):
    session, endpoint = gateway.session(), Endpoint(purpose=purpose, leads_to=serve(web.echo).port)
    port = session.open(endpoint)
    with session.connect(port) as connection:
        assert echoes(connection)
        gateway.remove_listener(session.id, endpoint)
        gateway.settle()
        assert connection.recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_released_gateway_is_understood_and_understands_the_one_question():
    door = {"purpose": "proxy", "port": 31280, "leads_to": 0}
    held = {"kind": "held", "session": "s", "door": door}
    dial = {"kind": "dial", "number": 1, "session": "s", "door": door, "ipv6": False}
    hello = {"kind": "hello", "version": "0.1.0", "run": "r"}
    for report in (hello, held, dial, {"kind": "answer", "number": 0, "quiet": None}):
        assert messages.REPORTS.validate_python(report).model_dump(mode="json") == report
    question = messages.UsageQuery(number=0).model_dump(mode="json")
    assert question == {"kind": "ask", "number": 0, "session": None}


@pytest.mark.parametrize(
    "report",
    [
        {"kind": "admit", "session": "s"},
        {"kind": "over_budget", "session": "../s"},
        {"kind": "over_budget", "session": "s", "more": 1},
        {"kind": "spent", "session": "s", "provider": "p", "day": "2030-01-01", "input": -1},
        {"kind": "tried", "session": "s", "destination": "\x1b[2J", "wanted": "a:1"}
        | {"verdict": "unlisted", "count": 1, "last": 0},
        [],
    ],
)
def test_the_supervisor_takes_only_well_formed_reports(report):
    with pytest.raises(ValueError, match="validation error"):
        messages.REPORTS.validate_python(report)
