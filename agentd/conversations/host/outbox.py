"""One session's reports, kept until a supervisor has stored them."""

from collections import deque
from collections.abc import Callable

import anyio

from agentd.conversations.messages import Batch, Item

MAX_BACKLOG = 4 * 2**20
"""With this much unstored, as while no supervisor runs, the agent is left to wait on its pipe."""
MAX_BATCH = 16 * 1024
"""A larger report goes alone."""


class Outbox:
    def __init__(self, session: str, post: Callable[[Batch], None]) -> None:
        self.session = session
        self._post = post
        self._items: deque[tuple[Item, int]] = deque()
        self._size = 0
        self._stored = 0
        self._is_under_way = False
        self._shrank = anyio.Event()

    def add(self, item: Item) -> int:
        """Returns roughly its size."""
        size = len(repr(item))
        self._items.append((item, size))
        self._size += size
        if not self._is_under_way:
            self.send_again()
        return size

    async def room(self) -> None:
        while self._size > MAX_BACKLOG:
            self._shrank = anyio.Event()
            await self._shrank.wait()

    def acknowledge(self, count: int) -> None:
        while self._stored < count:
            self._size -= self._items.popleft()[1]
            self._stored += 1
        self._shrank.set()
        self.send_again()

    def send_again(self) -> None:
        """Send the oldest reports that are not known to be stored."""
        items, total = list[Item](), 0
        for item, size in self._items:
            if (total := total + size) > MAX_BATCH and items:
                break
            items.append(item)
        self._is_under_way = bool(items)
        if items:
            self._post(Batch(session=self.session, before=self._stored, items=tuple(items)))
