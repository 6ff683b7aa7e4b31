"""The git broker: take git's plain HTTP, and pass it on over TLS with the code host's token.

A session's git is configured to use http:// for the repositories that its tokens name, so its
requests reach the proxy in the clear. Only those of gitprotocol-http(5) ever get a token.
"""

import base64
import re
import zlib
from collections.abc import Container, Sequence
from dataclasses import dataclass
from urllib.parse import urljoin

import h11
from anyio.lowlevel import checkpoint

from agentd.errors import AgentdError, Forbidden, Invalid
from agentd.gateway import git_scope
from agentd.gateway.messages import GitToken
from agentd.gateway.process.access import permitted
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.http import FRAMING, Exchange, Headers, Peer, Refusal, Url, end_to_end
from agentd.gateway.process.receive_pack import Commands, read_commands
from agentd.gateway.process.session import GatewaySession

MAX_ERROR = 64 * 1024
MAX_QUOTED = 300
MAX_INFLATED = 64 * 1024

_ENDPOINT = re.compile(
    rf"(?P<repository>https://[^/]+{git_scope.PATH})/(?P<discovery>info/refs\?service=)?"
    r"(?P<service>git-upload-pack|git-receive-pack)"
)
_REQUEST_HEADERS = frozenset({b"accept", b"git-protocol", b"user-agent"})
_REPLY_HEADERS = FRAMING | {b"cache-control", b"content-encoding", b"content-type"}
_REDIRECTS = (301, 302, 303, 307, 308)
# The parts of a URL in which a token may be, escaped so that masking misses it.
_USER_OR_QUERY = re.compile(rb"(?<=//)[^/]*@|[?#].*")


@dataclass(frozen=True)
class _Endpoint:
    """One of the four URLs of a repository, and the token that names that repository."""

    url: str
    repository: str
    service: str
    is_discovery: bool
    token: GitToken

    @property
    def is_push(self) -> bool:
        return self.service == "git-receive-pack"

    def media_type(self, kind: str) -> bytes:
        return f"application/x-{self.service}-{kind}".encode()

    @property
    def reply_type(self) -> bytes:
        return self.media_type("advertisement" if self.is_discovery else "result")

    @property
    def credentials(self) -> bytes:
        return base64.b64encode(f"{self.token.scope.username}:{self.token.secret}".encode())


def serves(session: GatewaySession, request: h11.Request) -> bool:
    return _is_brokered(session, request.target.decode())


def _is_brokered(session: GatewaySession, url: str) -> bool:
    return any(url.startswith(f"http://{host}/") for host in session.policy.git_hosts)


async def call(session: GatewaySession, dialer: Dialer, client: Peer, request: h11.Request) -> None:
    target = "https://" + request.target.decode().removeprefix("http://")
    if client.state.they_are_waiting_for_100_continue:
        await client.send(h11.InformationalResponse(status_code=100, headers=[]))
    body = _Body(client, dialer.settings.patience)
    endpoint = _endpoint_at(session, target)
    if endpoint is None:
        # Git rewrites by prefix, which also catches shop-docs beside shop. Such a request goes back
        # to the URL that was meant, and so through a tunnel like any other, with no token.
        await _answer(body, 307, [(b"Location", target.encode())])
        return
    _check(session, endpoint, request)
    url = Url.parse(target)
    async with permitted(session, dialer, url.destination) as route:
        with session.cancel_unless(lambda: endpoint.token in session.policy.git_tokens):
            headers = _headers(request, url, endpoint)
            if endpoint.is_push and not endpoint.is_discovery:
                try:
                    headers += _decode(request, body)
                    commands = await read_commands(body.receive)
                except AgentdError as error:
                    _note(session, endpoint, reason=error.code)
                    raise
                if reasons := _refusals(endpoint.token, commands):
                    _note(session, endpoint, commands.refs, "push_not_allowed")
                    await _refuse_push(body, endpoint, commands, reasons)
                    return
                if commands.refs:  # Before a large push, git sends an empty one.
                    _note(session, endpoint, commands.refs)
                body.put_back(commands.consumed)
            elif not endpoint.is_discovery:
                headers += _only(request, FRAMING | {b"content-encoding"})
            async with dialer.request(route, url, request.method, headers) as (onward, stream):
                await _Transfer(body, session, endpoint).run(onward, stream)


class _Body:
    """The body of git's request."""

    def __init__(self, client: Peer, timeout: float) -> None:
        self.client = client
        self.timeout = timeout
        self._inflater: zlib._Decompress | None = None
        self._put_back = b""

    def inflate(self) -> None:
        self._inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)

    def put_back(self, data: bytes) -> None:
        self._put_back = data

    async def receive(self) -> bytes:
        """The next piece, or nothing at the end."""
        if self._put_back:
            data, self._put_back = self._put_back, b""
            return data
        if self._inflater is None:
            return await self._receive_raw()
        await checkpoint()  # A few bytes may inflate to many pieces.
        try:
            while not self._inflater.eof:
                data = self._inflater.unconsumed_tail or await self._receive_raw()
                if inflated := self._inflater.decompress(data, MAX_INFLATED):
                    return inflated
                if not data:
                    raise zlib.error
            if self._inflater.unused_data or await self._receive_raw():
                raise zlib.error
        except zlib.error:
            raise Invalid("bad_push", "the body is not one gzip stream", "use git push") from None
        return b""

    async def discard(self) -> None:
        while await self._receive_raw():
            pass

    async def _receive_raw(self) -> bytes:
        is_sending = self.client.state.their_state is h11.SEND_BODY
        return await self.client.receive_body(self.timeout) if is_sending else b""


class _Transfer(Exchange):
    def __init__(self, body: _Body, session: GatewaySession, endpoint: _Endpoint) -> None:
        super().__init__(body.client, body.timeout, session.touch)
        self._body = body
        self._session = session
        self._endpoint = endpoint

    async def next_piece(self) -> bytes:
        return await self._body.receive()

    async def pass_interim(self, head: h11.InformationalResponse) -> None:
        """Git has no use for one, and it could quote the token."""

    async def pass_reply(self, head: h11.Response, server: Peer) -> None:
        given = dict(head.headers)
        kind = given.get(b"content-type", b"").partition(b";")[0]
        if head.status_code == 200 and kind == self._endpoint.reply_type:
            headers = [(name, self._masked(value)) for name, value in _only(head, _REPLY_HEADERS)]
            await super().pass_reply(h11.Response(status_code=200, headers=headers), server)
        elif head.status_code in _REDIRECTS:
            await self._pass_redirect(given.get(b"location", b""))
        else:
            is_plain = kind == b"text/plain" and b"content-encoding" not in given
            text = await _read_error(server) if is_plain else b""
            self._failure = self._explained(head.status_code, text)

    async def _pass_redirect(self, location: bytes) -> None:
        """Git follows it and is judged anew, so no token goes where its secret does not say."""
        try:
            target = urljoin(self._endpoint.url, self._masked(location).decode("ascii"))
        except ValueError:
            target = ""
        plain = target.replace("https://", "http://", 1)
        is_named = _is_brokered(self._session, plain) and _endpoint_at(self._session, target)
        if self._endpoint.is_discovery and is_named:
            headers = [("Location", plain), ("Content-Length", "0")]
            await self.client.send(
                h11.Response(status_code=302, headers=headers), h11.EndOfMessage()
            )
            return
        place = self._quoted(_USER_OR_QUERY.sub(b"", self._masked(location)))
        cause = f"the code host redirects to {place}, where its token is not sent"
        remedy = "if the repository has moved, change the remote's URL and the secret's --repo"
        self._failure = Refusal(502, "git_redirect", cause, remedy)

    def _explained(self, status: int, text: bytes) -> AgentdError:
        said = f" ({self._quoted(text)})" if text.strip() else ""
        cause = f"the code host answered {status}{said}"
        secret = f"the secret {self._endpoint.token.name}"
        if status in (401, 403, 404):
            remedy = f"check the URL, and ask the user whether {secret} is valid for it"
            # Never 401, at which git would ask for a password.
            return Refusal(max(status, 403), "git_host_refused", cause, remedy)
        if status < 400:
            cause += ", but not in git's smart HTTP protocol"
        return Refusal(502, "bad_answer", cause, "check the URL, or try again")

    def _quoted(self, text: bytes) -> str:
        return ascii(self._masked(text).decode(errors="replace").strip()[:MAX_QUOTED])

    def _masked(self, text: bytes) -> bytes:
        for secret in (self._endpoint.credentials, self._endpoint.token.secret.encode()):
            text = text.replace(secret, b"***")
        return text


def _endpoint_at(session: GatewaySession, url: str) -> _Endpoint | None:
    """With the token that names the repository most closely, and of those the first."""
    if not (match := _ENDPOINT.fullmatch(url)):
        return None

    def closeness(token: GitToken) -> int:
        return git_scope.closeness(token.scope, match["repository"])

    token = max(filter(closeness, session.policy.git_tokens), key=closeness, default=None)
    if token is None:
        return None
    return _Endpoint(url, match["repository"], match["service"], bool(match["discovery"]), token)


def _check(session: GatewaySession, endpoint: _Endpoint, request: h11.Request) -> None:
    headers = dict(request.headers)
    if endpoint.is_discovery:
        is_git = request.method == b"GET" and not FRAMING & headers.keys()
    else:  # A web page in the session's own browser can't send this type to another origin.
        kind = endpoint.media_type("request")
        is_git = request.method == b"POST" and headers.get(b"content-type") == kind
    if not is_git:
        cause = "this is not a request of git's smart HTTP protocol"
        raise Forbidden("call_not_allowed", cause, "the brokered token serves git only")
    if endpoint.is_push and not session.policy.may_push:
        _note(session, endpoint, reason="read_only")
        cause = "this session is read-only, so it cannot push"
        raise Forbidden("read_only", cause, "push from a session that may write to the project")


def _note(
    session: GatewaySession, push: _Endpoint, refs: Sequence[str] = (), reason: str | None = None
) -> None:
    session.note_push(push.token.name, push.repository, refs, reason)


def _refusals(token: GitToken, commands: Commands) -> dict[str, str]:
    """For each ref that may not be pushed, why."""
    scope = token.scope
    allowed = [f"the branches {' '.join(scope.branches)}"] if scope.branches else []
    allowed += [f"the tags {' '.join(scope.tags)}"] if scope.tags else []
    rule = f"the secret {token.name} allows " + (
        f"pushes only to {' and '.join(allowed)}" if allowed else "no push, as it has no --branch"
    )
    if commands.has_options:  # With one, a host may merge into any branch.
        return dict.fromkeys(commands.refs, "push options are not passed on")
    return {ref: rule for ref in commands.refs if not git_scope.may_update(scope, ref)}


async def _refuse_push(
    body: _Body, endpoint: _Endpoint, commands: Commands, refused: dict[str, str]
) -> None:
    """A push is passed on whole or not at all."""
    if not commands.wants_report:
        cause = ascii(next(iter(refused.values())))[1:-1]
        raise Forbidden("push_not_allowed", cause, "push only what the secret allows")
    others = "not sent, because another ref of this push is refused"
    report = commands.report({ref: f"agentd: {refused.get(ref, others)}" for ref in commands.refs})
    await _answer(body, 200, [(b"Content-Type", endpoint.reply_type)], report)


def _decode(request: h11.Request, body: _Body) -> Headers:
    """Returns the framing. A push goes on inflated, so the host reads just what was judged."""
    encodings = [value.lower() for name, value in request.headers if name == b"content-encoding"]
    if not encodings:
        return _only(request, FRAMING)
    if encodings not in ([b"gzip"], [b"x-gzip"]):
        raise Refusal(415, "bad_push", "the body's encoding is not gzip", "use git push")
    body.inflate()
    return [(b"Transfer-Encoding", b"chunked")]


def _headers(request: h11.Request, url: Url, endpoint: _Endpoint) -> Headers:
    return [
        (b"Host", url.authority.encode()),
        (b"Authorization", b"Basic " + endpoint.credentials),
        (b"Accept-Encoding", b"identity"),
        (b"Connection", b"close"),
        *([] if endpoint.is_discovery else [(b"Content-Type", endpoint.media_type("request"))]),
        *_only(request, _REQUEST_HEADERS),
    ]


def _only(head: h11.Request | h11.Response, names: Container[bytes]) -> Headers:
    return [(name, value) for name, value in end_to_end(head.headers) if name in names]


async def _read_error(server: Peer) -> bytes:
    """All of it or none, since a cut could leave half of the token unmasked."""
    text = b""
    while isinstance(event := await server.receive(), h11.Data):
        text += event.data
        if len(text) > MAX_ERROR:
            return b""
    return text


async def _answer(body: _Body, status: int, headers: Headers, content: bytes = b"") -> None:
    await body.discard()  # Git reads no answer until it has sent all.
    headers = [*headers, (b"Content-Length", b"%d" % len(content))]
    head = h11.Response(status_code=status, headers=headers)
    await body.client.send(head, h11.Data(content), h11.EndOfMessage())
