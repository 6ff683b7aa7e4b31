"""Calls about the cluster, and those of its worker."""

from agentd.client.connection import Calls
from agentd.protocol.cluster import (
    Capacity,
    ChangesMade,
    Delivery,
    HostInfo,
    HostKey,
    Outgoing,
    QueueChange,
    Sealed,
    SetDraining,
    TicketState,
    WorkerSetup,
)


class ClusterCalls(Calls):
    def key(self) -> HostKey:
        return self._call(HostKey, "GET", "/cluster/key")

    def hosts(self) -> list[HostInfo]:
        return self._call(list[HostInfo], "GET", "/cluster/hosts")

    def this_host(self) -> HostInfo:
        return self._call(HostInfo, "GET", "/cluster/self")

    def set_draining(self, draining: bool) -> HostInfo:
        return self._call(HostInfo, "PUT", "/cluster/draining", SetDraining(draining))

    def worker_setup(self) -> WorkerSetup:
        return self._call(WorkerSetup, "GET", "/cluster/worker")

    def capacity(self, known: Capacity) -> Capacity:
        return self._call(Capacity, "POST", "/cluster/worker/capacity", known)

    def changes(self, made: ChangesMade) -> list[QueueChange]:
        return self._call(list[QueueChange], "POST", "/cluster/worker/changes", made)

    def take(self, ticket: str) -> TicketState:
        return self._call(TicketState, "POST", "/cluster/worker/tickets", Sealed(ticket))

    def outgoing(self) -> list[Outgoing]:
        return self._call(list[Outgoing], "POST", "/cluster/worker/outgoing")

    def delivered(self, delivery: Delivery) -> None:
        self._call(object, "POST", "/cluster/worker/deliveries", delivery)

    def receive(self, message: str) -> str:
        return self._call(Sealed, "POST", "/cluster/worker/incoming", Sealed(message)).content
