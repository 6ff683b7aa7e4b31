"""Carrying tickets and messages between the daemon and Temporal.

Each is a standalone activity. A ticket's lasts as long as its job, so Temporal queues it, takes
people in turn, waits out a back-off, and offers it to another host once its heartbeats stop.
"""

import asyncio
import base64
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

from temporalio import activity
from temporalio.client import ActivityFailureError, Client
from temporalio.common import ActivityIDConflictPolicy, Priority, RetryPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import (
    FixedSizeSlotSupplier,
    PollerBehaviorSimpleMaximum,
    Worker,
    WorkerTuner,
)

from agentd import __version__
from agentd.client import NoDaemon
from agentd.client.cluster import ClusterCalls
from agentd.cluster.places import Places, Poller
from agentd.errors import AgentdError
from agentd.protocol.cluster import (
    TICKET_LIFETIME,
    Capacity,
    ChangesMade,
    Delivery,
    Outgoing,
    QueueChange,
    TicketState,
    WorkerSetup,
)

T = TypeVar("T")

_RUN, _DELIVER = "agentd.run", "agentd.deliver"
_MAX_DELIVERIES = 200
_RETRY_INTERVAL = 0.5
_SOON = 0.01
"""Temporal takes a delay of zero to mean its own back-off."""

log = logging.getLogger(__name__)


class Carrier:
    def __init__(self, daemon: ClusterCalls, temporal: Client, setup: WorkerSetup) -> None:
        self._daemon = daemon
        self._temporal = temporal
        self._setup = setup
        self._timeout = timedelta(seconds=setup.timeout)
        self._places = Places()
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        inbox = Worker(
            self._temporal,
            task_queue=_inbox(self._setup.host),
            activities=[self._deliver],
            build_id=__version__,
            max_concurrent_activities=_MAX_DELIVERIES,
        )
        async with self._tasks:
            for work in (inbox.run, self._serve_queues, self._change_queues, self._send_messages):
                self._tasks.create_task(work())

    async def _serve_queues(self) -> NoReturn:
        capacity, workers = Capacity(), dict[str, Worker]()
        while True:
            capacity = await _persist(_ask, self._daemon.capacity, capacity)
            self._places.resize(capacity.places)
            for queue in workers.keys() - capacity.queues:
                self._tasks.create_task(workers.pop(queue).shutdown())
            for queue in set(capacity.queues) - workers.keys():
                workers[queue] = self._worker_for(queue)
                self._tasks.create_task(workers[queue].run())

    def _worker_for(self, queue: str) -> Worker:
        poller, unused = Poller(self._places), FixedSizeSlotSupplier(2)

        @activity.defn(name=_RUN)
        async def run(ticket: bytes) -> None:
            try:
                await self._hold(ticket, poller)
            except asyncio.CancelledError:  # the server has given up on us; the daemon goes on
                raise _failure("no longer held") from None

        return Worker(
            self._temporal,
            task_queue=queue,
            activities=[run],
            build_id=__version__,
            tuner=WorkerTuner.create_composite(
                activity_supplier=poller,
                workflow_supplier=unused,
                local_activity_supplier=unused,
                nexus_supplier=unused,
            ),
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_heartbeat_throttle_interval=self._timeout / 5,
        )

    async def _hold(self, ticket: bytes, poller: Poller) -> None:
        """The heartbeats are the daemon's answers, so they stop if either of us does."""
        with poller.holding(activity.info().priority.fairness_key or ""):
            while (state := await self._take(ticket)).pending and not state.delivering:
                activity.heartbeat()
            if state.declined:
                poller.pause()
        while state.pending:
            activity.heartbeat()
            state = await self._take(ticket)
        if state.retry_in is not None:
            why = "declined" if state.declined else "to be offered again"
            raise _failure(why, max(state.retry_in, _SOON))

    async def _take(self, ticket: bytes) -> TicketState:
        try:
            return await self._while_restarting(self._daemon.take, _as_text(ticket))
        except AgentdError as error:
            log.warning("a ticket was refused: %s", error.cause)
            raise _failure(error.cause, self._setup.timeout) from None

    async def _change_queues(self) -> NoReturn:
        made = ChangesMade()
        while True:
            changes = await _persist(_ask, self._daemon.changes, made)
            by_person = defaultdict[str, list[QueueChange]](list)
            for change in changes:
                by_person[change.person].append(change)
            await asyncio.gather(*map(self._change_in_order, by_person.values()))
            made = ChangesMade(
                queued=tuple(change.ticket for change in changes if change.content),
                withdrawn=tuple(change.ticket for change in changes if not change.content),
            )

    async def _change_in_order(self, changes: list[QueueChange]) -> None:
        for change in changes:
            await _persist(self._change, change)

    async def _change(self, change: QueueChange) -> None:
        if change.content is None:
            return await self._withdraw(change.ticket)
        await self._temporal.start_activity(
            _RUN,
            base64.b64decode(change.content),
            id=change.ticket,
            task_queue=change.queue,
            id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
            priority=Priority(fairness_key=change.person),
            schedule_to_close_timeout=timedelta(seconds=TICKET_LIFETIME),
            heartbeat_timeout=self._timeout,
            retry_policy=RetryPolicy(backoff_coefficient=1),
        )

    async def _withdraw(self, ticket: str) -> None:
        try:
            await self._temporal.get_activity_handle(ticket).terminate(reason="its job has ended")
        except RPCError as error:
            if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.FAILED_PRECONDITION):
                raise

    async def _send_messages(self) -> NoReturn:
        while True:
            for message in await _persist(_ask, self._daemon.outgoing):
                self._tasks.create_task(self._send(message))

    async def _send(self, message: Outgoing) -> None:
        """Once only: the daemon knows whether to try again."""
        timeout = timedelta(seconds=message.timeout)
        try:
            answer = await self._temporal.execute_activity(
                _DELIVER,
                base64.b64decode(message.content),
                id=message.id,
                task_queue=_inbox(message.host),
                result_type=bytes,
                schedule_to_close_timeout=timeout,
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
            delivery = Delivery(message.id, _as_text(answer))
        except ActivityFailureError as error:
            problem = error.cause.message if isinstance(error.cause, ApplicationError) else ""
            delivery = Delivery(message.id, problem=problem)
        except Exception as error:  # whoever can write to the queue can answer with anything
            delivery = Delivery(message.id, problem=f"the server says: {error}")
        with suppress(AgentdError):
            await _ask(self._daemon.delivered, delivery)

    @activity.defn(name=_DELIVER)
    async def _deliver(self, message: bytes) -> bytes:
        try:
            answer = await self._while_restarting(self._daemon.receive, _as_text(message))
        except AgentdError as error:
            raise _failure(error.cause) from None
        except asyncio.CancelledError:
            raise _failure("too late") from None
        return base64.b64decode(answer)

    async def _while_restarting(self, call: Callable[[str], T], argument: str) -> T:
        """A daemon that is back soon is not taken for a dead host."""
        for _ in range(int(self._setup.timeout / _RETRY_INTERVAL)):
            with suppress(NoDaemon):
                return await _ask(call, argument)
            await asyncio.sleep(_RETRY_INTERVAL)
        return await _ask(call, argument)


def _ask(call: Callable[..., T], *arguments: Any) -> Awaitable[T]:
    return asyncio.to_thread(call, *arguments)


async def _persist(call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Until the daemon or the server is back. Each cause is logged once."""
    logged = None
    while True:
        try:
            return await call(*arguments)
        except (AgentdError, RPCError) as error:
            if str(error) != logged:
                log.warning("%s; trying again", logged := str(error))
        await asyncio.sleep(_RETRY_INTERVAL)


def _failure(why: str, retry_in: float | None = None) -> ApplicationError:
    delay = None if retry_in is None else timedelta(seconds=retry_in)
    return ApplicationError(why, next_retry_delay=delay, category=ApplicationErrorCategory.BENIGN)


def _inbox(host: str) -> str:
    return f"agentd/inbox/{host}"


def _as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()
