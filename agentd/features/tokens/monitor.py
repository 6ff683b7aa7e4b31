"""Ending all that is open with a token, once it has expired or is revoked."""

import math
import time
from collections.abc import Callable

import anyio
import anyio.abc

from agentd.people.tokens import Token, TokenStore
from agentd.protocol.daemon import Event
from agentd.sessions import revocation
from agentd.sessions.hooks import Service
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session

_MAX_SLEEP = 60.0
"""Expiry is by the wall clock, which may be set while we sleep."""


class TokenMonitor(Service):
    def __init__(self, store: TokenStore, sessions: Sessions, tasks: anyio.abc.TaskGroup) -> None:
        self._store = store
        self._sessions = sessions
        self._tasks = tasks
        self._next_expiry = math.inf
        self._sleep = anyio.CancelScope()
        self.observers: list[Callable[[], None]] = []
        """Called when a token may have ended. They neither wait nor raise."""

    async def recovered(self, live: list[Session]) -> None:
        self.sweep()
        self._tasks.start_soon(self._run)

    def expect(self, token: Token) -> None:
        if token.expires_at < self._next_expiry:
            self._next_expiry = token.expires_at
            self._sleep.cancel()

    def notice(self, event: Event) -> None:
        """Tokens end with their login or identity, or their maker's rights."""
        if event.type.startswith("person."):
            self.sweep()

    def sweep(self) -> None:
        self._next_expiry = self._store.next_expiry()  # first, so that none expires unseen
        for observer in self.observers:
            observer()
        revocation.end_token_access(self._sessions, self._has_ended, self._tasks)

    def _has_ended(self, token_id: str) -> bool:
        return self._store.by_id(token_id) is None

    async def _run(self) -> None:
        while True:
            with anyio.CancelScope() as self._sleep:
                left = max(self._next_expiry - time.time(), 0)
                await anyio.sleep(left if left == math.inf else min(left, _MAX_SLEEP))
            if time.time() >= self._next_expiry:
                self.sweep()
