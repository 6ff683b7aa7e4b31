"""The responses that a session has made, and that the provider keeps.

A key opens those of everybody who shares it, so a session may name only its own. One that is made
in the background outlives its call. We ask the provider about it until it has ended, so that it is
charged by its real usage whether or not the session ever fetches it.
"""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass

from anyio import Event, create_task_group, move_on_after, sleep

from agentd.gateway.metering import Meter
from agentd.gateway.process.listener import contained

MAX_REMEMBERED = 10_000
POLL_INTERVAL = 2.0
POLL_TIMEOUT = 30.0
# The end of a session waits for this.
LAST_POLL_TIMEOUT = 0.5

ResponseId = tuple[str, str]
"""The provider's name, and its id for the response."""


@dataclass(frozen=True)
class Unsettled:
    """A background response that has not been charged."""

    meter: Meter
    """Of the call that made it."""
    poll: Callable[[], Coroutine[None, None, None]]
    charge: Callable[[Meter], None]


class Responses:
    def __init__(self) -> None:
        self.unsettled: dict[ResponseId, Unsettled] = {}
        self._own: dict[ResponseId, None] = {}
        self._has_work = Event()
        self._is_closed = False

    def __contains__(self, response: ResponseId) -> bool:
        return response in self._own or response in self.unsettled

    def add(self, response: ResponseId) -> None:
        self._own[response] = None
        if len(self._own) > MAX_REMEMBERED:
            del self._own[next(iter(self._own))]

    def follow(self, response: ResponseId, unsettled: Unsettled) -> None:
        if self._is_closed or response in self.unsettled:
            unsettled.charge(unsettled.meter)
        else:
            self.unsettled[response] = unsettled
            self._has_work.set()

    def saw(self, response: ResponseId, meter: Meter) -> None:
        """Charge it, if this is the first reply to show that it has ended."""
        if meter.has_ended and (unsettled := self.unsettled.pop(response, None)):
            meter.continues(unsettled.meter)
            unsettled.charge(meter)

    def give_up(self, response: ResponseId) -> None:
        """Charge as much as it can come to, since we shall never know."""
        if unsettled := self.unsettled.pop(response, None):
            unsettled.charge(unsettled.meter)

    async def run(self) -> None:
        """Returns once closed."""
        while not self._is_closed:
            await self._has_work.wait()
            while self.unsettled:
                await sleep(POLL_INTERVAL)
                await self._poll(POLL_TIMEOUT)
            self._has_work = Event()

    async def close(self) -> None:
        self._is_closed = True
        self._has_work.set()
        if self.unsettled:
            await self._poll(LAST_POLL_TIMEOUT)
        for response in list(self.unsettled):
            self.give_up(response)

    async def _poll(self, timeout: float) -> None:
        with contained(), move_on_after(timeout):
            async with create_task_group() as tasks:
                for unsettled in self.unsettled.values():
                    tasks.start_soon(unsettled.poll)
