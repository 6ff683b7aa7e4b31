"""Searching a project's folder, off the event loop: its owner decides how long that takes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import anyio

from agentd.projects import guard_mounts, guards, trust
from agentd.projects.guard_mounts import GuardScan, Rules

T = TypeVar("T")


class GuardScanner:
    """A person gets one thread at a time, so that their searches queue behind each other."""

    def __init__(self) -> None:
        self._threads: defaultdict[int, anyio.CapacityLimiter] = defaultdict(
            partial(anyio.CapacityLimiter, 1)
        )

    async def scan(
        self, uid: int, root: int, rules: Rules, accepted: trust.Acceptances
    ) -> GuardScan:
        def is_accepted(item: trust.Item) -> bool:
            return anyio.from_thread.run_sync(accepted.includes, item)  # the database is the loop's

        return await self._run(uid, partial(guard_mounts.scan, root, rules, is_accepted))

    async def needing_trust(self, uid: int, root: int, rules: Rules) -> list[trust.Item]:
        return await self._run(uid, partial(guard_mounts.needing_trust, root, rules))

    async def with_secrets_listed(self, uid: int, root: int, rules: Rules) -> Rules:
        """Rules that hide the same files for now, and need no search."""
        if not rules.hide_secrets:
            return rules
        found = await self._run(uid, partial(guards.secrets_files, root))
        return replace(rules, hide=(*rules.hide, *found), hide_secrets=False)

    async def _run(self, uid: int, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, limiter=self._threads[uid])
