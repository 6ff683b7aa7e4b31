"""No session reaches a console or takes its port, whether the console is running or not."""

import socket
from urllib.parse import urlsplit

import pytest

from agentd.errors import AgentdError
from agentd.protocol.network import AddForward, Direction
from agentd.protocol.sessions import StartSession
from tests.rig import web
from tests.rig.console import Console
from tests.rig.daemon import eventually
from tests.rig.gated import Shell, reloaded

SETTINGS = """
console_url = "https://agents.example.org:{port}"
[network]
allow = ["127.0.0.1:*", "*.example.org:*"]
hosts = {{ "agents.example.org" = "127.0.0.1", "www.example.org" = "127.0.0.1" }}
"""
TEAMS_PORT = 7380


def code_of(call, *arguments):
    with pytest.raises(AgentdError) as refusal:
        call(*arguments)
    return refusal.value.code


def hello(connection):
    web.read_request(connection)
    connection.sendall(web.reply(b"hello", headers="Connection: close\r\n"))


def test_not_even_an_administrator_forwards_a_consoles_port(console, daemon, project):
    root, port = daemon.client(), urlsplit(console.url).port
    session = daemon.run("alice", project, "sleep", "600")
    forward = root.network.add_forward
    start = StartSession(project.name, argv=("true",), host_ports=(port,))

    assert code_of(forward, session, AddForward(port, Direction.TO_HOST)) == "console_port"
    assert code_of(daemon.client("alice").sessions.run, start) == "console_port"
    with reloaded(daemon, 'console_url = "https://agents.example.org"'):
        assert code_of(forward, session, AddForward(3000, listen=TEAMS_PORT)) == "port_taken"
        assert forward(session, AddForward(TEAMS_PORT)).listen != TEAMS_PORT
    socket.create_server(("127.0.0.1", TEAMS_PORT)).close()


def test_a_port_is_free_until_a_console_has_used_it_and_then_never_again(make_daemon):
    daemon = make_daemon().start()
    daemon.add_people()
    root, project = daemon.client(), daemon.add_project("alice")
    session = daemon.run("alice", project, "sleep", "600")
    port = root.daemon.console().ports[4]

    assert root.network.add_forward(session, AddForward(port)).listen == port
    assert root.daemon.console().ports[-1] == port
    with Console(daemon) as console:
        used = urlsplit(console.url).port
    daemon.restart()
    wanted = AddForward(3000, listen=used)
    assert code_of(root.network.add_forward, session, wanted) == "port_taken"


def test_no_allowlist_opens_the_way_to_a_console(console, daemon, project):
    port = urlsplit(console.url).port
    with (
        web.Server(hello) as site,
        reloaded(daemon, SETTINGS.format(port=site.port)),
        Shell(daemon, "alice", project) as shell,
    ):

        def fetch(target):
            return shell.run(f"curl -s --noproxy '' http://{target}/; echo")

        assert fetch(f"www.example.org:{site.port}") == "hello"
        for target in (
            f"127.0.0.1:{port}",
            f"www.example.org:{port}",
            f"agents.example.org:{site.port}",
        ):
            assert "web console" in fetch(target)


def test_a_forward_ends_when_its_port_becomes_a_consoles(daemon, project):
    with web.Server(hello) as site, Shell(daemon, "alice", project) as shell:
        daemon.client().network.add_forward(shell.id, AddForward(site.port, Direction.TO_HOST))
        fetch = f"curl -s --noproxy '*' http://127.0.0.1:{site.port}/; echo"
        assert shell.run(fetch) == "hello"
        with reloaded(daemon, f"[console]\nports = [{site.port}]"):
            eventually(lambda: shell.run(fetch) == "")
