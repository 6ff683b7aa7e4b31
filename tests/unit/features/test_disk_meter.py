from pathlib import Path

import pytest

from agentd.features.limits import disk_usage
from agentd.features.limits.disk_meter import Meter, Room
from agentd.features.limits.disk_usage import BYTES


def stopped(*readings, lost=0, **limits):
    """Each reading is what she uses and what is free, in MiB."""
    meter = Meter(Path("/"), BYTES, lost=lost << 20)
    return [meter.record(used << 20, Room(free << 20, **limits), 0) for used, free in readings]


@pytest.mark.parametrize(
    "readings",
    [
        [(40_000, 45_000), (40_000, 9100), (40_009, 9091)],
        [(40_000, 45_000), (40_000, 1000), (40_300, 700)],
        [(40_000, 45_000), (40_500, 0)],
        [(40_000, 1500), (40_100, 1400), (40_100, 10)],
        [(0, 100_000), (95_000, 5000)],
        [(40_000, 0)],
    ],
    ids=["tight", "tighter", "filled by another", "filled later", "room left", "first look"],
)
def test_the_default_limit_spares_whoever_is_not_filling_the_disk(readings):
    assert not any(stopped(*readings, lost=100))


def test_it_stops_whoever_takes_half_of_the_last_room():
    assert stopped((0, 100_000), (99_000, 1000)) == [False, True]
    after_another = (40_000, 45_000), (40_000, 1000), (40_300, 700), (40_600, 400)
    assert stopped(*after_another) == [False, False, False, True]


def test_past_a_set_limit_only_growth_stops():
    readings = (200, 9000), (205, 5000), (220, 100)
    assert stopped(*readings, set_limit=100 << 20) == [False, False, True]


async def test_a_du_that_fails_is_not_taken_for_an_empty_home(tmp_path, monkeypatch):
    (tmp_path / "du").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OSError, match="no total"):
        await disk_usage.measure(BYTES, tmp_path, [tmp_path], [])
