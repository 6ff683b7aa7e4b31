"""One brokered call: pass it on, keep the key out of its reply, and charge what it used."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial

import h11
from anyio import BrokenResourceError, sleep

from agentd.errors import Forbidden, TooLarge
from agentd.gateway.messages import MAX_MODEL_NAME, Configure, Key
from agentd.gateway.metering import MAX_OUTPUT_TOKENS, Meter
from agentd.gateway.prices import Prices
from agentd.gateway.process.http import Exchange, Headers, Peer, Refusal, end_to_end
from agentd.gateway.process.request_body import RequestBody
from agentd.gateway.process.responses import Unsettled
from agentd.gateway.process.session import GatewaySession
from agentd.gateway.providers import Operation

MAX_BODY = 64 * 1024 * 1024
MAX_REPLY = 256 * 1024 * 1024
MAX_ERROR = 64 * 1024
# How long we read on for the count, if the client hangs up on a model that has finished.
COUNT_TIMEOUT = 10.0


class ModelCall(Exchange):
    def __init__(
        self,
        client: Peer,
        settings: Configure,
        session: GatewaySession,
        key: Key,
        operation: Operation,
        poll: Callable[[str], Coroutine[None, None, None]],
    ) -> None:
        """`poll` asks the provider about the background response with that id."""
        super().__init__(client, settings.patience, session.touch)
        self.is_over_budget = False
        self._session = session
        self._key = key
        self._operation = operation
        self._poll = poll
        self._prices = Prices(key, settings.prices)
        self._secret = key.secret.encode()
        self._body = RequestBody(operation)
        self._meter: Meter | None = None
        self._first_piece = b""
        self._downloaded = 0
        self._status: int | None = None
        self._is_read = self._is_sent = self._is_settled = False

    async def read_ahead(self, headers: Headers) -> Headers:
        """Read the start of the body. Returns the headers with the length that it will have."""
        if self.client.state.they_are_waiting_for_100_continue:
            await self.client.send(h11.InformationalResponse(status_code=100, headers=[]))
        self._first_piece = await self._read_piece()
        growth = self._body.growth
        return [
            (name, b"%d" % (int(value) + growth) if name.lower() == b"content-length" else value)
            for name, value in headers
        ]

    async def next_piece(self) -> bytes:
        piece, self._first_piece = self._first_piece or await self._read_piece(), b""
        self._is_sent = not piece
        return piece

    async def _read_piece(self) -> bytes:
        piece = b""
        while not piece and not self._is_read:
            data = await super().next_piece()
            self._touch()
            if self._body.size + len(data) > MAX_BODY:
                raise too_large()
            self._is_read = not data
            piece = await self._body.feed(data) if data else self._close_body()
        return piece

    def _close_body(self) -> bytes:
        rest = self._body.close()
        request = self._body.request
        if self._operation.is_interaction and (request.names_agent or not request.model):
            cause = "the brokered key serves models, and not managed agents or their environments"
            raise Forbidden("call_not_allowed", cause, "name a model, and no agent or environment")
        if self._operation.is_metered and self._session.policy.cost_ceiling is not None:
            for model in (request.model, *request.other_models):
                if not self._prices.knows(model):
                    raise _unknown_price(model)
        return rest

    async def pass_interim(self, head: h11.InformationalResponse) -> None:
        """Without its reason and headers, which could quote the key."""
        await self.client.send(h11.InformationalResponse(status_code=head.status_code, headers=[]))

    async def pass_reply(self, head: h11.Response, server: Peer) -> None:
        self._status = head.status_code
        withheld = [b"set-cookie"]
        if self._body.request.lacks_usage:  # The client gets a chunk less than we do.
            withheld.append(b"content-length")
        given = end_to_end(head.headers.raw_items(), without=withheld)
        headers = [(name, self._masked(value)) for name, value in given]
        masked = h11.Response(
            status_code=head.status_code, reason=self._masked(head.reason), headers=headers
        )
        if head.status_code < 300:
            await self._pass_success(masked, server)
            return
        # An error may quote the key. It is read whole, since the key could straddle two pieces.
        body = b""
        while isinstance(event := await server.receive(), h11.Data):
            body += event.data
            if len(body) > MAX_ERROR:
                raise ConnectionAbortedError
        await self.client.send(masked, h11.Data(self._masked(body)), h11.EndOfMessage())

    async def _pass_success(self, head: h11.Response, server: Peer) -> None:
        meter = self._meter = self._new_meter(dict(head.headers).get(b"content-type", b""))
        await self.client.send(head)
        while isinstance(event := await server.receive(), h11.Data):
            passed = h11.Data(self._download_piece(meter, bytes(event.data)))
            with suppress(*((OSError, BrokenResourceError) if meter.is_ending else ())):
                await self.client.send(passed)
        rest = meter.end(is_whole=True)
        self.settle()  # At once: the session's next call may be here before this one unwinds.
        await self.client.send(h11.Data(rest), h11.EndOfMessage())

    def _download_piece(self, meter: Meter, data: bytes) -> bytes:
        before = meter.output_so_far
        passed = meter.feed(data)
        if meter.output_so_far > before:  # A stalled stream may go on sending pings.
            self._touch()
        if meter.response_id and self._operation.is_stored:
            self._session.responses.add((self._key.provider, meter.response_id))
        self._downloaded += len(data)
        # No honest reply has any excess, so the one that uses up a budget still arrives whole.
        excess = meter.output_so_far - MAX_OUTPUT_TOKENS
        self.is_over_budget = (
            self._operation.is_metered and excess > 0 and not self._affords(excess)
        )
        if self.is_over_budget or self._downloaded > MAX_REPLY:
            raise ConnectionAbortedError
        return passed

    def _affords(self, output: int) -> bool:
        ceiling = self._session.policy.cost_ceiling
        cost = self._session.cost + self._prices.of_output(self._body.request.model, output)
        return output <= self._session.tokens_left and (ceiling is None or cost <= ceiling.amount)

    async def on_hang_up(self) -> None:
        if self._meter and self._meter.is_ending and self._operation.is_metered:
            await sleep(COUNT_TIMEOUT)

    def settle(self) -> None:
        """A provider charges for a call that it got whole, even if nobody waited for the reply."""
        is_taken = self._is_sent if self._status is None else self._status < 300
        if self._is_settled or not is_taken:
            return
        self._is_settled = True
        meter = self._meter or self._new_meter(b"")
        meter.end(is_whole=False)
        provider, responses = self._key.provider, self._session.responses
        if not self._operation.is_metered:
            responses.saw((provider, self._operation.response), meter)
        elif self._operation.is_stored and meter.goes_on and meter.response_id:
            unsettled = Unsettled(meter, partial(self._poll, meter.response_id), self._charge)
            responses.follow((provider, meter.response_id), unsettled)
        else:
            self._charge(meter)

    def _charge(self, meter: Meter) -> None:
        for charge in self._prices.charges(meter.reading(), self._body.request):
            self._session.spend(self._key, charge)

    def _new_meter(self, content_type: bytes) -> Meter:
        return Meter(self._key.api, self._operation, self._body.request, content_type)

    def _masked(self, text: bytes) -> bytes:
        return text.replace(self._secret, b"*" * len(self._secret))


def too_large() -> TooLarge:
    cause = f"the request is over {MAX_BODY // 2**20} MiB"
    return TooLarge("too_large", cause, "send less")


def _unknown_price(model: str) -> Refusal:
    if not model:
        cause = "a budget in money applies, and the call names no model to price it by"
        return Refusal(402, "unknown_price", cause, "name one, in JSON that is not compressed")
    name = model[:MAX_MODEL_NAME]
    cause = f"a budget in money applies, and the price of the model {name!a} is unknown"
    remedy = f"use another model, or ask an administrator to set [prices.{name!a}] in the settings"
    return Refusal(402, "unknown_price", cause, remedy)
