from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from agentd.protocol.times import parse_period

BERLIN = ZoneInfo("Europe/Berlin")
# Still Tuesday in UTC, and Wednesday in Berlin, whose clocks went forward on Sunday the 29th.
NOW = datetime(2026, 3, 31, 22, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("2026-03-03", "03-02T23:00", "03-03T23:00"),
        ("2026-03-29", "03-28T23:00", "03-29T22:00"),
        ("today", "03-31T22:00", "04-01T22:00"),
        ("wednesday", "03-31T22:00", "04-01T22:00"),
        (" Yesterday ", "03-30T22:00", "03-31T22:00"),
        ("Tuesday", "03-30T22:00", "03-31T22:00"),
        ("thu", "03-25T23:00", "03-26T23:00"),
        ("sat", "03-27T23:00", "03-28T23:00"),
        ("2026-03-03 14:00", "03-03T13:00", "03-03T13:00:01"),
        ("2026-03-03T14:00:05Z", "03-03T14:00:05", "03-03T14:00:06"),
        ("2026-03-03T14:00:05.250-05:00", "03-03T19:00:05.250", "03-03T19:00:05.251"),
        ("tuesday 9:30", "03-31T07:30", "03-31T07:30:01"),
        ("00:10", "03-31T22:10", "03-31T22:10:01"),
        ("1h30m", "03-31T21:00", "03-31T21:00"),
        ("7d", "03-24T22:30", "03-24T22:30"),
    ],
)
def test_a_text_names_a_period_in_the_given_zone(text, start, end):
    period = parse_period(text, BERLIN, NOW)
    expected = [datetime.fromisoformat(f"2026-{moment}Z") for moment in (start, end)]
    assert [period.start, period.end] == expected


def test_the_day_is_that_of_the_given_zone():
    assert parse_period("today", UTC, NOW).day == date(2026, 3, 31)
    assert parse_period("today", BERLIN, NOW).day == date(2026, 4, 1)
    assert parse_period("2026-03-04T00:30+02:00", UTC, NOW).day == date(2026, 3, 3)


@pytest.mark.parametrize(
    "text",
    ["", "7", "2h30", "2026-02-30", "03/04/2026", "soon", "today 25:00", "9999-12-31", "99999999d"],
)
def test_anything_else_is_refused_with_the_forms_that_work(text):
    with pytest.raises(ValueError, match="write one like 2026-03-31"):
        parse_period(text, BERLIN, NOW)
