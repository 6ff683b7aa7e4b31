"""How much of the audit log one person may fill, so that a flood can't push out the evidence."""

from collections import defaultdict
from dataclasses import dataclass, field

import anyio

from agentd.errors import TooMany

# Of the log: a person may fill this much at once, and the whole in this long.
SHARE_AT_ONCE = 1 / 16
TIME_FOR_THE_WHOLE = 7 * 86400
# What is never refused, such as a stop, is slowed to this many bytes of records a second.
TRICKLE = 1000


@dataclass
class _Usage:
    owed: float = 0
    as_of: float = 0
    next_turn: float = 0
    queue: anyio.Lock = field(default_factory=anyio.Lock)


class AuditQuota:
    """A leaky bucket for each actor. It is for the caller to let administrators off."""

    def __init__(self, log_size: int) -> None:
        self._most = log_size * SHARE_AT_ONCE
        self._rate = log_size / TIME_FOR_THE_WHOLE
        self._tabs: defaultdict[str, _Usage] = defaultdict(_Usage)

    def charge(self, actor: str, size: int) -> None:
        tab = self._tab(actor)
        if tab.owed > self._most:
            tab.next_turn = max(tab.next_turn, tab.as_of + size / TRICKLE)
        tab.owed += size

    def require(self, actor: str) -> None:
        if (excess := self._tab(actor).owed - self._most) > 0:
            raise TooMany(
                "audit_ration",
                f"{actor} has filled their share of the audit log, so nothing was done",
                f"wait {excess / self._rate + 1:.0f} s, or have an administrator raise audit.size",
            )

    async def wait_turn(self, actor: str) -> None:
        """For a record that is written however much is owed. Write it with no await between."""
        tab = self._tab(actor)
        if tab.owed > self._most:
            async with tab.queue:
                await anyio.sleep(max(tab.next_turn - anyio.current_time(), 0))

    def _tab(self, actor: str) -> _Usage:
        tab, now = self._tabs[actor], anyio.current_time()
        tab.owed, tab.as_of = max(tab.owed - (now - tab.as_of) * self._rate, 0), now
        return tab
