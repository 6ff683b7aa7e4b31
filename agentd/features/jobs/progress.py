"""How jobs move from state to state, whichever engine runs them.

A job is held until the jobs that it waits for have ended, and its batch has room. Then it is
released, and the engine decides when and where it runs, and whether it is tried again.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio

from agentd.features.jobs.store import Job, JobStore
from agentd.people.callers import Caller
from agentd.protocol.jobs import Artifact, AttemptResult, Fault, JobState
from agentd.sessions.events import Events

MAX_BACKOFF = 3600.0


class Engine(Protocol):
    """Runs the jobs that are released, and reports on them to `Progress`."""

    def released(self, jobs: Sequence[str]) -> None:
        """Run the jobs with these ids. It is called in a transaction."""

    def cancel(self, job: Job, fault: Fault) -> None:
        """See to it that this released job ends. It is called in a transaction."""

    async def so_far(self, job: Job, name: Artifact) -> bytes | None:
        """Of an artifact that this running job is still writing."""

    async def find_elsewhere(self, caller: Caller, projects: Collection[str]) -> Collection[str]:
        """Those of these projects in which another host would run the caller's jobs."""


@dataclass(frozen=True)
class Progress:
    store: JobStore
    events: Events
    on_release: list[Callable[[Sequence[str]], None]] = field(default_factory=list)
    _endings: dict[str, anyio.Event] = field(default_factory=dict)

    def started(self, job: Job, attempt: int, host: str) -> None:
        with self.store.database:
            self.store.start(job, attempt, host)
            self.publish("job.started", job, attempt=attempt, host=host)

    def retry_at(self, job: Job, result: AttemptResult, backoff: float) -> float | None:
        """When the job is to be tried again after this result, if it is."""
        if not result.retryable or job.failures >= self.store.spec(job).retries:
            return None
        return time.time() + min(backoff * 2.0**job.failures, MAX_BACKOFF)

    def attempted(self, job: Job, result: AttemptResult, *, again_at: float | None) -> None:
        with self.store.database:
            self.store.add_result(job, result)
            if again_at is None:
                return self.end(job, result.state, result.fault)
            self.store.postpone(job, again_at, result.fault)
            self.publish("job.retrying", job, attempt=result.attempt, due=again_at)

    def end(self, job: Job, state: JobState, fault: Fault | None) -> None:
        with self.store.database:
            self.advance(self._end(job, state, fault))

    def advance(self, batches: Iterable[str]) -> None:
        """Release what may now start in these batches, and fail what never will."""
        pending = dict.fromkeys(batches)
        released: list[str] = []
        with self.store.database:
            while pending:
                batch, _ = pending.popitem()
                if not self.store.first_held(batch):
                    continue
                match self.store.obstacle(batch):
                    case None:
                        released += self.store.release(batch)
                    case needed, state if state is None or state.has_ended:
                        fault = _needed(needed, state)
                        while job := self.store.first_held(batch):
                            pending |= dict.fromkeys(self._end(job, JobState.FAILED, fault))
            for observer in self.on_release:
                observer(released)

    async def ended(self, job_id: str) -> None:
        while (job := self.store.get(job_id)) and not job.state.has_ended:
            await self._endings.setdefault(job_id, anyio.Event()).wait()

    def publish(self, type: str, job: Job, **data: Any) -> None:
        data |= {"job": job.id, "batch": job.batch}
        self.events.publish(
            type, person=job.person, slot=job.uid, project=job.target.project, **data
        )

    def _end(self, job: Job, state: JobState, fault: Fault | None) -> list[str]:
        """Returns the batches that this may let go on."""
        self.store.end(job, state, fault)
        self.publish("job.ended", job, state=state.value, code=fault and fault.code)
        if not self.store.is_open(job.batch):
            states = Counter(each.state.value for each in self.store.of_batch(job.batch))
            self.events.publish(
                "job.batch_ended",
                person=job.person,
                slot=job.uid,
                batch=job.batch,
                name=job.label,
                states=dict(states),
            )
        if ending := self._endings.pop(job.id, None):
            ending.set()
        return [job.batch, *self.store.needing(job)]


def _needed(job: str, state: JobState | None) -> Fault:
    what = {None: "has been removed", JobState.FAILED: "failed"}.get(state, "was cancelled")
    remedy = f"`agentctl job retry` both; with --after-any a job starts whatever became of {job}"
    return Fault("needed_job", f"it waited for job {job}, which {what}", remedy)
