"""Posting a notification for the supervisor, which as root must not read a server's answer."""

from contextlib import suppress
from copy import copy

import h11
from anyio import CapacityLimiter, move_on_after

from agentd.errors import AgentdError
from agentd.gateway import rules, webhook_urls
from agentd.gateway.interfaces import own_addresses
from agentd.gateway.messages import (
    MAX_QUOTED,
    MAX_RETRY_AFTER,
    WEBHOOK_TIMEOUT,
    PostWebhook,
    WebhookAnswer,
)
from agentd.gateway.process.dialer import Dialer, Route
from agentd.gateway.process.http import Peer, Refusal, Url
from agentd.gateway.process.listener import contained
from agentd.protocol.hosts import Rule


async def post(dialer: Dialer, command: PostWebhook) -> WebhookAnswer:
    """One request, of whose answer only the head is read. A redirect is not followed."""
    cause = "the server broke off, or its answer is not HTTP"
    failure: AgentdError = Refusal(502, "bad_answer", cause, "check the URL's scheme and port")
    with contained(), suppress(h11.ProtocolError):
        try:
            with move_on_after(WEBHOOK_TIMEOUT):
                head = await _exchange(dialer, command)
                return WebhookAnswer(
                    number=command.number, status=head.status_code, retry_after=_retry_after(head)
                )
            cause = f"the server did not answer within {WEBHOOK_TIMEOUT} s"
            failure = Refusal(504, "unreachable", cause, "check the host and the port")
        except AgentdError as error:
            failure = error
    return WebhookAnswer(
        number=command.number,
        status=failure.status,
        code=failure.code,
        cause=failure.cause[:MAX_QUOTED],
        remedy=failure.remedy[:MAX_QUOTED],
    )


async def _exchange(dialer: Dialer, command: PostWebhook) -> h11.Response:
    if command.network:
        dialer = copy(dialer)  # a new one could no longer read the trusted certificates
        dialer.configure(command.network)
    url, body = Url.parse(command.url), command.body.encode()
    route = await _route(dialer, url, command.allowed)
    fields = {"Host": url.authority, "Content-Length": str(len(body)), "Connection": "close"}
    headers = [(name.encode(), text.encode()) for name, text in (fields | command.headers).items()]
    async with dialer.request(route, url, b"POST", headers) as (request, stream):
        server = Peer(stream, h11.CLIENT)
        await server.send(request, h11.Data(body), h11.EndOfMessage())
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            pass
    if not isinstance(head, h11.Response):
        raise ConnectionResetError
    return head


async def _route(dialer: Dialer, url: Url, allowed: tuple[str, ...] | None) -> Route:
    """Judged as a session's connection is: by its name, and then by each of its addresses."""
    destination, lookups = url.destination, CapacityLimiter(1)
    if allowed is None:
        return await dialer.find(destination, lookups)
    allowlist, own = [Rule.parse(rule) for rule in allowed], own_addresses()
    webhook_urls.require_listed(allowlist, destination, own)
    found = await dialer.find(destination, lookups)
    route, refused = found.limited_to(
        lambda at: rules.reaches(allowlist, at, destination.port, rules.zone_of(at, own))
    )
    if refused:
        raise webhook_urls.refusal(destination, refused, own)
    return route


def _retry_after(head: h11.Response) -> int:
    """The chat services give seconds. With a date instead, the usual back-off applies."""
    seconds = dict(head.headers).get(b"retry-after", b"")
    return min(int(seconds[:9]), MAX_RETRY_AFTER) if seconds.isdigit() else 0
