"""Prometheus counters of the brokered calls, since the daemon started."""

from collections import defaultdict

from prometheus_client import CollectorRegistry, Counter

from agentd.gateway.messages import Spent
from agentd.gateway.usage_store import Payer
from agentd.sessions.records import Record

MAX_MODELS = 50
"""For each person, since a session can make up names."""
_LABELS = "person", "project", "account", "model"


class UsageCounters:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"agentd_{name}", about, (*_LABELS, *labels), registry=registry)

        self._calls = counter("model_calls", "Brokered calls.", "priced")
        self._tokens = counter("tokens", "Their tokens: input, cached or output.", "kind")
        self._cost = counter("cost_dollars", "The cost of those that are priced.")
        self._models = defaultdict[int, set[str]](set)

    def spent(self, record: Record, payer: Payer, new: Spent) -> None:
        if len(models := self._models[payer.uid]) < MAX_MODELS:
            models.add(new.model)
        model = new.model if new.model in models else "other"
        labels = payer.person, payer.project, payer.account or "", model
        for kind in ("input", "cached", "output"):
            self._tokens.labels(*labels, kind).inc(getattr(new, kind))
        if new.priced:
            self._calls.labels(*labels, "yes").inc(new.priced)
            self._cost.labels(*labels).inc(new.cost)
        if new.calls > new.priced:
            self._calls.labels(*labels, "no").inc(new.calls - new.priced)
