"""Sharing this host's places among the queues that it serves.

Temporal orders the tickets within a queue, and a host serves a queue for each of its projects. An
idle queue is always polled. One that has just yielded a ticket probably has more, and is polled
only for a place that is free. So a full host takes at most one ticket from a queue, gives it back,
and then leaves that queue to the other hosts.
"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

_SETTLE = 0.25
"""How long a place is kept for a poll. A queue that has tickets answers sooner."""
_PAUSE = 2.0
"""After a ticket is declined. Temporal takes a second to offer it again, and a turn that its queue
got before that would be lost."""


class Places:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._total = 0
        self._held = Counter[str]()
        self._turns = itertools.count(1)
        self._last_turn: dict[str, int] = {}
        self._waiting: list[Poller] = []
        self._promised: set[SlotPermit] = set()
        self._changed = asyncio.Event()

    @property
    def are_closed(self) -> bool:
        return not self._total

    def resize(self, total: int) -> None:
        self._total = total
        self.wake()

    @contextmanager
    def holding(self, person: str) -> Iterator[None]:
        if self._held.total() < self._total:
            self._last_turn[person] = next(self._turns)
        self._held[person] += 1
        try:
            yield
        finally:
            self._held[person] -= 1
            self.wake()

    async def wait_for_turn(self, poller: "Poller", permit: SlotPermit) -> None:
        """The queue whose last ticket was for the person with the fewest places goes first."""
        self._waiting.append(poller)
        try:
            while poller.is_paused or not self._has_free() or self._next() is not poller:
                await self.changed()
        finally:
            self._waiting.remove(poller)
            self.wake()
        self._promised.add(permit)
        self.loop.call_later(_SETTLE, self.settle, permit)

    def settle(self, permit: SlotPermit) -> None:
        self._promised.discard(permit)
        self.wake()

    async def changed(self) -> None:
        await self._changed.wait()

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _has_free(self) -> bool:
        return self._held.total() + len(self._promised) < self._total

    def _next(self) -> "Poller":
        return min((each for each in self._waiting if not each.is_paused), key=self._rank)

    def _rank(self, poller: "Poller") -> tuple[int, int]:
        person = poller.last_person or ""
        return self._held[person], self._last_turn.get(person, 0)


@dataclass(eq=False)
class Poller(CustomSlotSupplier):
    """Says when one queue may be polled. It has one poll at a time."""

    places: Places
    last_person: str | None = None
    """Whose ticket its last poll yielded. None if the queue was idle."""
    _poll: SlotPermit | None = None
    is_paused: bool = False

    @contextmanager
    def holding(self, person: str) -> Iterator[None]:
        with self.places.holding(person):
            self._end_poll(self._poll, person)
            yield

    def pause(self) -> None:
        def resume() -> None:
            self.is_paused = False
            self.places.wake()

        self.is_paused = True
        self.places.loop.call_later(_PAUSE, resume)

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while self._poll:
            await self.places.changed()
        permit = SlotPermit()
        if self.last_person is not None or self.places.are_closed:
            await self.places.wait_for_turn(self, permit)
        self._poll = permit
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        return None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """`holding` follows, which knows whose ticket it is."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        """The SDK calls this from a thread of its own."""
        with suppress(RuntimeError):  # the loop has closed
            self.places.loop.call_soon_threadsafe(self._end_poll, ctx.permit, None)

    def _end_poll(self, permit: SlotPermit | None, person: str | None) -> None:
        if permit and permit is self._poll:
            self._poll, self.last_person = None, person
            self.places.settle(permit)
