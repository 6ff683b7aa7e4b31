"""Requests that the real git does not make, sent to a real gateway."""

import gzip
import json

import pytest

from agentd.errors import AgentdError
from agentd.features.network.egress import MAX_RULES
from agentd.gateway import git_scope, vault
from agentd.gateway.messages import MAX_COMMAND, Admit, GitToken, Key, Push
from agentd.gateway.process.receive_pack import MAX_COMMANDS
from agentd.gateway.process.session import MAX_PUSHES, GatewaySession
from agentd.gateway.vault import Holder, Vault
from agentd.protocol.secrets import GitScope, Scope
from agentd.settings.providers import MAX_PROVIDERS
from tests.rig import web
from tests.rig.code_host import TOKEN, basic, read_request

OLD, NEW = b"0" * 40, b"1" * 40
DISCOVERY = "/info/refs?service=git-upload-pack"
HOLDER = Holder(Scope.PERSON, 1)


def packet(line):
    return b"%04x%b" % (len(line) + 4, line)


def command(ref, capabilities=b"\0report-status"):
    return packet(b"%b %b %b%b" % (OLD, NEW, ref, capabilities))


ALLOWED, FORBIDDEN = command(b"refs/heads/agent/a"), command(b"refs/heads/main", b"")
# Git takes a capability with a value for the capability.
WITH_OPTIONS = command(b"refs/heads/agent/a", b"\0report-status push-options=x")


class Host:
    """Keeps the requests that reach it, and has a session that may push to agent/* in team/shop."""

    def __init__(self, gateway, serve, tls):
        self.requests = []
        self.reply = web.reply(
            b"fine", headers="Content-Type: application/x-git-receive-pack-result\r\n"
        )
        self.authority = f"example.org:{serve(self._answer, tls=tls).port}"
        self.session = gateway.session(
            self.authority,
            "127.0.0.1:*",
            git_hosts=(self.authority,),
            git_tokens=(self.token("/team/shop"), self.token("/all/*")),
            may_push=True,
        )

    def token(self, path, secret=TOKEN):
        scope = GitScope((f"https://{self.authority}{path}",), ("agent/*",))
        return GitToken(name="forge", scope=scope, secret=secret)

    def _answer(self, connection):
        if request := read_request(connection):
            self.requests.append(request)
            connection.sendall(self.reply)

    def get(self, path):
        return self.session.get(f"http://{self.authority}{path}")

    def push(self, body, headers="", kind="application/x-git-receive-pack-request"):
        head = f"POST http://{self.authority}/team/shop.git/git-receive-pack HTTP/1.1\r\n"
        head += f"Host: x\r\nConnection: close\r\nContent-Type: {kind}\r\n{headers}"
        return self.session.send(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


@pytest.fixture
def host(gateway, serve, certificate):
    return Host(gateway, serve, certificate[1])


def test_a_push_arrives_whole_with_only_gits_headers(host):
    body = ALLOWED + b"0000PACK"
    others = "Authorization: mine\r\nCookie: a\r\nX-HTTP-Method-Override: DELETE\r\nSudo: root\r\n"
    answer = host.push(body, others + "Expect: 100-continue\r\n")
    assert answer.startswith("HTTP/1.1 100") and answer.endswith("fine")
    [request] = host.requests
    assert request.body == body and request.headers == {
        "host": host.authority,
        "authorization": basic(TOKEN),
        "accept-encoding": "identity",
        "connection": "close",
        "content-type": "application/x-git-receive-pack-request",
        "content-length": str(len(body)),
    }


def test_a_compressed_push_is_judged_and_passed_on_inflated(host):
    encoded = "Content-Encoding: gzip\r\n"
    body = ALLOWED + b"0000PACK" + bytes(3_000_000)
    assert host.push(gzip.compress(body), encoded).endswith("fine")
    assert "ng refs/heads/main agentd:" in host.push(
        gzip.compress(ALLOWED + FORBIDDEN + b"0000"), encoded
    )
    for broken in (body[:200], gzip.compress(body)[:-9], gzip.compress(body) * 2):
        assert "X-Agentd-Error: bad_push" in host.push(broken, encoded)
    assert host.push(body[:200], "Content-Encoding: br\r\n").startswith("HTTP/1.1 415")
    [request] = host.requests
    assert request.body == body and "content-encoding" not in request.headers


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        (b"", "bad_push"),
        (ALLOWED, "bad_push"),
        (ALLOWED + b"0001" + FORBIDDEN + b"0000", "bad_push"),
        (ALLOWED + b"0004" + FORBIDDEN + b"0000", "bad_push"),
        (b"+0_5a0000", "bad_push"),
        (packet(b"push-cert\0report-status") + FORBIDDEN + b"0000", "without --signed"),
        (command(b"refs/heads/agent/a\nrefs/heads/main") + b"0000", "bad_push"),
        (command(b"refs/heads/agent/../main") + b"0000", "ng refs/heads/agent/../main"),
        (FORBIDDEN + b"0000", "push_not_allowed"),
        (b"0000" + FORBIDDEN + b"0000", "bad_push"),
        (ALLOWED + b"0000" + FORBIDDEN + b"0000", "bad_push"),
        (WITH_OPTIONS + b"0000" + packet(b"merge") + b"0000", "push options are not"),
        (ALLOWED * (MAX_COMMANDS // len(ALLOWED) + 1) + b"0000", "too_large"),
    ],
    ids=range(13),
)
def test_a_push_that_is_not_plainly_allowed_never_reaches_the_host(host, body, answer):
    assert answer in host.push(body)
    assert host.requests == []
    assert host.session.await_total(Push).reason in ("bad_push", "push_not_allowed", "too_large")


def test_a_push_of_many_long_refs_in_any_encoding_is_reported_in_bounds(host):
    body = command(b"refs/heads/agent/\xff" + b"a" * 4000) * 200 + b"0000"
    assert host.push(body).endswith("fine")
    push = host.session.await_total(Push)
    assert (push.reason, push.ref_count, len(push.refs)) == (None, 200, 20)
    assert push.refs[0] == "refs/heads/agent/\\xff".ljust(255, "a")


def test_a_push_that_cannot_be_logged_is_refused():
    session = GatewaySession(Admit(session="s"), lambda session: None)
    with pytest.raises(AgentdError, match="no more can be logged"):
        for _ in range(MAX_PUSHES + 1):
            session.note_push("forge", "https://example.org/a", ["refs/heads/a"], None)
    assert len(session.totals()) == MAX_PUSHES


def test_a_push_takes_a_writing_session_and_gits_content_type(host):
    assert "call_not_allowed" in host.push(ALLOWED + b"0000", kind="text/plain")
    assert "call_not_allowed" in host.get("/team/shop.git/git-receive-pack")
    host.session.change(may_push=False)
    assert "X-Agentd-Error: read_only" in host.push(ALLOWED + b"0000")
    assert host.requests == []


def test_only_gits_own_urls_in_a_named_repository_get_the_token(host):
    repositories = [
        "/team",
        "/team/shop-docs",
        "/team/shop/sub",
        "/team/shop.git.git",
        "/Team/shop",
    ]
    repositories += ["/all", "/allx/a", "//team/shop", "/all/../x", "/all/./x", "/all/%2e%2e/x"]
    repositories += ["/all/..;/x", "/all/a%2f..%2f..%2fx", "/all/a\\..\\x", "/all/x?", "/all/x#"]
    paths = [repository + DISCOVERY for repository in repositories]
    paths += [f"/team/shop{rest}" for rest in ("/info/refs", "/HEAD", "/info/lfs/locks", "/hooks")]
    for path in [*paths, f"/team/shop{DISCOVERY}&service=git-receive-pack"]:
        assert f"Location: https://{host.authority}{path}\r\n" in host.get(path)
    assert host.requests == []
    named = [path + DISCOVERY for path in ("/team/shop", "/all/a/.github.git", "/all/My%20Shop")]
    for path in named:
        host.get(path)
    assert [request.target for request in host.requests] == named


def test_the_token_that_names_a_repository_most_closely_is_used(host):
    paths = {"wide": "/*", "first": "/team/shop", "second": "/team/shop"}
    host.session.change(git_tokens=tuple(host.token(path, name) for name, path in paths.items()))
    host.get(f"/team/shop{DISCOVERY}")
    host.get(f"/team/other{DISCOVERY}")
    assert [r.headers["authorization"] for r in host.requests] == [basic("first"), basic("wide")]


@pytest.mark.parametrize("status", ["200 OK", "301 Moved", "401 Unauthorized", "500 Error"])
def test_a_reply_that_quotes_the_token_does_not_bring_it_in(host, status):
    quote = f"{TOKEN} {basic(TOKEN)}"
    headers = f"Content-Type: text/plain\r\nLocation: {quote}\r\nSet-Cookie: {quote}\r\n"
    host.reply = web.reply(quote.encode(), f"{status} {quote}", headers)
    answer = host.get(f"/team/shop{DISCOVERY}")
    assert "*** Basic ***" in answer and TOKEN not in answer and basic(TOKEN) not in answer


@pytest.mark.parametrize("place", ["https://me:{}@example.org/in", "https://example.org/in?t={}"])
def test_a_redirect_is_quoted_without_the_parts_that_carry_credentials(host, place):
    location = place.format(TOKEN.replace("-", "%2D"))
    host.reply = web.reply(b"", "302 Found", f"Location: {location}\r\n")
    assert "redirects to 'https://example.org/in'," in host.get(f"/team/shop{DISCOVERY}")


def test_an_error_that_is_compressed_cannot_be_masked_and_is_not_quoted(host):
    headers = "Content-Type: text/plain\r\nContent-Encoding: gzip\r\n"
    host.reply = web.reply(gzip.compress(TOKEN.encode()), "403 Forbidden", headers)
    assert "the code host answered 403; " in host.get(f"/team/shop{DISCOVERY}")


@pytest.mark.parametrize(
    "url",
    [
        *("http://example.org/a", "git@example.org:a", "https://example.org", "example.org/a"),
        *("https://example.org/.git", "https://example.org/a*", "https://example.org/*/a"),
        *("https://example.org/a/../b", "https://example.org:80/a", "https://*.example.org/a"),
    ],
)
def test_a_repository_is_named_by_a_plain_https_url(url):
    with pytest.raises(AgentdError) as refusal:
        git_scope.checked(GitScope((url,)))
    assert refusal.value.code in ("bad_git_scope", "bad_host")


def test_a_token_keeps_its_scope_when_it_is_renewed_and_read_again(tmp_path):
    first = Vault(tmp_path)
    first.set(HOLDER, "forge", "plain")
    first.set(HOLDER, "forge", "one", GitScope(("https://Example.org:443/a.git/",), ("dev",)))
    first.set(HOLDER, "forge", "two\n")
    secret = Vault(tmp_path).of(HOLDER)["forge"]
    assert (secret.value, secret.git) == ("two", GitScope(("https://example.org/a",), ("dev",)))
    assert len(list(tmp_path.glob("secrets/*/*"))) == 1
    first.remove(HOLDER, "forge")
    assert Vault(tmp_path).of(HOLDER) == {}


def test_the_largest_policy_fits_into_one_message():
    longest = "a" * git_scope.MAX_SCOPE
    token = GitToken(name="n" * 64, scope=GitScope((longest,)), secret="s" * vault.MAX_GIT_TOKEN)
    count = vault.MAX_GIT_TOKENS * len(Scope)
    query = {str(number).ljust(128, '"'): '"' * 128 for number in range(8)}
    key = Key(provider="p" * 64, api="openai", url="u" * 2048, secret='"' * 4096, query=query)
    policy = Admit(
        session="s",
        allowed=("h" * 259,) * MAX_RULES,
        keys=(key,) * MAX_PROVIDERS,
        git_hosts=(longest,) * count,
        git_tokens=(token,) * count,
    )
    assert len(json.dumps(policy.model_dump(mode="json"))) < MAX_COMMAND
