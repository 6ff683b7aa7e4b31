"""The key broker: take a model call with the session's token, and pass it on with the real key."""

import hmac
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, urlencode

import h11
from anyio import BrokenResourceError

from agentd.errors import AgentdError, Forbidden, NotFound
from agentd.gateway.messages import Key
from agentd.gateway.metering import Meter
from agentd.gateway.model_request import ModelRequest
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.http import Headers, Peer, Refusal, Url, end_to_end
from agentd.gateway.process.model_call import MAX_BODY, ModelCall, too_large
from agentd.gateway.process.session import GatewaySession
from agentd.gateway.providers import DIALECTS, QUERY_PARAMETERS, Operation

# A call is counted when it ends, so this also bounds how far a session can overshoot its budget.
MAX_CALLS_AT_ONCE = 32

CREDENTIALS = (b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key")
# What could choose another method, or hide the usage from us.
WITHHELD = (
    *CREDENTIALS,
    *b"cookie accept-encoding range expect x-http-method x-http-method-override"
    b" x-method-override x-goog-fieldmask".split(),
)
ABOUT_THE_BODY = (b"accept", b"content-length", b"content-type", b"transfer-encoding")
# What could choose who pays. Each provider has its own names for that, and adds to them.
NAMES_A_PAYER = re.compile(
    rb"organi[sz]ation|workspace|project|account|tenant|billing|quota|(^|[-_])(org|team)([-_]|$)"
)
# What could choose another site. A router, such as Portkey or Helicone, would send the key there.
NAMES_A_SITE = re.compile(
    rb"(^|[-_])(host|url|uri|base|target|endpoint|upstream|resource|provider|fallbacks?|config"
    rb"|forwarded)([-_]|$)"
)


async def call(session: GatewaySession, dialer: Dialer, client: Peer, request: h11.Request) -> None:
    """Serve `/PROVIDER/PATH`."""
    target, _, query = request.target.decode().partition("?")
    provider, _, path = target.removeprefix("/").partition("/")
    parameters = parse_qsl(query)
    key = _key_for(session, provider)
    _check_token(session, request, parameters)
    operation = _operation_of(session, key, request, f"/{path}")
    url = _url(key, path, parameters)
    _check_limits(session, request, operation)

    poll = partial(_poll, session, dialer, request, provider, path)
    exchange = ModelCall(client, dialer.settings, session, key, operation, poll)
    session.calls_in_flight += 1
    try:
        with session.cancel_unless(lambda: key in session.policy.keys):
            headers = await exchange.read_ahead(_headers(request, url, key))
            # An administrator wrote this URL, so its address is not ours to judge.
            route = await dialer.find(url.destination, session.lookups)
            async with dialer.request(route, url, request.method, headers) as (onward, stream):
                await exchange.run(onward, stream)
    finally:
        session.calls_in_flight -= 1
        session.touch()
        exchange.settle()
        if exchange.is_over_budget:
            session.report_over_budget()


async def _poll(
    session: GatewaySession,
    dialer: Dialer,
    made_by: h11.Request,
    provider: str,
    path: str,
    response: str,
) -> None:
    """Ask about a background response with the key of the moment, which may be a newer one."""
    try:
        key = _key_for(session, provider)
    except NotFound:
        session.responses.give_up((provider, response))
        return
    url = _url(key, f"{path}/{quote(response, safe='')}", [])
    headers = [
        pair for pair in _headers(made_by, url, key) if pair[0].lower() not in ABOUT_THE_BODY
    ]
    with (
        session.cancel_unless(lambda: key in session.policy.keys),
        suppress(AgentdError, OSError, BrokenResourceError, h11.ProtocolError),
    ):
        route = await dialer.find(url.destination, session.lookups)
        async with dialer.request(route, url, b"GET", headers) as (request, stream):
            server = Peer(stream, h11.CLIENT)
            await server.send(request, h11.EndOfMessage())
            status = getattr(await server.receive(), "status_code", None)
            if status == HTTPStatus.NOT_FOUND:
                session.responses.give_up((provider, response))
            if status != HTTPStatus.OK:
                return
            meter = Meter(key.api, Operation(False, response=response), ModelRequest(), b"")
            while isinstance(event := await server.receive(), h11.Data):
                meter.feed(bytes(event.data))
            session.responses.saw((provider, response), meter)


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


def _operation_of(session: GatewaySession, key: Key, request: h11.Request, path: str) -> Operation:
    if dict(request.headers).get(b"upgrade", b"").lower() == b"websocket":
        raise Refusal(426, "no_websocket", "the key broker has no WebSockets", "use HTTP")
    method = request.method.decode()
    operation = DIALECTS[key.api].operation_of(method, path)
    if operation is None:
        cause = f"{method[:16]} {path[:200]} is not a model call of {key.provider}"
        raise Forbidden("call_not_allowed", cause, "the brokered key serves model calls only")
    if operation.response and (key.provider, operation.response) not in session.responses:
        cause = f"this session has made no response {operation.response[:200]}"
        raise NotFound("no_response", cause, "ask for it in the session that made it")
    return operation


def _check_limits(session: GatewaySession, request: h11.Request, operation: Operation) -> None:
    if int(dict(request.headers).get(b"content-length", 0)) > MAX_BODY:
        raise too_large()
    in_background = len(session.responses.unsettled) if operation.is_metered else 0
    if session.calls_in_flight + in_background >= MAX_CALLS_AT_ONCE:
        cause = f"this session has {MAX_CALLS_AT_ONCE} model calls under way"
        raise Refusal(429, "too_many_calls", cause, "wait for one to end")
    if operation.is_metered:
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
    choices = [
        name
        for name, _ in request.headers
        if NAMES_A_PAYER.search(name) or NAMES_A_SITE.search(name)
    ]
    return [
        (b"Host", url.authority.encode()),
        *([(header, scheme + key.secret.encode())] if key.secret else []),
        (b"Accept-Encoding", b"identity"),
        (b"Connection", b"close"),
        *end_to_end(request.headers.raw_items(), without=[*WITHHELD, header, *choices]),
    ]
