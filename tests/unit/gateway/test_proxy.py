import os
import re
import socket
import threading
from contextlib import ExitStack
from ipaddress import ip_address

import pytest
from anyio import CapacityLimiter

from agentd.gateway import upstream
from agentd.gateway.interfaces import own_addresses
from agentd.gateway.messages import Configure, Decision, Tried
from agentd.gateway.process import dialer
from agentd.gateway.process.session import MAX_REFUSED
from agentd.protocol.hosts import Destination
from agentd.settings.schema import NetworkSettings
from tests.rig import web


def test_nothing_is_reachable_until_it_is_allowed(gateway, serve):
    server = serve(web.mirror)
    session, target = gateway.session(), f"127.0.0.1:{server.port}"
    for answer in (
        session.get(f"http://{target}/"),
        session.send(f"CONNECT {target} HTTP/1.0\r\n\r\n"),
    ):
        status = answer.splitlines()[0]
        assert (
            status.startswith("HTTP/1.1 403") and f"agentctl allow {session.id} {target}" in status
        )
    assert server.connections == 0
    [tried] = session.totals(Tried)
    assert (tried.destination, tried.verdict, tried.count) == (target, Decision.UNLISTED, 2)

    session.change(allowed=(target,))
    assert session.get(f"http://{target}/").startswith("HTTP/1.1 200")
    assert gateway.session().get(f"http://{target}/").startswith("HTTP/1.1 403")


@pytest.mark.parametrize("name", ["example.org", "localhost"])
def test_an_allowed_name_does_not_open_the_loopback_address_behind_it(gateway, serve, name):
    server = serve(web.mirror)
    session = gateway.session(f"{name}:*", public=True)
    url, address = f"http://{name}:{server.port}/", f"127.0.0.1:{server.port}"
    assert "(loopback address)" in session.get(url)
    assert server.connections == 0
    assert [tried.wanted for tried in session.totals(Tried)] == [address]

    session.change(allowed=(address,))
    assert session.get(url).startswith("HTTP/1.1 200")
    verdicts = {tried.destination: tried.verdict for tried in session.totals(Tried)}
    assert verdicts == {name: Decision.LOOKED_UP, f"{name}:{server.port}": Decision.REACHED}


def test_a_mirror_that_the_host_is_configured_with_may_be_on_the_host(gateway, serve):
    target = f"example.org:{serve(web.mirror).port}"
    assert gateway.session(mirrors=(target,)).get(f"http://{target}").startswith("HTTP/1.1 200")


def test_the_gateway_knows_the_servers_own_addresses():
    assert ip_address("127.0.0.1") in own_addresses()


def test_a_request_goes_to_the_site_that_was_judged_and_loses_its_proxy_headers(gateway, serve):
    port = serve(web.mirror).port
    session = gateway.session("*.example.org:*", f"127.0.0.1:{port}")
    headers = "Host: other.example.org\r\nProxy-Authorization: x\r\nX-Kept: 1\r\n"
    seen = session.get(f"http://www.example.org:{port}/a?b=c", headers).partition("\r\n\r\n")[2]
    assert seen.splitlines() == [
        "GET /a?b=c HTTP/1.1",
        f"Host: www.example.org:{port}",
        "Connection: close",
        "X-Kept: 1",
        "",
    ]


def test_headers_that_connection_names_go_no_further_in_either_direction(gateway, serve):
    def answer(connection):
        seen = b"".join(web.read_request(connection))
        connection.sendall(web.reply(seen, headers="Connection: x-far\r\nX-Far: 1\r\nX-Up: 1\r\n"))

    target = f"127.0.0.1:{serve(answer).port}"
    head, seen, body = (
        gateway.session(target)
        .send(
            f"PUT http://{target}/ HTTP/1.1\r\nHost: x\r\nConnection: X-Near ,content-length\r\n"
            "Connection: close\r\nX-Near: 1\r\nX-Down: 1\r\nUpgrade: x\r\n"
            "Content-Length: 2\r\n\r\nhi"
        )
        .lower()
        .split("\r\n\r\n")
    )
    assert "x-up" in head and "x-far" not in head
    assert "x-down" in seen and "x-near" not in seen and "upgrade" not in seen and body == "hi"


@pytest.mark.parametrize(
    ("version", "statuses"), [("1.1", ["103", "102", "200"]), ("1.0", ["200"])]
)
def test_interim_replies_reach_a_client_that_knows_them(gateway, serve, version, statuses):
    def hint(connection):
        web.read_request(connection)
        interim = b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 102 Wait\r\n\r\n"
        connection.sendall(interim + web.reply(b""))

    target = f"127.0.0.1:{serve(hint).port}"
    request = f"GET http://{target}/ HTTP/{version}\r\nHost: x\r\nConnection: close\r\n\r\n"
    answer = gateway.session(target).send(request)
    assert re.findall(r"HTTP/1.1 (\d+)", answer) == statuses
    assert ("Link: </a>" in answer) == ("103" in statuses)


@pytest.mark.parametrize("status", [b"100", b"401"])
def test_the_server_decides_whether_a_body_that_waits_is_sent(gateway, serve, status):
    def decide(connection):
        assert b"Expect: 100-continue" in web.read_until(connection)
        connection.sendall(b"HTTP/1.1 %s X\r\n\r\n" % status)
        connection.sendall(web.reply(web.read_until(connection, b"hi")))

    target = f"127.0.0.1:{serve(decide).port}"
    with gateway.session(target).connect() as connection:
        head = f"PUT http://{target}/ HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n"
        connection.sendall(f"{head}Content-Length: 2\r\n\r\n".encode())
        assert web.read_until(connection).split()[1] == status
        if status == b"100":
            connection.sendall(b"hi")
            assert web.read_until(connection, b"\r\n\r\nhi").startswith(b"HTTP/1.1 200")


UPGRADE = "Host: x\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n"


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_an_upgraded_connection_carries_every_byte_until_it_is_revoked(gateway, serve, scheme):
    def switch(connection):
        upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
        assert upgrade in web.read_until(connection)
        connection.sendall(b"HTTP/1.1 101 Yes\r\n%sSec-WebSocket-Accept: k\r\n\r\nfirst " % upgrade)
        web.echo(connection)

    target = f"127.0.0.1:{serve(switch).port}"
    session = gateway.session(target)
    with session.connect() as connection:
        connection.sendall(f"GET {scheme}://{target}/ HTTP/1.1\r\n{UPGRADE}early ".encode())
        assert set(web.read_until(connection).decode().splitlines()) == {
            *("HTTP/1.1 101 Yes", "Connection: Upgrade", "Upgrade: websocket"),
            *("Sec-WebSocket-Accept: k", ""),
        }
        connection.sendall(b"late")
        assert web.read_until(connection, b"late") == b"first early late"
        session.change(allowed=())
        assert connection.recv(1) == b""


def test_a_declined_upgrade_leaves_the_next_request_to_be_judged(gateway, serve):
    target = f"127.0.0.1:{serve(web.mirror).port}"
    requests = (f"GET http://{host}/ HTTP/1.1\r\n{UPGRADE}" for host in (target, "example.org"))
    answers = gateway.session(target).send("".join(requests))
    assert re.findall(r"HTTP/1.1 (\d+) ", answers) == ["200", "403"]


@pytest.mark.parametrize(
    ("settings", "environment", "chosen"),
    [
        ({}, {"no_proxy": "example.org"}, (None, ())),
        ({}, {"https_proxy": "socks5://proxy:1080"}, (None, ())),
        ({}, {"HTTPS_PROXY": "proxy:3128", "NO_PROXY": "*"}, ("http://proxy:3128", ("*:*",))),
        ({"upstream": ""}, {"https_proxy": "http://proxy:2"}, (None, ())),
        ({"upstream": "http://set:1"}, {"https_proxy": "http://proxy:2"}, ("http://set:1", ())),
        (
            {},
            {"https_proxy": "http://a:b@proxy:2/", "no_proxy": ".corp, git:22,,::1,10.1.0.0/8,<x>"},
            (
                "http://a:b@proxy:2/",
                ("corp:*", "*.corp:*", "git:22", "*.git:22", "[::1]:*", "10.0.0.0/8:*"),
            ),
        ),
    ],
)
def test_the_daemons_own_proxy_serves_where_the_settings_name_none(settings, environment, chosen):
    assert upstream.choose(NetworkSettings(**settings), environment) == chosen


@pytest.mark.parametrize(
    ("target", "is_proxied"),
    [
        ("public.example.org:443", True),
        ("unknown.example.org:443", True),
        ("public.example.org:80", False),
        ("public.example.org:22", False),
        ("pinned.example.org:443", False),
        ("private.example.org:443", False),
        ("10.1.2.3:443", False),
    ],
)
async def test_the_daemons_own_proxy_is_only_for_https_to_the_outside(
    target, is_proxied, monkeypatch
):
    names = {"public": (ip_address("1.2.3.4"),), "private": (ip_address("10.1.2.3"),)}
    monkeypatch.setattr(dialer, "look_up", lambda name: names.get(name.partition(".")[0], ()))
    finder, hosts = dialer.Dialer(), {"pinned.example.org": "1.2.3.4"}
    finder.configure(Configure(hosts=hosts, upstream="http://proxy:1", upstream_is_inherited=True))
    route = await finder.find(Destination.parse(target, 80), CapacityLimiter(1))
    assert route.is_proxied is is_proxied


def test_each_request_on_a_kept_connection_is_judged(gateway, serve):
    allowed, other = serve(web.mirror), serve(web.mirror)
    requests = [
        f"GET http://127.0.0.1:{server.port}/ HTTP/1.1\r\nHost: x\r\n\r\n"
        for server in (allowed, allowed, other)
    ]
    answers = gateway.session(f"127.0.0.1:{allowed.port}").send("".join(requests))
    assert (answers.count("HTTP/1.1 200"), answers.count("HTTP/1.1 403")) == (2, 1)
    assert other.connections == 0


def test_a_tunnel_carries_every_byte_and_a_half_close(gateway, serve):
    target = f"127.0.0.1:{serve(web.echo).port}"
    data = os.urandom(8 * 2**20)
    with gateway.session(target).connect() as connection:

        def send():
            connection.sendall(f"CONNECT {target} HTTP/1.0\r\n\r\n".encode() + data)
            connection.shutdown(socket.SHUT_WR)

        threading.Thread(target=send).start()
        assert web.read_until(connection).startswith(b"HTTP/1.1 200")
        assert web.read_all(connection) == data


def test_revoking_a_host_cuts_its_connections_and_no_others(gateway, serve):
    revoked, kept = (f"127.0.0.1:{serve(web.echo).port}" for _ in range(2))
    session = gateway.session(revoked, kept)
    with session.tunnel(revoked) as first, session.tunnel(kept) as second:
        session.change(allowed=(kept,))
        assert first.recv(1) == b""
        second.sendall(b"x")
        assert second.recv(1) == b"x"


def test_a_server_that_is_down_or_not_http_is_named_as_the_cause(gateway, serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "Connection refused" in gateway.session(target).get(f"http://{target}/")
    target = f"127.0.0.1:{serve(web.echo).port}"
    assert "is not HTTP" in gateway.session(target).get(f"http://{target}/")


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (b"\x05\x01\x00", 400),
        (b"nonsense\r\n\r\n", 400),
        (b"CONNECT example.org HTTP/1.0\r\n\r\n", 400),
        (b"CONNECT example.org:99999 HTTP/1.0\r\n\r\n", 400),
        (b"CONNECT example.org:443 HTTP/1.0\r\nContent-Length: 5\r\n\r\nhello", 400),
        (b"GET ftp://example.org/ HTTP/1.0\r\n\r\n", 400),
        (b"GET http://a@example.org/ HTTP/1.0\r\n\r\n", 400),
        (b"GET http://example.org/\xff HTTP/1.0\r\n\r\n", 400),
        (b"OPTIONS * HTTP/1.0\r\n\r\n", 400),
        (b"HEAD http://example.org/ HTTP/1.0\r\n\r\n", 403),
        (b"GET /nothing HTTP/1.0\r\n\r\n", 404),
        pytest.param(b"GET / HTTP/1.0\r\nX: " + b"x" * 2**20 + b"\r\n\r\n", 431, id="oversized"),
    ],
)
def test_a_malformed_request_gets_a_short_refusal(gateway, request_, status):
    answer = gateway.session().send(request_)
    assert answer.startswith(f"HTTP/1.1 {status} ") and len(answer) < 1000


def test_a_session_cannot_fill_the_supervisor_with_refusals(gateway):
    session = gateway.session()
    for number in range(MAX_REFUSED + 5):
        assert " 403 " in session.get(f"http://n{number}.example.org/")
    assert len(session.totals(Tried)) == MAX_REFUSED


def test_a_slow_request_is_refused_but_a_slow_reply_is_awaited(supervisor, serve):
    go_on, seen = threading.Event(), threading.Event()

    def trickle(connection):
        web.read_request(connection)
        go_on.wait(60)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n")
        for byte in b"abc":
            connection.sendall(bytes([byte]))
            seen.wait(60)
            seen.clear()

    target, silent = (f"127.0.0.1:{serve(how).port}" for how in (trickle, web.read_all))
    with supervisor(patience=3).running() as gateway:
        session = gateway.session(target, silent)
        with (
            session.tunnel(target) as tunnel,
            session.connect() as patient,
            session.connect() as slow,
        ):
            patient.sendall(f"GET http://{target}/ HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            slow.sendall(b"GET http://exam")
            assert " 408 " in session.send(
                f"PUT http://{silent}/ HTTP/1.0\r\nContent-Length: 9\r\n\r\nhalf"
            )
            assert b" 408 " in web.read_all(slow)
            go_on.set()
            web.read_until(patient)
            for byte in (b"a", b"b", b"c"):  # each is sent only once the last has come
                assert patient.recv(9) == byte
                seen.set()
            tunnel.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert web.read_until(tunnel).startswith(b"HTTP/1.1 200")


def test_one_session_cannot_use_up_the_connections(supervisor, serve):
    target = f"127.0.0.1:{serve(web.echo).port}"
    with supervisor(connections=8).running() as gateway, ExitStack() as held:
        greedy, neighbour = gateway.session(target), gateway.session(target)
        for _ in range(8):
            held.enter_context(greedy.tunnel(target))
        assert " 429 " in greedy.get(f"http://{target}/")
        for _ in range(100):
            held.enter_context(greedy.connect())
        with neighbour.tunnel(target) as connection:
            connection.sendall(b"x")
            assert connection.recv(1) == b"x"


def test_an_upstream_proxy_carries_what_is_allowed_and_not_bypassed(supervisor, serve):
    heads = []

    def company(connection):
        heads.append(web.read_until(connection).decode())
        if "www." in heads[-1]:
            return connection.sendall(web.reply(b"", "407 Who Are You"))
        if heads[-1].startswith("CONNECT"):
            return connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nbanner")
        return connection.sendall(web.reply(b"by proxy"))

    port = serve(web.mirror).port
    upstream = f"http://me:p%40ss@127.0.0.1:{serve(company).port}"
    with supervisor(upstream=upstream, upstream_bypass=["direct.example.org:*"]).running() as up:
        session = up.session("example.org:*", "*.example.org:*", f"127.0.0.1:{port}")
        with session.tunnel(f"example.org:{port}") as connection:
            assert web.read_all(connection) == b"banner"
        assert session.get(f"http://example.org:{port}/a").endswith("by proxy")
        assert "answered 407" in session.send(f"CONNECT www.example.org:{port} HTTP/1.0\r\n\r\n")
        assert "GET /b HTTP" in session.get(f"http://direct.example.org:{port}/b")
        assert " 403 " in up.session().get(f"http://example.org:{port}/")
    assert [head.split()[:2] for head in heads] == [
        ["CONNECT", f"example.org:{port}"],
        ["GET", f"http://example.org:{port}/a"],
        ["CONNECT", f"www.example.org:{port}"],
    ]
    assert all("Proxy-Authorization: Basic bWU6cEBzcw==" in head for head in heads)


def test_an_upgrade_goes_through_an_upstream_proxy_in_a_tunnel(supervisor, serve):
    def company(connection):
        assert web.read_until(connection).startswith(b"CONNECT example.org:80 ")
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        web.mirror(connection)

    upstream = f"http://me:password@127.0.0.1:{serve(company).port}"
    with supervisor(upstream=upstream).running() as up:
        session = up.session("example.org", "127.0.0.1")
        upgrade = "Host: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        inside = session.get("ws://example.org/chat", upgrade)
    assert "GET /chat " in inside and "Upgrade: websocket" in inside and "Proxy-" not in inside


def test_a_rule_that_cannot_be_read_costs_only_itself_and_trace_is_refused(gateway, serve):
    target = f"127.0.0.1:{serve(web.mirror).port}"
    session = gateway.session("not a rule", target)
    assert " 200 " in session.get(f"http://{target}/")
    assert " 405 " in session.send(f"TRACE http://{target}/ HTTP/1.0\r\n\r\n")
