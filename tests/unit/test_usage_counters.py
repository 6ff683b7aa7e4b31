"""The metrics of brokered calls."""

from prometheus_client import CollectorRegistry

from agentd.features.usage.counters import MAX_MODELS, UsageCounters
from agentd.gateway.messages import Spent
from agentd.gateway.usage_store import Payer


def test_who_makes_up_names_of_models_does_not_crowd_out_a_colleagues():
    counters = UsageCounters(registry := CollectorRegistry())
    alice, bob = Payer("a", 1, "alice", 1, "shop"), Payer("b", 2, "bob", 1, "shop")
    calls = [(bob, f"made-up-{number}") for number in range(MAX_MODELS + 2)] + [(alice, "gpt-5")]
    for payer, model in calls:
        spent = Spent(session=payer.session, provider="p", day="2026-01-01", model=model, calls=1)
        counters.spent(None, payer, spent)

    def count(person, model):
        labels = {"person": person, "project": "shop", "account": "", "model": model}
        return registry.get_sample_value("agentd_model_calls_total", labels | {"priced": "no"})

    assert (count("bob", "other"), count("alice", "gpt-5")) == (2, 1)
