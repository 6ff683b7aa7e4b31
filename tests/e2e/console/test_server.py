"""Starting the console, and what it refuses before any page is asked."""

import re
import signal
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from agentd.console import guard, listener, server
from tests.rig.console import Console
from tests.rig.daemon import LOGINS, TIMEOUT, eventually
from tests.rig.web import certify

PUBLIC = "https://agents.example.org"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def proxied(console):
    """A client that plays the reverse proxy of a second console."""
    port = console.daemon.client().daemon.console().ports[-1]
    options = "--behind-proxy", "--url", "https://Agents.example.org:443/"
    with (
        Console(console.daemon, *options, listen=f"127.0.0.1:{port}") as running,
        client_of(f"http://127.0.0.1:{port}", headers={"Host": "agents.example.org"}) as client,
    ):
        assert running.url == PUBLIC
        yield client


@pytest.fixture
def http(console):
    with client_of(console.url) as client:
        yield client


def client_of(url, **options):
    return httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT, **options)


def dial(console, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", urlsplit(console.url).port), TIMEOUT, (source, 0))


def sign_in(http, link, **headers):
    return http.post("/sign-in/link", headers={"Agentd-Key": link.partition("=")[2], **headers})


def test_the_printed_link_signs_in_once(console, http):
    assert [sign_in(http, console.printed).status_code for _ in range(2)] == [200, 401]


def test_started_by_root_it_has_a_uid_of_its_own_and_no_privileges(console):
    status = Path(f"/proc/{console.process.pid}/status").read_text()
    found = dict(re.findall(r"(?m)^(\w+):\s*(.*)$", status))
    root = console.daemon.client()
    uid = root.daemon.console().uid

    assert uid not in {0, *LOGINS.values(), *(person.uid for person in root.people.all())}
    assert set(found["Uid"].split()) == set(found["Gid"].split()) == {str(uid)}
    assert (int(found["CapPrm"], 16), found["NoNewPrivs"], found["Seccomp"]) == (0, "1", "2")


def test_it_serves_https_from_a_key_that_only_root_can_read(console, tmp_path):
    certificate, _ = certify(tmp_path, "localhost")
    port = console.daemon.client().daemon.console().ports[-2]
    options = "--tls-cert", certificate, "--tls-key", tmp_path / "key.pem"
    url, trust = f"https://localhost:{port}", ssl.create_default_context(cafile=certificate)

    with (
        Console(console.daemon, *options, "--url", url, listen=f"0.0.0.0:{port}") as secure,
        client_of(url, verify=trust) as http,
    ):
        answer = sign_in(http, secure.printed)

    assert answer.headers["Strict-Transport-Security"] == "max-age=31536000"
    assert re.fullmatch(r"__Host-.*HttpOnly.*SameSite=strict; Secure", answer.headers["Set-Cookie"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--listen", "0.0.0.0:0"), "needs TLS"),
        (("--listen", "127.0.0.1:8000"), "console.ports"),
        (("--tls-cert", "/dev/null"), "as PEM files"),
    ],
)
def test_it_does_not_start_unsafely(console, options, cause):
    assert cause in console.daemon.refused("web", *options, person="alice")


def test_without_the_extra_it_says_what_to_install(console, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['jinja2'] = None")
    assert "[console]" in console.daemon.refused("web", env={"PYTHONPATH": str(tmp_path)})


@pytest.mark.parametrize("path", ["/static/console.js", "/vendor/xterm.mjs", "/vendor/xterm.css"])
def test_a_browser_keeps_a_static_file_until_it_changes(http, path):
    first = http.get(path)
    again = http.get(path, headers={"If-None-Match": first.headers["ETag"]})
    plain = http.get(path, headers={"If-None-Match": '"old"', "Accept-Encoding": "identity"})

    assert (first.status_code, again.status_code, plain.content) == (200, 304, first.content)
    assert first.headers["Cache-Control"] == "no-cache"
    assert http.get("/").headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    ("headers", "body", "code"),
    [
        ({"Host": "rebound.example.org"}, b"", "wrong_host"),
        ({"Origin": "http://127.0.0.1:3000"}, b"", "wrong_origin"),
        ({"Origin": "null"}, b"", "wrong_origin"),
        ({"Content-Type": "text/plain"}, b"[]", "wrong_content_type"),
        ({}, b"[]", "wrong_content_type"),
        (JSON, [b"[]"], "length_required"),
        (JSON, guard.MAX_BODY + 1, "body_too_large"),
    ],
)
def test_a_bad_request_reaches_no_route(http, headers, body, code):
    content = bytes(body) if isinstance(body, int) else body
    assert http.post("/v1/sessions", headers=headers, content=content).json()["code"] == code


def test_headers_are_bounded(http):
    assert http.get("/", headers={"Cookie": "x" * (guard.MAX_HEAD // 2)}).status_code == 200
    # The server refuses it by itself if it arrives in parts.
    assert http.get("/", headers={"Cookie": "x" * guard.MAX_HEAD}).status_code in (400, 431)


def test_a_websocket_is_checked_for_origin_host_and_size(console):
    ours = console.url.replace("http", "ws") + "/live"
    for address, origin in ((ours, "http://127.0.0.1:3000"), ("ws://example.org/live", None)):
        with dial(console) as link, pytest.raises(InvalidStatus, match="403"):
            connect(address, sock=link, origin=origin)

    with dial(console) as link, connect(ours, sock=link, origin=console.url) as live:
        # Only the head of a frame, since a reset for unread data could overtake the answer.
        link.sendall(b"\x81\xff" + (server.MAX_FRAME + 1).to_bytes(8) + bytes(4))
        with pytest.raises(ConnectionClosedError, match="1009"):
            live.recv(TIMEOUT)


@pytest.mark.parametrize("path", ["/v1/sessions", "/chat", "/sign-in/finish"])
def test_a_stranger_is_refused_before_a_large_body_takes_any_room(console, path):
    origin = urlsplit(console.url)
    headers = JSON | {"Content-Length": guard.MAX_BODY, "Authorization": "Bearer wrong"}
    headers |= {"Cookie": f"agentd-{origin.port}=wrong", "Agentd-Key": "wrong"}
    with closing(HTTPConnection(origin.netloc, timeout=TIMEOUT)) as link:
        link.request("POST", path, headers=headers)
        assert link.getresponse().status == 401


def test_a_websocket_takes_little_from_a_stranger(console):
    def closed_after(first):
        with dial(console) as link, connect(address, sock=link, additional_headers=cookie) as live:
            with pytest.raises(ConnectionClosedError) as closed:
                live.send(first)
                live.recv(TIMEOUT)
            return closed.value.rcvd and closed.value.rcvd.code

    address = console.url.replace("http", "ws") + "/live"
    cookie = {"Cookie": f"agentd-{urlsplit(console.url).port}=wrong"}
    assert closed_after("wrong") == closed_after("é\r\n") == 4401
    assert closed_after("x" * server.MAX_BEFORE_TOKEN) is None


@pytest.mark.slow
def test_a_client_that_never_finishes_its_head_is_dropped(console):
    with dial(console) as silent, dial(console) as slow:
        slow.sendall(b"GET / HTTP/1.1\r\n")
        assert (silent.recv(1), slow.recv(1)) == (b"", b"")


def test_one_client_cannot_take_every_connection(console, http):
    def is_served():
        with dial(console, "127.0.0.2") as link, suppress(ConnectionError):
            link.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return link.recv(4) == b"HTTP"

    with ExitStack() as held:
        for _ in range(listener.MAX_CONNECTIONS_PER_CLIENT):
            held.enter_context(dial(console, "127.0.0.2"))
        assert not is_served()
        assert http.get("/").status_code == 200
    eventually(is_served)


def test_failed_sign_ins_are_limited_for_the_address_that_the_proxy_saw(console, proxied):
    def attempt(link, forwarded):
        return sign_in(proxied, link, **{"X-Forwarded-For": forwarded}).status_code

    most = guard.MAX_FAILED_SIGN_INS
    answers = [attempt("link=wrong", f"192.0.2.{n}, 198.51.100.1") for n in range(most + 1)]

    assert answers == [401] * most + [429]
    assert attempt(console.link("bob"), "198.51.100.2") == 200
    with socket.create_connection(("127.0.0.1", proxied.base_url.port)) as link:
        headers = {"X-Forwarded-For": "198.51.100.1"}
        with pytest.raises(InvalidStatus, match="403"):
            connect(
                "ws://agents.example.org/v1/sign-in/link", sock=link, additional_headers=headers
            )


def test_behind_a_proxy_the_origin_is_the_public_one(console, proxied):
    inner = str(proxied.base_url).rstrip("/")
    assert sign_in(proxied, console.link("bob"), Origin=inner).status_code == 403
    assert "Secure" in sign_in(proxied, console.link("bob"), Origin=PUBLIC).headers["Set-Cookie"]


def test_a_person_without_root_gets_a_confined_console_that_ends_with_its_terminal(make_daemon):
    daemon = make_daemon(uid=LOGINS["alice"]).start()
    with Console(daemon, person=None) as own, client_of(own.url) as http:
        key = sign_in(http, own.printed).json()["key"]
        assert 'id="main"' in http.get("/", headers={"Agentd-Key": key}).raise_for_status().text
        assert "Seccomp:\t2" in Path(f"/proc/{own.process.pid}/status").read_text()
        own.process.send_signal(signal.SIGHUP)
        assert own.process.wait(TIMEOUT) == -signal.SIGHUP
