"""The team's file can say all that the single commands can."""

from dataclasses import fields

from agentd.features.team.schema import DefaultsTable, LimitsTable
from agentd.protocol.defaults import SECRETS, Defaults
from agentd.protocol.groups import LIMITS


def test_every_limit_and_every_default_that_can_reach_a_colleague_has_a_key():
    assert set(LimitsTable.model_fields) == set(LIMITS)
    shared = {field.name for field in fields(Defaults)} - set(SECRETS)
    assert set(DefaultsTable.model_fields) == shared | {"keep_env"}
