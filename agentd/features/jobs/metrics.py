"""How many jobs are in each state, for Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agentd.features.jobs.store import JobStore, Selection
from agentd.people.slots import People


@dataclass(frozen=True)
class JobMetrics(Collector):
    people: People
    store: JobStore

    def collect(self) -> Iterator[Metric]:
        about = "Jobs that were submitted here, and are still kept."
        family = GaugeMetricFamily("agentd_jobs", about, labels=("person", "state"))
        for person in self.people.all():
            for state, total in self.store.totals(Selection(person.uid)).items():
                family.add_metric((person.name, state), total.jobs)
        yield family
