"""From the daemon's events to the outbox, and from there out, with a task for each queue."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import anyio
import anyio.abc
import structlog
from prometheus_client import Counter

from agentd.features.notifications.kinds import Kinds, Notification
from agentd.features.notifications.outbox import (
    MAX_PENDING,
    NOBODY,
    Channel,
    Outbox,
    Pending,
    Queue,
)
from agentd.features.notifications.sender import NotDelivered, Sender
from agentd.features.notifications.waits import Waits
from agentd.people.slots import People, Person
from agentd.protocol.daemon import Event
from agentd.protocol.notifications import DeliveryFailure
from agentd.sessions.hooks import Service
from agentd.sessions.session import Session
from agentd.settings import Config

log = structlog.get_logger()

MAX_BACKOFF = 3600.0
GIVE_UP_AFTER = 86400.0
_FULL_DISK_INTERVAL = 5.0
# A new daemon has to learn again which sessions wait.
_STATES_KNOWN_AFTER = 30.0
_RECHECK_INTERVAL = 1.0


class Dispatcher(Service):
    def __init__(
        self,
        config: Config,
        kinds: Kinds,
        outbox: Outbox,
        sender: Sender,
        waits: Waits,
        people: People,
        results: Counter,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._config = config
        self._kinds = kinds
        self._outbox = outbox
        self._sender = sender
        self._waits = waits
        self._people = people
        self._results = results
        self._tasks = tasks
        self._wakeups: dict[Queue, anyio.Event] = {}
        """Of the queues that have a task."""
        self._waiting = outbox.waiting_sessions()
        """The sessions that may have a wait in the outbox."""
        self._is_serving = False
        self._are_states_known = False

    def hear(self, event: Event) -> None:
        if event.session and event.type in ("session.state", "session.exited"):
            self._withdraw_if_over(event.session)
        if notification := self._kinds.of(event):
            queues = [Queue(uid, Channel.PERSONAL) for uid in notification.people]
            first = next(iter(notification.people), NOBODY)
            for queue in (*queues, Queue(first, Channel.COMMAND), Queue(first, Channel.WEBHOOK)):
                if self._is_wanted(queue, notification):
                    self._add(queue, notification)

    async def recovered(self, live: list[Session]) -> None:
        self._is_serving = True
        self._tasks.start_soon(self._withdraw_stale)
        for queue in self._outbox.queues():
            self.wake(queue)

    async def close(self, *, sessions_remain: bool) -> None:
        self._is_serving = False

    def wake(self, queue: Queue) -> None:
        """Something in it may be due sooner than its task knows."""
        if queue in self._wakeups:
            self._wakeups[queue].set()
        else:
            self._wakeups[queue] = anyio.Event()
            self._tasks.start_soon(self._serve, queue)

    async def _withdraw_stale(self) -> None:
        """No event tells of a wait that ended while no daemon ran, if the state is now unclear."""
        await anyio.sleep(_STATES_KNOWN_AFTER)
        self._are_states_known = True
        for session in list(self._waiting):
            self._withdraw_if_over(session)

    def _withdraw_if_over(self, session: str) -> None:
        if session in self._waiting and not self._waits.goes_on(session):
            with _logging_a_full_disk():
                self._outbox.withdraw(session)
                self._waiting.remove(session)

    def _add(self, queue: Queue, notification: Notification) -> None:
        due = notification.at
        if session := notification.waiting:
            self._waiting.add(session)
            due = self._waits.first_due(session, queue.channel, since=notification.at)
        with _logging_a_full_disk():
            if self._outbox.add(queue, notification, due):
                cause = f"the oldest of over {MAX_PENDING} pending notifications was dropped"
                failure = NotDelivered("too_many", cause, "check the URL", is_permanent=True)
                self.record(queue, failure, "failed")
        self.wake(queue)

    def _is_wanted(self, queue: Queue, notification: Notification) -> bool:
        if queue.channel is Channel.PERSONAL and not self._recipients(queue, notification):
            return False
        return self._sender.takes(queue, notification.type)

    def _recipients(self, queue: Queue, notification: Notification) -> list[Person]:
        uids = [queue.uid] if queue.channel is Channel.PERSONAL else notification.people
        return [each for each in map(self._people.by_uid, uids) if each and not each.suspended]

    async def _serve(self, queue: Queue) -> None:
        while self._is_serving and (pending := self._outbox.first(queue)):
            wakeup = self._wakeups[queue] = anyio.Event()
            if (delay := pending.due - time.time()) > 0:
                with anyio.move_on_after(delay):
                    await wakeup.wait()
                continue
            pause = _FULL_DISK_INTERVAL
            with _logging_a_full_disk():
                await self._deliver(pending)
                pause = 0
            await anyio.sleep(pause)
        del self._wakeups[queue]

    async def _deliver(self, pending: Pending) -> None:
        queue, notification = pending.queue, pending.notification
        if notification.waiting and not self._waits.goes_on(notification.waiting):
            if self._are_states_known:
                return self._outbox.finish(pending)
            return self._outbox.reschedule(replace(pending, due=time.time() + _RECHECK_INTERVAL))
        if not self._is_wanted(queue, notification):
            return self._outbox.finish(pending)
        # Written first, so that neither a crash nor a full disk can make us repeat it at once.
        backoff = self._config.settings.notify.retry * 2 ** min(pending.attempts, 32)
        due = time.time() + min(backoff, MAX_BACKOFF)
        self._outbox.reschedule(replace(pending, due=due, attempts=pending.attempts + 1))
        self._waits.note_attempt(pending)
        try:
            await self._sender.send(queue, notification, self._recipients(queue, notification))
        except NotDelivered as failure:
            if failure.retry_after:
                self._outbox.hold(queue, time.time() + failure.retry_after)
            if failure.is_permanent or time.time() > notification.at + GIVE_UP_AFTER:
                self._outbox.finish(pending)
                self.record(queue, failure, "failed")
            else:
                self.record(queue, failure, "retried")
        else:
            self._outbox.finish(pending)
            self.record(queue, None, "sent")

    def record(self, queue: Queue, failure: NotDelivered | None, result: str) -> None:
        self._results.labels(queue.channel, result).inc()
        now = time.time()
        if queue.channel is Channel.PERSONAL:
            why = (
                DeliveryFailure(now, failure.code, failure.cause, failure.remedy)
                if failure
                else None
            )
            self._outbox.note_result(queue.uid, now, why)
        if failure:
            # Not a webhook's cause, which may name its host.
            cause = failure.cause if queue.channel is Channel.COMMAND else failure.code
            facts = {"channel": queue.channel.value, "uid": queue.uid, "result": result}
            log.warning("a notification was not delivered", **facts, cause=cause)


@contextmanager
def _logging_a_full_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        log.warning("notifications cannot be stored", cause=str(error))
