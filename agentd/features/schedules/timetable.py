"""The times that a cron expression names in a time zone."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from agentd.errors import Invalid

_MAX_LENGTH = 200
_NICKNAMES = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_zones = cache(available_timezones)


@dataclass(frozen=True)
class Timetable:
    cron: str | None
    """Without one, it has no times."""
    timezone: str

    def after(self, moment: float) -> Iterator[float]:
        if self.cron is None:
            return
        start = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        for time in CronSim(self._fields, start):
            # From within an hour that is being repeated, cronsim names times in its first pass.
            if time.timestamp() > moment:
                yield time.timestamp()

    def next_after(self, moment: float) -> float | None:
        return next(self.after(moment), None)

    def check(self, now: float) -> None:
        if self.timezone not in _zones():
            cause = f"there is no time zone {self.timezone[:80]!r}"
            raise Invalid("bad_timezone", cause, "name one like Europe/Berlin, or UTC")
        if self.cron is not None and (fault := self._fault(now)):
            remedy = "give minute, hour, day, month and weekday, like '30 2 * * mon-fri', or @daily"
            raise Invalid("bad_cron", f"the cron expression {self.cron[:80]!r} {fault}", remedy)

    def _fault(self, now: float) -> str | None:
        if len(self._fields) > _MAX_LENGTH:
            return f"is over {_MAX_LENGTH} characters long"
        if len(self._fields.split()) != 5:
            return "does not have five fields"
        try:
            return None if self.next_after(now) else "names no time that will ever come"
        except CronSimError as error:
            return f"has a {str(error).lower()}"

    @property
    def _fields(self) -> str:
        assert self.cron is not None
        return _NICKNAMES.get(self.cron.lower(), self.cron)
