"""The key broker: take a model call with the session's token, and pass it on with the real key."""

import hmac
import re
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

import h11

from agentd.errors import Forbidden, NotFound, TooLarge
from agentd.gateway.charges import Charge
from agentd.gateway.messages import Key
from agentd.gateway.metering import MAX_OUTPUT_TOKENS, Meter
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.http import Exchange, Headers, Peer, Refusal, Url, end_to_end
from agentd.gateway.process.session import GatewaySession
from agentd.gateway.providers import DIALECTS, QUERY_PARAMETERS, Cost

MAX_BODY = 64 * 1024 * 1024
MAX_REPLY = 256 * 1024 * 1024
MAX_ERROR = 64 * 1024
# A call is counted when it ends, so this also bounds how far a session can overshoot its budget.
MAX_CALLS_AT_ONCE = 32

CREDENTIALS = (b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key")
# What could choose another site or method, or hide the usage from us.
WITHHELD = (
    *CREDENTIALS,
    *b"host cookie accept-encoding range forwarded x-forwarded-host x-original-url x-rewrite-url"
    b" x-http-method x-http-method-override x-method-override x-goog-fieldmask".split(),
)
# What could choose who pays. Each provider has its own names for that, and adds to them.
NAMES_A_PAYER = re.compile(
    rb"organi[sz]ation|workspace|project|account|tenant|billing|quota|(^|[-_])(org|team)([-_]|$)"
)


async def call(session: GatewaySession, dialer: Dialer, client: Peer, request: h11.Request) -> None:
    """Serve `/PROVIDER/PATH`."""
    target, _, query = request.target.decode().partition("?")
    provider, _, path = target.removeprefix("/").partition("/")
    parameters = parse_qsl(query)
    key = _key_for(session, provider)
    _check_token(session, request, parameters)
    cost = _cost_of(key, request, f"/{path}")
    url = _url(key, path, parameters)
    _check_limits(session, request, cost)

    exchange = _Call(client, dialer.settings.patience, session, key, cost)
    session.calls_in_flight += 1
    try:
        with session.cancel_unless(lambda: key in session.policy.keys):
            # An administrator wrote this URL, so its address is not ours to judge.
            route = await dialer.find(url.destination, session.lookups)
            headers = _headers(request, url, key)
            async with dialer.request(route, url, request.method, headers) as (onward, stream):
                await exchange.run(onward, stream)
    finally:
        session.calls_in_flight -= 1
        session.touch()
        exchange.charge()
        if exchange.is_over_budget:
            session.report_over_budget()


class _Call(Exchange):
    def __init__(
        self, client: Peer, timeout: float, session: GatewaySession, key: Key, cost: Cost
    ) -> None:
        super().__init__(client, timeout, session.touch)
        self._session = session
        self._key = key
        self._is_owed = cost is Cost.METERED
        self._meter = Meter(key.api)
        self._secret = key.secret.encode()
        self._uploaded = self._downloaded = 0
        self.is_over_budget = False
        self._status: int | None = None

    def charge(self) -> None:
        if self._is_owed and self._is_billable():
            self._is_owed = False
            tokens, is_estimate = self._meter.finish()
            self._session.spend(self._key, Charge("", tokens, None, is_estimate))

    def _is_billable(self) -> bool:
        """A provider charges for a call that it got whole, even if nobody waited for the reply."""
        if self._status is not None:
            return self._status < 300
        is_sending = self.client.state.their_state in (h11.SEND_BODY, h11.ERROR)
        return self._uploaded > 0 and not is_sending

    def on_upload(self, data: bytes) -> None:
        self._uploaded += len(data)
        if self._uploaded > MAX_BODY:
            raise _too_large()
        self._meter.sent(len(data))
        self._touch()

    def on_download(self, data: bytes) -> None:
        before = self._meter.output_so_far
        self._meter.feed(data)
        if self._meter.output_so_far > before:  # A stalled stream may go on sending pings.
            self._touch()
        self._downloaded += len(data)
        # No honest reply is this far over, so the one that uses up a budget still arrives whole.
        excess = self._meter.output_so_far - max(self._session.tokens_left, 0)
        self.is_over_budget = self._is_owed and excess > MAX_OUTPUT_TOKENS
        if self.is_over_budget or self._downloaded > MAX_REPLY:
            raise ConnectionAbortedError

    async def pass_interim(self, head: h11.InformationalResponse) -> None:
        """Without its reason and headers, which could quote the key."""
        await self.client.send(h11.InformationalResponse(status_code=head.status_code, headers=[]))

    async def pass_reply(self, head: h11.Response, server: Peer) -> None:
        self._status = head.status_code
        given = end_to_end(head.headers.raw_items(), without=[b"set-cookie"])
        headers = [(name, self._masked(value)) for name, value in given]
        masked = h11.Response(
            status_code=head.status_code, reason=self._masked(head.reason), headers=headers
        )
        if head.status_code < 300:
            self._meter.begin(dict(head.headers).get(b"content-type", b""))
            await super().pass_reply(masked, server)
            self.charge()  # At once: the session's next call may be here before this one unwinds.
            return
        # An error may quote the key. It is read whole, since the key could straddle two pieces.
        body = b""
        while isinstance(event := await server.receive(), h11.Data):
            body += event.data
            if len(body) > MAX_ERROR:
                raise ConnectionAbortedError
        await self.client.send(masked, h11.Data(self._masked(body)), h11.EndOfMessage())

    def _masked(self, text: bytes) -> bytes:
        return text.replace(self._secret, b"*" * len(self._secret))


def _key_for(session: GatewaySession, provider: str) -> Key:
    for key in session.policy.keys:
        if key.provider == provider:
            return key
    cause = f"this session has no key for the provider {provider[:64]!a}"
    raise NotFound("no_key", cause, "ask the user to set one with: agentctl secret set PROVIDER")


def _check_token(
    session: GatewaySession, request: h11.Request, parameters: list[tuple[str, str]]
) -> None:
    """The listener already says who calls. This stops a web page in the session's own browser."""
    shown = [value for name, value in request.headers if name in CREDENTIALS]
    shown += [value.encode() for name, value in parameters if name == "key"]
    token = session.policy.token.encode()
    if not any(hmac.compare_digest(value.removeprefix(b"Bearer "), token) for value in shown):
        cause = "the call does not carry this session's token"
        raise Refusal(401, "bad_token", cause, "use the key that is in the session's environment")


def _cost_of(key: Key, request: h11.Request, path: str) -> Cost:
    if dict(request.headers).get(b"upgrade", b"").lower() == b"websocket":
        raise Refusal(426, "no_websocket", "the key broker has no WebSockets", "use HTTP")
    method = request.method.decode()
    cost = DIALECTS[key.api].cost_of(method, path)
    if cost is None:
        cause = f"{method[:16]} {path[:200]} is not a model call of {key.provider}"
        raise Forbidden("call_not_allowed", cause, "the brokered key serves model calls only")
    return cost


def _check_limits(session: GatewaySession, request: h11.Request, cost: Cost) -> None:
    if int(dict(request.headers).get(b"content-length", 0)) > MAX_BODY:
        raise _too_large()
    if session.calls_in_flight >= MAX_CALLS_AT_ONCE:
        cause = f"this session has {MAX_CALLS_AT_ONCE} model calls under way"
        raise Refusal(429, "too_many_calls", cause, "wait for one to end")
    if cost is Cost.METERED:
        session.require_budget()


def _url(key: Key, path: str, parameters: list[tuple[str, str]]) -> Url:
    base = Url.parse(key.url)
    path = path if key.add_version else path.partition("/")[2]
    kept = [pair for pair in parameters if pair[0] in QUERY_PARAMETERS - key.query.keys()]
    query = urlencode([*kept, *key.query.items()])
    return replace(base, path=f"{base.path.rstrip('/')}/{path}?{query}".removesuffix("?"))


def _headers(request: h11.Request, url: Url, key: Key) -> Headers:
    header = (key.header or DIALECTS[key.api].key_header).lower().encode()
    scheme = b"Bearer " if header == b"authorization" else b""
    payers = [name for name, _ in request.headers if NAMES_A_PAYER.search(name)]
    return [
        (b"Host", url.authority.encode()),
        *([(header, scheme + key.secret.encode())] if key.secret else []),
        (b"Accept-Encoding", b"identity"),
        (b"Connection", b"close"),
        *end_to_end(request.headers.raw_items(), without=[*WITHHELD, header, *payers]),
    ]


def _too_large() -> TooLarge:
    cause = f"the request is over {MAX_BODY // 2**20} MiB"
    return TooLarge("too_large", cause, "send less")
