"""How much of the audit log one person may fill, so that a flood can't push out the evidence."""

from collections import defaultdict
from dataclasses import dataclass, field

import anyio

from agentd.errors import TooMany

# A person may fill this share of the log in a burst, and needs this long to fill all of it.
SHARE_AT_ONCE = 1 / 16
TIME_FOR_THE_WHOLE = 7 * 86400
# What is never refused, such as a stop, is slowed to this many bytes of records a second.
TRICKLE = 1000


@dataclass
class _Bucket:
    owed: float = 0
    as_of: float = 0
    next_write: float = 0
    queue: anyio.Lock = field(default_factory=anyio.Lock)


class AuditQuota:
    """A leaky bucket for each actor. The caller must exempt administrators itself."""

    def __init__(self, log_size: int) -> None:
        self._burst = log_size * SHARE_AT_ONCE
        self._rate = log_size / TIME_FOR_THE_WHOLE
        self._buckets: defaultdict[str, _Bucket] = defaultdict(_Bucket)

    def charge(self, actor: str, size: int) -> None:
        bucket = self._bucket(actor)
        if bucket.owed > self._burst:
            bucket.next_write = max(bucket.next_write, bucket.as_of + size / TRICKLE)
        bucket.owed += size

    def require(self, actor: str) -> None:
        if (excess := self._bucket(actor).owed - self._burst) > 0:
            raise TooMany(
                "audit_ration",
                f"{actor} has filled their share of the audit log, so nothing was done",
                f"wait {excess / self._rate + 1:.0f} s, or have an administrator raise audit.size",
            )

    async def throttle(self, actor: str) -> None:
        """Throttle a record that is written even past the quota. Write it without another await."""
        bucket = self._bucket(actor)
        if bucket.owed > self._burst:
            async with bucket.queue:
                await anyio.sleep(max(bucket.next_write - anyio.current_time(), 0))

    def _bucket(self, actor: str) -> _Bucket:
        bucket, now = self._buckets[actor], anyio.current_time()
        bucket.owed, bucket.as_of = max(bucket.owed - (now - bucket.as_of) * self._rate, 0), now
        return bucket
