"""The order of the start pipeline, seen through stand-ins that only note each call."""

import dataclasses
import inspect
import typing
from unittest import mock

import pytest

from agentd.errors import Forbidden
from agentd.features.agents.command import Opening
from agentd.features.start import Pipeline
from agentd.protocol.sessions import StartSession

REFUSING = [
    "limits.require_room",
    "limits.choose",
    "budgets.admit",
    "egress.check",
    "forwards.check",
    "ssh_agent.check",
    "grants.add_requested",
    "secrets.check",
    "logins.choose",
    "binaries.provide",
    "worktrees.verify",
    "crews.verify",
    "command.claim_conversation",
]
SLOW = {"worktrees.enter", "checkpoints.take_first", "logins.lend", "egress.connect"}


class Traced:
    def __init__(self, refusing=None):
        self.calls, self._refusing = [], refusing
        kinds = typing.get_type_hints(Pipeline)
        parts = {
            f.name: self._stand_in(f.name, kinds[f.name]) for f in dataclasses.fields(Pipeline)
        }
        parts["starter"].admission = mock.Mock(check_mounts=mock.AsyncMock())
        self.pipeline = Pipeline(**parts)

    def _stand_in(self, name, kind):
        part = mock.create_autospec(kind, instance=True)
        for method, _ in inspect.getmembers(kind, inspect.isfunction):
            if not method.startswith("_"):
                getattr(part, method).side_effect = self._noting(f"{name}.{method}")
        return part

    def _noting(self, call):
        def note(*_, **__):
            self.calls.append(call)
            if call == self._refusing:
                raise Forbidden("refused", call, "")
            return mock.MagicMock()

        return note

    async def launch(self):
        ctx = mock.MagicMock(request=StartSession())
        with mock.patch("agentd.features.start.behind"):
            await self.pipeline.launch(ctx, mock.MagicMock(), Opening())
        return self.calls


@pytest.mark.parametrize("refusing", REFUSING)
async def test_a_refusal_comes_before_anything_slow(refusing):
    traced = Traced(refusing)
    with pytest.raises(Forbidden, match=refusing):
        await traced.launch()
    assert not SLOW & set(traced.calls)


async def test_the_checks_on_mounts_come_last_and_the_audit_record_before_the_launch():
    calls = await Traced().launch()
    assert set(calls) > SLOW
    assert calls[calls.index("overlays.cover") + 1 :] == [
        "worktrees.verify",
        "crews.verify",
        "crews.mask_folder",
        "guards.apply",
        "file_grants.follow",
        "starter.plan",
        "audit.require_start",
        "starter.launch",
        "agent_monitor.watch",
        "durations.labels",
    ]


async def test_the_first_checkpoint_is_of_the_worktree_and_precedes_our_own_text():
    calls = await Traced().launch()
    order = ["worktrees.enter", "checkpoints.take_first", "prompts.provide"]
    assert [call for call in calls if call in order] == order
