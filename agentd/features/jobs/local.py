"""The engine for one host. Its queue is the table of jobs."""

import itertools
import sqlite3
import time
from collections.abc import Collection, Sequence

import anyio
import anyio.abc
import structlog

from agentd.features.jobs.attempts import Attempts
from agentd.features.jobs.orders import Orders
from agentd.features.jobs.progress import Progress
from agentd.features.jobs.store import HOST_LOST, Job
from agentd.people.callers import Caller
from agentd.protocol.daemon import Event
from agentd.protocol.jobs import Artifact, Fault, JobState
from agentd.sessions.hooks import Service
from agentd.sessions.session import Session
from agentd.settings import Config

_POLL_INTERVAL = 2.0
"""While jobs wait: a limit can be raised, the clock set, or the disk get room again."""

log = structlog.get_logger()


class LocalEngine(Service):
    def __init__(
        self,
        config: Config,
        progress: Progress,
        orders: Orders,
        attempts: Attempts,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._config = config
        self._progress = progress
        self._store = progress.store
        self._orders = orders
        self._attempts = attempts
        self._tasks = tasks
        self._woken = anyio.Event()
        self._turns = itertools.count(1)
        self._last_turn: dict[int, int] = {}
        progress.events.observers.append(self._notice)

    def wake(self) -> None:
        self._woken.set()

    def released(self, jobs: Sequence[str]) -> None:
        self._store.database.on_commit(self.wake)

    async def so_far(self, job: Job, name: Artifact) -> bytes | None:
        return await self._attempts.so_far(job.id, job.attempts, name)

    async def find_elsewhere(self, caller: Caller, projects: Collection[str]) -> Collection[str]:
        return ()

    def _notice(self, event: Event) -> None:
        if event.type == "session.exited":
            self.wake()

    def cancel(self, job: Job, fault: Fault) -> None:
        if job.state is JobState.RUNNING:
            self._attempts.cancel(job.id, job.attempts, fault)
        else:
            self._progress.end(job, JobState.CANCELLED, fault)

    async def recovered(self, live: list[Session]) -> None:
        for job in self._store.running():
            if (job.id, job.attempts) in self._attempts.journal.attempts:
                self._tasks.start_soon(self._follow, job.id, job.attempts)
            else:
                cause = f"it was running on {job.host} when this host left the cluster"
                fault = Fault(HOST_LOST, cause, "`agentctl job retry` queues it again")
                self._progress.end(job, JobState.FAILED, fault)
        self._tasks.start_soon(self._run)

    async def _run(self) -> None:
        while True:
            self._woken = anyio.Event()
            try:
                pause = self._start_next()
            except sqlite3.OperationalError as error:
                log.warning("no job can be started", cause=str(error))
                pause = _POLL_INTERVAL
            with anyio.move_on_after(pause):
                await self._woken.wait()

    def _start_next(self) -> float | None:
        """Of whoever has the fewest running, and then the longest wait. Returns a time to pause."""
        dues, now = self._store.next_due(), time.time()
        ready = [uid for uid, due in dues.items() if due <= now]
        ready.sort(key=lambda uid: (self._attempts.count(uid), self._last_turn.get(uid, 0)))
        if (uid := next(filter(self._attempts.has_room, ready), None)) is None:
            later = [due - now for due in dues.values() if due > now]
            return min([_POLL_INTERVAL, *later]) if dues else None
        job = self._store.first_released(uid)
        if fault := self._orders.refusal(job):
            self._progress.end(job, JobState.FAILED, fault)
            return 0
        order = self._orders.next_for(job)
        with self._store.database:
            self._progress.started(job, order.attempt, self._attempts.host)
            self._attempts.begin(order)
        self._last_turn[uid] = next(self._turns)
        self._tasks.start_soon(self._follow, job.id, order.attempt)
        return 0

    async def _follow(self, job_id: str, attempt: int) -> None:
        result = await self._attempts.result(job_id, attempt)
        while job := self._store.get(job_id):
            try:
                again_at = self._progress.retry_at(job, result, self._config.settings.jobs.backoff)
                with self._store.database:
                    self._progress.attempted(job, result, again_at=again_at)
                    self._attempts.forget(job_id, attempt)
                return self.wake()
            except sqlite3.OperationalError as error:
                log.warning("a job's result is not stored yet", job=job_id, cause=str(error))
                await anyio.sleep(_POLL_INTERVAL)
