"""The supervisor's client of the OpenID Connect helper, which runs while people sign in."""

import os
from itertools import count
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectSendStream

from agentd.errors import TooMany, Unauthorized, Unavailable
from agentd.gateway.helper import Helper, Spawn
from agentd.gateway.ipc import IpcChannel
from agentd.gateway.oidc.messages import (
    REPORTS,
    Begun,
    Call,
    Failed,
    Grant,
    Registration,
    Report,
    Verified,
)

MAX_CALLS = 64
CALL_TIMEOUT = 40.0
_LINGER = 300.0

Outcome = TypeVar("Outcome", Begun, Verified)


class OidcClient:
    def __init__(self, spawn: Spawn) -> None:
        self._numbers = count(1)
        self._calls: dict[int, tuple[Call, MemoryObjectSendStream[Report]]] = {}
        self._helper = Helper("oidc", REPORTS, spawn, self._serve, lambda: bool(self._calls))

    async def run(self) -> None:
        await self._helper.run()

    async def begin(self, registration: Registration) -> Begun:
        return await self._call(Begun, registration, None)

    async def verify(self, registration: Registration, grant: Grant) -> Verified:
        return await self._call(Verified, registration, grant)

    async def _call(
        self, expected: type[Outcome], registration: Registration, grant: Grant | None
    ) -> Outcome:
        if len(self._calls) >= MAX_CALLS:
            raise TooMany("too_many_sign_ins", "too many people are signing in", "try again")
        call = Call(number=next(self._numbers), registration=registration, grant=grant)
        sender, reports = anyio.create_memory_object_stream[Report](1)
        self._calls[call.number] = call, sender
        self._helper.post(call)
        self._helper.wake()
        outcome = None
        try:
            with sender, reports, anyio.move_on_after(CALL_TIMEOUT):
                outcome = (await reports.receive()).outcome
        finally:
            self._calls.pop(call.number, None)
        if isinstance(outcome, expected):
            return outcome
        raise _refusal(registration.issuer, outcome)

    async def _serve(self, channel: IpcChannel[Report], tasks: TaskGroup) -> None:
        for call, _ in self._calls.values():
            channel.post(call)
        while True:
            with anyio.move_on_after(_LINGER) as waiting:
                report, descriptor = await channel.receive()
            if waiting.cancelled_caught:  # another is started if a call has only just come
                return
            if descriptor is not None:
                os.close(descriptor)
            if waiter := self._calls.pop(report.number, None):
                waiter[1].send_nowait(report)


def _refusal(issuer: str, outcome: object) -> Unauthorized | Unavailable:
    if not isinstance(outcome, Failed):
        cause = "agentd's helper for OpenID Connect does not answer"
        return Unavailable("oidc_failed", cause, "an administrator finds why in oidc.log")
    if outcome.refused:
        cause = f"{issuer} did not confirm who you are: {outcome.cause}"
        remedy = "sign in again; if that fails too, an administrator should check [oidc]"
        return Unauthorized("not_verified", cause, remedy)
    cause = f"{issuer} cannot be used: {outcome.cause}"
    return Unavailable("oidc_failed", cause, "try again, or have an administrator check [oidc]")
