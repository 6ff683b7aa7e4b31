"""The figures that are recorded as things happen. No label is a name that a session can choose."""

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from agentd.protocol.daemon import Event
from agentd.protocol.sessions import State

# In seconds.
_QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SLOW = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_LONG = (1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)


class Instruments:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.requests = self._histogram("request", "API requests.", _QUICK, "operation")
        self.starts = self._histogram("session_start", "Sessions' starts.", _SLOW, "kind")
        self.checkpoints = self._histogram("checkpoint", "Checkpoints.", _SLOW)
        self._turns = self._histogram("turn", "Agents' work on a turn.", _LONG, "agent")
        self.notifications = Counter(
            "agentd_notifications",
            "Attempts to deliver a notification.",
            ("channel", "result"),
            registry=self.registry,
        )
        self._open_turns: dict[str, tuple[float, float | None]] = {}
        """By session: how long it has worked, and since when it is working again, if it is."""

    def hear(self, event: Event) -> None:
        """Time each turn by its session's states. A wait for a human does not count."""
        if event.type not in ("session.state", "session.exited") or event.session is None:
            return
        worked, since = self._open_turns.pop(event.session, (0, None))
        worked += 0 if since is None else event.at - since
        if (state := event.data["state"]) in (State.WORKING, State.WAITING):
            self._open_turns[event.session] = worked, event.at if state == State.WORKING else None
        elif worked > 0:
            self._turns.labels(event.data["agent"]).observe(worked)

    def _histogram(
        self, name: str, about: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        name = f"agentd_{name}_duration_seconds"
        return Histogram(name, about, labels, registry=self.registry, buckets=buckets)
