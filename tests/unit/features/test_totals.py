import pytest

from agentd.features.limits.host import totals
from agentd.settings.schema import LimitSettings

GIB = 2**30


@pytest.mark.parametrize(
    ("settings", "host_tasks", "expected"),
    [
        ({}, 400_000, (8 * GIB, 200_000, 50_000)),
        ({}, 32_768, (8 * GIB, 16_384, 4096)),
        ({}, 4915, (8 * GIB, 4096, 4096)),
        ({}, 2048, (8 * GIB, 1792, 1792)),
        ({"tasks": 20_000, "ceiling": {"memory": "9G"}}, 32_768, (9 * GIB, 20_001, 5000)),
        ({"total_tasks": 200, "total_memory": "1G"}, 2048, (GIB, 200, 50)),
    ],
)
def test_default_totals_leave_one_session_enough_to_work(settings, host_tasks, expected):
    assert totals(LimitSettings(**settings), 10 * GIB, host_tasks) == expected
