"""Days and times, as people type them for the ends of a range."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from agentd.protocol.units import parse_duration

FORMS = "2026-03-31, '2026-03-31 14:00', today, yesterday, tuesday, 2h or 7d"

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_TIME = re.compile(r"(?P<day>[\d-]{10}|[a-z]+?)?(?:(?:^|t| +)(?P<time>\d\d?:.+))?")
_TICK = timedelta(milliseconds=1)


@dataclass(frozen=True)
class Period:
    """What a text names: a whole day, a whole second, or a moment.

    --since takes its start and --until its end, so both include it. The end is not part of it.
    """

    start: datetime
    end: datetime

    @property
    def day(self) -> date:
        """The day that it lies in, in the zone that it was read in."""
        return self.start.date()

    @property
    def is_whole_day(self) -> bool:
        return self.end - self.start > timedelta(seconds=1)


def parse_period(text: str, zone: tzinfo | None, now: datetime | None = None) -> Period:
    """Read one of FORMS in `zone`, or in the caller's own if that is None. Raises ValueError.

    A weekday is the latest of that name, which may be today. A span counts back from now. A time
    may have an offset of its own, and is today's if it has no day.
    """
    now = (now or datetime.now(UTC)).astimezone(zone)
    try:
        start, end = _bounds(text.strip().lower(), zone, now)
        return Period(start.astimezone(zone), end.astimezone(zone))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a day or a time; write one like {FORMS}") from None


def _bounds(text: str, zone: tzinfo | None, now: datetime) -> tuple[datetime, datetime]:
    if re.fullmatch(r"[\d.]+[smhd].*(?<!\d)", text):
        moment = now.astimezone(UTC) - timedelta(seconds=parse_duration(text))
        return moment, moment
    if not (text and (parts := _DAY_AND_TIME.fullmatch(text))):
        raise ValueError(text)
    day = _day(parts["day"] or "today", now.date())
    if not parts["time"]:
        # The next midnight is not always 24 hours on.
        midnight = time(tzinfo=zone)
        return datetime.combine(day, midnight), datetime.combine(day + timedelta(1), midnight)
    clock = time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", parts["time"].upper()))
    moment = datetime.combine(day, clock, clock.tzinfo or zone).astimezone(UTC)
    return moment, moment + (_TICK if "." in text else timedelta(seconds=1))


def _day(word: str, today: date) -> date:
    if word == "today":
        return today
    if word == "yesterday":
        return today - timedelta(1)
    for number, name in enumerate(_WEEKDAYS):
        if word in (name, name[:3]):
            return today - timedelta((today.weekday() - number) % 7)
    return date.fromisoformat(word)
