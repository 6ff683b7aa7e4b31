"""The order of the steps that apply a new hooks folder."""

from collections import defaultdict
from types import SimpleNamespace

import anyio
import pytest

from agentd.errors import Conflict
from agentd.features.workspace.held_review import Held, HeldReview
from agentd.protocol.sharing import TrustItem
from agentd.sessions.records import Purpose


def test_a_writer_that_ends_during_the_listing_counts_and_starts_wait(monkeypatch):
    record = SimpleNamespace(project_id=1, read_only=False, purpose=Purpose.RUN, notes={})
    changes = SimpleNamespace(
        sessions=SimpleNamespace(live={"writer": SimpleNamespace(record=record)}),
        store=lambda *_: "store",
        locks=defaultdict(anyio.Lock),
        applying=defaultdict(anyio.Lock),
    )

    async def listing(*_):
        assert changes.applying[1].locked()
        changes.sessions.live.clear()
        return [Held(TrustItem(".git/config", "held", "seen", ""), None, None, ("hk",))]

    monkeypatch.setattr(HeldReview, "_listing", listing)
    review, project = HeldReview(changes, None, None), SimpleNamespace(id=1, name="shop")
    with pytest.raises(Conflict, match="can write"):
        anyio.run(review.decide, project, None, None, {".git/config": "seen"}, {})
