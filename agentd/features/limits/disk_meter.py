"""Deciding from a person's measurements whether their sessions have to be stopped.

A limit that an administrator has set is the person's own, so any growth past it stops them. The
default one only keeps the last of the disk free, and anybody's writes can put a person over it. So
it stops only somebody who is taking that room themselves.
"""

import math
from dataclasses import dataclass
from pathlib import Path

from agentd.features.limits.disk_usage import Unit

_FILLERS = 4
"""How many people can fill a disk at the same pace, and each still count as the cause."""


@dataclass(frozen=True)
class Room:
    free: int
    set_limit: float = math.inf
    has_default: bool = True

    @property
    def is_limited(self) -> bool:
        return self.has_default or self.set_limit < math.inf

    def limit(self, unit: Unit, used: int) -> float:
        if not self.has_default:
            return self.set_limit
        possible = used + self.free
        default = max(possible - min(possible / 5, unit.headroom), unit.least_limit)
        return min(self.set_limit, default)

    def allowed_growth(self, unit: Unit, used: int) -> int:
        """For somebody who is over. Under the default, it is half of what was left."""
        return unit.slack if used > self.set_limit else max(unit.slack, self.free)


@dataclass
class Meter:
    disk: Path
    unit: Unit
    used: int | None = None
    limit: float = math.inf
    lost: int = 0
    """By the whole disk, since the last measurement began."""
    baseline: int = 0
    """Over the limit, growth is counted from here."""
    free_at_baseline: int = 0

    @property
    def is_over(self) -> bool:
        return self.used is not None and self.used > self.limit

    def may_have_to_stop(self, room: Room) -> bool:
        if self.used is None:
            return True
        most = self.used + self.lost
        allowed = self.baseline + room.allowed_growth(self.unit, most)
        return most > max(room.limit(self.unit, most), allowed)

    def record(self, used: int, room: Room, lost_meanwhile: int) -> bool:
        """Returns whether the person has to be stopped."""
        is_over_set_limit = used > room.set_limit
        if self.used is None:
            self.baseline = used - self.lost if is_over_set_limit else used
            self.free_at_baseline = room.free
        self.used, self.limit, self.lost = used, room.limit(self.unit, used), lost_meanwhile
        growth = used - self.baseline
        is_cause = is_over_set_limit or _FILLERS * growth >= self.free_at_baseline - room.free
        has_grown = growth > room.allowed_growth(self.unit, used)
        if has_grown or growth < 0 or not is_cause or not self.is_over:
            self.baseline, self.free_at_baseline = used, room.free
        return has_grown and is_cause and self.is_over
