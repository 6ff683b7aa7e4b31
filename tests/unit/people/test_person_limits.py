from contextlib import closing
from types import SimpleNamespace

import pytest

from agentd.errors import Invalid
from agentd.people.groups import Groups
from agentd.people.limits import Limit, PersonLimits, amended
from agentd.protocol.groups import LIMITS, show_limit
from agentd.settings.schema import LimitValues, OwnLimits, Settings
from agentd.store.database import open_database

BOB, GIB = 70001, 2**30


@pytest.fixture
def database(tmp_path):
    with closing(open_database(tmp_path / "agentd.db")) as opened:
        columns = "uid, gid, name, admin, git_name, git_email"
        opened.execute(f"INSERT INTO people ({columns}) VALUES (?, 1, 'bob', 0, '', '')", (BOB,))
        yield opened


def test_each_limit_is_the_persons_own_or_their_groups_highest_or_the_settings(database):
    settings = Settings(limits={"memory": "4G", "idle": "1h", "ceiling": {"memory": "8G"}})
    limits, groups = PersonLimits(database, SimpleNamespace(settings=settings)), Groups(database)
    groups.add("builders", [BOB], OwnLimits(memory="16G", cpu=2, tasks=100))
    groups.add("interns", [BOB], OwnLimits(memory="9G", cpu=2.5, tasks=900))
    groups.add("others", [], OwnLimits(memory="64G", idle="9h"))
    limits.set_own(BOB, OwnLimits(tasks=50))

    assert [limits.of(BOB, name) for name in ("tasks", "memory", "cpu", "idle", "disk")] == [
        Limit("tasks", 50, "bob"),
        Limit("memory", 16 * GIB, "@builders"),
        Limit("cpu", 2.5, "@interns"),
        Limit("idle", 3600),
        Limit("disk", None),
    ]
    assert limits.of(BOB + 1, "memory") == Limit("memory", 4 * GIB)


def test_every_limit_of_a_session_can_be_set_for_a_person():
    assert set(LimitValues.model_fields) < set(OwnLimits.model_fields) == set(LIMITS)


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.parametrize("value", [0, -1, 10**30, float("inf"), float("nan")])
def test_a_value_that_cannot_be_enforced_is_refused_by_its_name(name, value):
    with pytest.raises(Invalid) as refusal:
        amended({name: value})
    assert refusal.value.code == "out_of_range" and refusal.value.cause.startswith(name)


@pytest.mark.parametrize(
    ("name", "typed"),
    [("disk", "1536M"), ("idle", "90s"), ("timeout", "0.5s"), ("daily_time", "36h")],
)
def test_a_limit_is_shown_as_it_is_typed(name, typed):
    assert show_limit(name, getattr(OwnLimits(**{name: typed}), name)) == typed
