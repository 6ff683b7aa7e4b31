"""The cluster: its hosts, and the routes by which this host's worker carries tickets and messages.

The worker is no person. These routes are all that it may call, and it can forge nothing with them.
"""

from typing import Annotated

import anyio
from fastapi import APIRouter, Depends

from agentd.api import audit
from agentd.api.peers import TheCaller, ThePeer, provided
from agentd.errors import Forbidden
from agentd.features.cluster.engine import ClusterEngine
from agentd.features.cluster.messenger import Messenger
from agentd.features.cluster.runner import Runner
from agentd.features.cluster.service import Cluster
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

router = APIRouter(prefix="/cluster", tags=["cluster"])

TheCluster = Annotated[Cluster, provided(Cluster)]
TheMessenger = Annotated[Messenger, provided(Messenger)]

_POLL_TIMEOUT = 5.0


@router.get("/key")
@audit.read
async def get_cluster_key(caller: TheCaller, cluster: TheCluster) -> HostKey:
    """Show this host's name and its public key, which other hosts list in their settings."""
    caller.require_admin("set up the cluster")
    return cluster.key()


@router.get("/hosts")
@audit.read
async def list_cluster_hosts(caller: TheCaller, cluster: TheCluster) -> list[HostInfo]:
    """Ask each host, through the queue, how it is. This one is first."""
    return await cluster.states()


@router.get("/self")
@audit.read
async def get_cluster_host(caller: TheCaller, cluster: TheCluster) -> HostInfo:
    """Show whether this host takes jobs, and how many it has. That needs no worker."""
    return await cluster.own_state()


@router.put("/draining")
@audit.change
async def set_draining(caller: TheCaller, cluster: TheCluster, request: SetDraining) -> HostInfo:
    """Have this host take no new jobs, or take them again. Those that it has go on."""
    caller.require_admin("drain a host")
    cluster.set_draining(request.draining)
    return await cluster.own_state()


@router.get("/worker")
@audit.read
async def get_worker_setup(caller: TheCaller, cluster: TheCluster) -> WorkerSetup:
    """Show how the worker reaches the server, and which uid it takes."""
    caller.require_admin("run the cluster's worker")
    return cluster.worker_setup()


async def _require_worker(peer: ThePeer, cluster: TheCluster) -> None:
    cluster.hosts.require_cluster()
    if peer.by_token or not (peer.uid == 0 or cluster.is_worker(peer.uid)):
        cause = "only the cluster's worker may call this"
        raise Forbidden("not_the_worker", cause, "see `agentctl cluster --help`")


_WORKER = [Depends(_require_worker)]


@router.post("/worker/capacity", dependencies=_WORKER)
@audit.anonymous
async def poll_capacity(peer: ThePeer, cluster: TheCluster, request: Capacity) -> Capacity:
    """Say which queues to serve, and with how many places. It waits a while for a change."""
    async with peer.while_connected():
        with anyio.move_on_after(_POLL_TIMEOUT):
            return await cluster.capacity(request)
    return request


@router.post("/worker/changes", dependencies=_WORKER)
@audit.anonymous
async def poll_queue_changes(
    peer: ThePeer, engine: Annotated[ClusterEngine, provided(ClusterEngine)], request: ChangesMade
) -> list[QueueChange]:
    """Hand out the next tickets to queue or to withdraw. It waits a while for some."""
    async with peer.while_connected():
        with anyio.move_on_after(_POLL_TIMEOUT):
            return await engine.changes(request)
    return []


@router.post("/worker/tickets", dependencies=_WORKER)
@audit.anonymous
async def take_ticket(
    peer: ThePeer, runner: Annotated[Runner, provided(Runner)], request: Sealed
) -> TicketState:
    """Run the job that a signed ticket stands for, or find it again, and wait a while for it."""
    peer.has_waited = True
    return await runner.take(request.content)


@router.post("/worker/outgoing", dependencies=_WORKER)
@audit.anonymous
async def poll_outgoing(peer: ThePeer, messenger: TheMessenger) -> list[Outgoing]:
    """Hand out sealed messages for other hosts. It waits a while for some."""
    async with peer.while_connected():
        with anyio.move_on_after(_POLL_TIMEOUT):
            return await messenger.outgoing()
    return []


@router.post("/worker/deliveries", dependencies=_WORKER, status_code=204)
@audit.anonymous
async def report_delivery(messenger: TheMessenger, request: Delivery) -> None:
    """Bring back the sealed answer to a message, or why there is none."""
    messenger.delivered(request)


@router.post("/worker/incoming", dependencies=_WORKER)
@audit.anonymous
async def receive_incoming(messenger: TheMessenger, request: Sealed) -> Sealed:
    """Verify and carry out another host's message, and answer for that host alone."""
    return Sealed(await messenger.receive(request.content))
