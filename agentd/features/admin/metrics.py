"""The daemon's figures, for Prometheus. Labels are never a session's id, so series stay few."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agentd import __version__
from agentd.confine import cgroups
from agentd.gateway.usage_store import UsageStore, day_of
from agentd.gateway.vault import Holder
from agentd.people.slots import People
from agentd.projects.registry import Projects
from agentd.protocol.daemon import Event
from agentd.protocol.secrets import Scope
from agentd.sessions.registry import Sessions
from agentd.settings import Config

Labels = tuple[str, ...]


class Metrics(Collector):
    def __init__(
        self,
        config: Config,
        people: People,
        projects: Projects,
        sessions: Sessions,
        usage_store: UsageStore,
        registry: CollectorRegistry,
    ) -> None:
        self._config = config
        self._people = people
        self._projects = projects
        self._sessions = sessions
        self._usage = usage_store
        self._events = Counter[Labels]()
        self._endings = Counter[Labels]()
        self._registry = registry
        self._registry.register(self)
        # Prefixed, so as not to collide with node_exporter's own when it serves them from a file.
        ProcessCollector(namespace="agentd", registry=registry)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def count(self, event: Event) -> None:
        self._events[event.type,] += 1
        if event.type == "session.exited":
            by_itself = "success" if event.data["exit_code"] == 0 else "failure"
            self._endings[event.data["ended_by"] or by_itself,] += 1

    def collect(self) -> Iterator[Metric]:
        people = self._people.all()
        free = shutil.disk_usage(self._config.settings.state_dir).free
        yield _gauge("build_info", "Always 1.", ("version",), {(__version__,): 1})
        yield _gauge("people", "People with a slot.", (), {(): len(people)})
        yield _gauge("projects", "Registered projects.", (), {(): len(self._projects.all())})
        yield _gauge("state_free_bytes", "Free space for the state folder.", (), {(): free})
        today = day_of(time.time())
        tokens: dict[Labels, float] = {
            (person.name,): self._usage.spend_of(Holder(Scope.PERSON, person.uid), today).tokens
            for person in people
        }
        yield _gauge("tokens_today", "Brokered tokens since midnight UTC.", ("person",), tokens)
        yield from self._live_sessions()
        yield _counter("events", "Events, by type.", ("type",), self._events)
        yield _counter("sessions_ended", "Sessions that have ended.", ("cause",), self._endings)

    def _live_sessions(self) -> Iterator[Metric]:
        counts, memory = Counter[Labels](), Counter[Labels]()
        cpu: dict[Labels, float] = {}
        for session in self._sessions.listed():
            record = session.record
            whose = record.person, record.project
            counts[(*whose, record.request.agent, session.state.value)] += 1
            usage = cgroups.usage(session.cgroups)
            if usage.memory is not None:
                memory[whose] += usage.memory
            if usage.cpu_seconds is not None:
                cpu[whose] = cpu.get(whose, 0) + usage.cpu_seconds
        names = "person", "project"
        yield _gauge("sessions", "Live sessions.", (*names, "agent", "state"), counts)
        yield _gauge("sessions_memory_bytes", "Memory of the live sessions.", names, memory)
        yield _gauge("sessions_cpu_seconds", "CPU time of the live sessions.", names, cpu)


def _gauge(name: str, about: str, labels: Labels, values: Mapping[Labels, float]) -> Metric:
    family = GaugeMetricFamily(f"agentd_{name}", about, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _counter(name: str, about: str, labels: Labels, values: Mapping[Labels, float]) -> Metric:
    family = CounterMetricFamily(f"agentd_{name}", about, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
