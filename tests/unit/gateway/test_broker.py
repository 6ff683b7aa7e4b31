import json
import queue
import socket
import ssl
import threading
import time
from contextlib import suppress
from functools import partial

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.gateway.messages import Key, OverBudget, Spent
from agentd.gateway.metering import MAX_OUTPUT_TOKENS
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.model_call import MAX_REPLY
from tests.rig import web
from tests.rig.provider import INPUT_TOKENS, OUTPUT_TOKENS, Provider

SECRET, TOKEN = "dummy-real-key", "dummy-session-token"
BEARER = {"authorization": f"Bearer {TOKEN}"}
BODY = {"messages": [], "input": [], "contents": [], "stream": True}
BODY |= {"stream_options": {"include_usage": True}}


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


def brokered(gateway, url, api="anthropic"):
    return gateway.session(token=TOKEN, keys=[Key(provider="p", api=api, url=url, secret=SECRET)])


def call(session, path="/v1/messages", method="POST", headers=BEARER):
    with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
        url = f"http://127.0.0.1:{session.port}/p{path}"
        return client.request(method, url, headers=headers, json=BODY)


def raw_call(body="{}", path="/v1/messages", length=None):
    head = f"POST /p{path} HTTP/1.1\r\nHost: x\r\nx-api-key: {TOKEN}\r\nConnection: close\r\n"
    return f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}".encode()


def test_a_providers_own_header_query_and_version_replace_the_sessions(gateway, provider):
    own = {"header": "X-Own-Key", "query": {"beta": "a&b"}, "add_version": False}
    key = Key(provider="p", api="openai", url=f"{provider.url}/paas/v4", secret=SECRET, **own)
    session = gateway.session(token=TOKEN, keys=[key])
    headers = {"api-key": TOKEN, "x-own-key": "another"}
    assert call(session, "/v1/chat/completions?beta=true", headers=headers).status_code == 200
    [request] = provider.requests
    assert request.path == "/paas/v4/chat/completions?beta=a%26b"
    assert request.headers["x-own-key"] == SECRET and TOKEN not in str(request)


@pytest.mark.parametrize(
    ("api", "path", "header"),
    [
        ("anthropic", "/v1/messages?beta=true", "x-api-key"),
        ("openai", "/v1/chat/completions", "authorization"),
        ("openai", "/v1/responses", "authorization"),
        ("gemini", "/v1beta/models/m-2.5:streamGenerateContent?alt=sse", "x-goog-api-key"),
    ],
)
def test_the_provider_gets_the_real_key_and_the_call_is_counted(
    gateway, provider, api, path, header
):
    session = brokered(gateway, provider.url, api)
    reply = call(session, path)
    assert reply.status_code == 200 and "data:" in reply.text
    [request] = provider.requests
    assert request.path == path and request.headers[header].endswith(SECRET)
    assert TOKEN not in str(request) and json.loads(request.body) == BODY
    spent = session.await_total(Spent)
    assert (spent.input, spent.output, spent.estimated) == (INPUT_TOKENS, OUTPUT_TOKENS, 0)


def test_a_token_is_worthless_in_another_session(gateway, provider):
    other = brokered(gateway, provider.url)
    other.change(token="its-own-token")
    assert call(other).status_code == 401
    assert call(other, headers={}).status_code == 401
    assert call(gateway.session(token=TOKEN)).status_code == 404
    assert provider.requests == []
    assert call(other, headers={"x-api-key": "its-own-token"}).status_code == 200


@pytest.mark.parametrize(
    "path",
    [
        "/v1/files",
        "/v1/messages/batches",
        "/v1/messages/../files",
        "/v1/messages%2f..%2ffiles",
        "/v1/messages;x",
        "//example.org/v1/messages",
        "/v1/chat/completions",
    ],
)
def test_the_key_opens_only_the_model_calls(gateway, provider, path):
    answer = brokered(gateway, provider.url).send(raw_call(path=path))
    assert answer.startswith("HTTP/1.1 403") and "is not a model call" in answer
    assert provider.requests == []


def test_a_call_cannot_choose_another_site_method_or_encoding(gateway, provider):
    extra = {"host": "example.org", "x-http-method-override": "DELETE", "accept-encoding": "br"}
    session = brokered(gateway, provider.url + "/base/")
    call(session, f"/v1/messages?key={TOKEN}&fields=content", headers=extra)
    [request] = provider.requests
    assert request.path == "/base/v1/messages"
    assert request.headers["host"] == f"127.0.0.1:{provider.port}"
    assert request.headers["accept-encoding"] == "identity"
    assert "x-http-method-override" not in request.headers


def test_an_error_that_quotes_the_key_is_masked_and_costs_nothing(gateway, serve):
    def quote(connection):
        head, _ = web.read_request(connection)
        for byte in web.reply(head, f"401 {SECRET}", f"X-Key: {SECRET}\r\n"):
            connection.send(bytes([byte]))

    session = brokered(gateway, f"http://127.0.0.1:{serve(quote).port}")
    answer = session.send(raw_call())
    assert "x-api-key: ****" in answer and SECRET not in answer
    assert session.totals(Spent) == []


def test_the_key_is_sent_only_to_a_server_with_the_right_certificate(gateway, serve, certificate):
    heads = []

    def record(connection):
        heads.append(web.read_request(connection)[0])
        connection.sendall(web.reply(b"{}"))

    port = serve(record, tls=certificate[1]).port
    assert "is not trusted" in call(brokered(gateway, f"https://www.example.org:{port}")).text
    assert heads == []
    session = brokered(gateway, f"https://example.org:{port}")
    assert session.send(raw_call("x" * 3_000_000)).startswith("HTTP/1.1 200")
    assert SECRET.encode() in heads[0]


def test_a_reply_is_not_buffered_and_hanging_up_stops_the_model_but_is_charged(gateway, serve):
    stopped = threading.Event()

    def think(connection):
        web.read_request(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
        web.read_all(connection)
        stopped.set()

    session = brokered(gateway, f"http://127.0.0.1:{serve(think).port}")
    with session.connect() as connection:
        connection.sendall(raw_call("x" * 400))
        assert web.read_until(connection, b"data: 1\n\n").endswith(b"data: 1\n\n")
    assert stopped.wait(60)
    spent = session.await_total(Spent)
    assert (spent.input, spent.estimated) == (100, 1)


def test_calls_are_refused_once_the_ceiling_is_reached(gateway, provider):
    session = brokered(gateway, provider.url)
    gateway.ceilings[session.id] = INPUT_TOKENS + OUTPUT_TOKENS + 1
    session.change()
    replies = [call(session) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 402]
    assert "the token budget is spent" in replies[-1].text
    assert len(provider.requests) == 2 and session.totals(OverBudget)


def endless(connection, event=b'data: {"delta": "%s"}\n\n' % (b"x" * 4000)):
    web.read_request(connection)
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
    while True:
        connection.sendall(event)


def test_a_reply_that_never_ends_is_cut_soon_after_the_budget(gateway, serve):
    session = brokered(gateway, f"http://127.0.0.1:{serve(endless).port}")
    gateway.ceilings[session.id] = 1000
    session.change()
    answer = session.send(raw_call())
    assert answer.startswith("HTTP/1.1 200") and not answer.endswith("\r\n0\r\n\r\n")
    assert MAX_OUTPUT_TOKENS < session.await_total(Spent).output < 1.2 * MAX_OUTPUT_TOKENS
    assert session.await_total(OverBudget)


def test_a_reply_that_never_ends_is_cut_without_a_budget_too(gateway, serve):
    comments = partial(endless, event=b":" * 2**20 + b"\n")
    with brokered(gateway, f"http://127.0.0.1:{serve(comments).port}").connect() as connection:
        connection.sendall(raw_call())
        received = sum(map(len, iter(lambda: connection.recv(2**20), b"")))
    assert 0.99 * MAX_REPLY < received < 1.01 * MAX_REPLY


def test_a_model_keeps_a_session_busy_by_writing_and_not_by_pings(gateway, serve):
    events = queue.Queue()

    def stream(connection):
        web.read_request(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        while event := events.get():
            connection.sendall(event)

    session = brokered(gateway, f"http://127.0.0.1:{serve(stream).port}")
    with session.connect() as connection:
        connection.sendall(raw_call())
        web.read_until(connection)
        for event, is_activity in ((b'{"type": "ping"}', False), (b'{"delta": "word"}', True)):
            time.sleep(0.3)
            sent_at = time.monotonic()
            events.put(b"data: %s\n\n" % event)
            web.read_until(connection, event)
            quiet = gateway.settle(session.id)
            assert quiet <= time.monotonic() - sent_at if is_activity else quiet >= 0.3
    events.put(None)


def test_a_call_cannot_choose_who_pays(gateway, provider):
    payers = ["anthropic-workspace-id", "anthropic-organization-id", "OpenAI-Project", "x-org-id"]
    payers += ["OpenAI-Organization", "chatgpt-account-id", "x-goog-user-project", "x_tenant"]
    kept = {"anthropic-beta": "b", "x-stainless-arch": "x64", "originator": "codex"}
    call(brokered(gateway, provider.url), headers=BEARER | kept | dict.fromkeys(payers, "theirs"))
    [request] = provider.requests
    assert "theirs" not in request.headers.values()
    assert {name: request.headers[name] for name in kept} == kept


def test_an_authority_without_key_usage_is_trusted_as_curl_trusts_it(monkeypatch, serve, tmp_path):
    authority, tls = web.certify_as_a_company(tmp_path)
    server = ("127.0.0.1", serve(web.echo, tls=tls).port)
    as_in_3_13 = ssl.create_default_context(cafile=authority)
    as_in_3_13.verify_flags |= ssl.VERIFY_X509_STRICT

    def shake_hands(context):
        context.wrap_socket(socket.create_connection(server), server_hostname="example.org").close()

    with pytest.raises(ssl.SSLCertVerificationError, match="key usage"):
        shake_hands(as_in_3_13)
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: as_in_3_13)
    shake_hands(Dialer()._tls)


def test_an_oversized_call_is_refused_before_it_is_read(gateway, provider):
    answer = brokered(gateway, provider.url).send(raw_call(length=2**30))
    assert answer.startswith("HTTP/1.1 413") and provider.requests == []


def test_a_mangled_request_ends_cleanly_and_never_shows_the_key(gateway, serve):
    def answer(connection):
        web.read_until(connection)
        connection.sendall(web.reply(b"{}"))

    session = brokered(gateway, f"http://127.0.0.1:{serve(answer).port}")
    chunked = raw_call("2\r\n{}\r\n0\r\n\r\n", length=1)
    samples = [
        raw_call(path="/v1/messages?beta=true"),
        chunked.replace(b"Content-Length: 1", b"Transfer-Encoding: chunked"),
        b"CONNECT example.org:443 HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n\r\n",
        b"GET http://example.org/a HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\n\r\n",
    ]

    # The session's allowlist is empty, so whatever host a mutation spells is refused unresolved.
    @settings(derandomize=True, max_examples=300, deadline=None, database=None)
    @given(st.sampled_from(samples), st.integers(0, 130), st.integers(0, 8), st.binary(max_size=4))
    def mangle(sample, start, removed, inserted):
        with session.connect() as connection:
            connection.sendall(sample[:start] + inserted + sample[start + removed :])
            connection.shutdown(socket.SHUT_WR)
            with suppress(ConnectionResetError):
                assert SECRET.encode() not in web.read_all(connection)

    mangle()
    assert (gateway.folder / "log").read_text() == ""
    assert session.send(raw_call()).startswith("HTTP/1.1 200")
