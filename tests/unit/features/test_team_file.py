"""The team's file can say all that the single commands can."""

from dataclasses import fields

import pytest

from agentd.errors import Invalid
from agentd.features.team import text
from agentd.features.team.mistakes import Mistakes
from agentd.features.team.schema import DefaultsTable, LimitsTable
from agentd.protocol.defaults import SECRETS, Defaults
from agentd.protocol.groups import LIMITS


def test_every_limit_and_every_default_that_can_reach_a_colleague_has_a_key():
    assert set(LimitsTable.model_fields) == set(LIMITS)
    shared = {field.name for field in fields(Defaults)} - set(SECRETS)
    assert set(DefaultsTable.model_fields) == shared | {"keep_env"}


def test_amounts_can_be_written_as_on_the_command_line():
    file = """[people.bob]
        budget.daily = { usd = "$1,500", tokens = "20M" }
        limits = { daily_tokens = "1.5M", max_tokens = "500k" }"""
    assert text.parse(file, Mistakes()).plain()["people"]["bob"] == {
        "budget": {"daily": {"usd": 1500, "tokens": 20_000_000}},
        "limits": {"daily_tokens": 1_500_000, "max_tokens": 500_000},
    }


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ('default_account = "team"', "before the first [table]"),
        ("budget = 200", "write budget.monthly.usd = 200"),
        ('budget.daily.tokens = "lots"', "write one like 500000 or 20M"),
    ],
)
def test_a_common_slip_is_told_how_to_write_it(line, remedy):
    text.parse(f"[people.bob]\n{line}", mistakes := Mistakes())
    with pytest.raises(Invalid) as refused:
        mistakes.raise_any()
    assert refused.value.cause.startswith(f"people.bob.{line.split()[0]}: ")
    assert remedy in refused.value.cause
