"""Running each schedule when its time has come."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable

import anyio
import anyio.abc
import structlog

from agentd.errors import AgentdError
from agentd.features.schedules.history import History
from agentd.features.schedules.store import Schedule, ScheduleStore
from agentd.features.schedules.submitter import Submitter
from agentd.protocol.daemon import Event
from agentd.protocol.jobs import Fault
from agentd.protocol.schedules import Overlap, RunOrigin
from agentd.sessions.hooks import Service
from agentd.sessions.session import Session

MAX_DELAY = 300.0
"""A time that is longer ago than this was missed."""
MAX_SETBACK = 3 * 3600.0
"""A clock that is set back by more was wrong, and so is all that was planned by it."""
_MAX_SLEEP = 30.0
"""Times are by the wall clock, which may be set, or go on while the host is suspended."""

_MISSED = Fault(
    "missed",
    "the daemon was not running then",
    "without --no-catch-up, a schedule runs once for the times that it has missed",
)
_STILL_RUNNING = Fault(
    "still_running",
    "its last run had not ended",
    "give it a --timeout, or choose --overlap wait or allow",
)

log = structlog.get_logger()


class Scheduler(Service):
    def __init__(
        self,
        store: ScheduleStore,
        submitter: Submitter,
        history: History,
        clock: Callable[[], float],
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._store = store
        self._submitter = submitter
        self._history = history
        self._clock = clock
        self._tasks = tasks
        self._sleep = anyio.CancelScope()
        self._busy: set[int] = set()
        """The uids of those whose schedules are being submitted."""
        self._waiting: dict[str, float] = {}
        """By the schedule's id, the time that waits for its last run to end."""

    async def recovered(self, live: list[Session]) -> None:
        self._tasks.start_soon(self._run)

    def notice(self, event: Event) -> None:
        is_awaited = event.type == "job.batch_ended" and self._waiting
        if is_awaited or event.type in ("schedule.added", "schedule.accepted", "schedule.resumed"):
            self._sleep.cancel()

    def start_due(self) -> float:
        """Returns the next time. Each person has a task, since a submission may hang on a mount."""
        now, by_person = self._clock(), defaultdict(list)
        for schedule in self._store.planned_after(now + MAX_SETBACK):
            self._store.plan(schedule, now)
        due = self._store.due_by(now)
        self._waiting = {s.id: self._waiting[s.id] for s in due if s.id in self._waiting}
        for schedule in due:
            if schedule.uid not in self._busy and not self._waits(schedule):
                by_person[schedule.uid].append(schedule)
        for uid, schedules in by_person.items():
            self._busy.add(uid)
            self._tasks.start_soon(self._fire_all, uid, schedules)
        return self._store.next_due(now) or math.inf

    async def _run(self) -> None:
        while True:
            with anyio.CancelScope() as self._sleep:
                try:
                    left = self.start_due() - self._clock()
                except sqlite3.OperationalError as error:
                    log.warning("schedules have to wait", cause=str(error))
                    left = _MAX_SLEEP
                await anyio.sleep(min(max(left, 0), _MAX_SLEEP))

    def _waits(self, schedule: Schedule) -> bool:
        assert schedule.due
        if waits := schedule.overlap is Overlap.WAIT and self._is_running(schedule):
            self._waiting[schedule.id] = schedule.due
        return waits

    def _is_running(self, schedule: Schedule) -> bool:
        state = self._submitter.state_of(schedule.last_batch)
        return state is not None and not state.has_ended

    async def _fire_all(self, uid: int, schedules: list[Schedule]) -> None:
        try:
            for schedule in schedules:
                if self._store.get(schedule.id) == schedule:  # or it has changed while it waited
                    await self._fire(schedule)
        except sqlite3.OperationalError as error:
            log.warning("schedules have to wait", cause=str(error))
            await anyio.sleep(_MAX_SLEEP)
        finally:
            self._busy.remove(uid)
            self._sleep.cancel()

    async def _fire(self, schedule: Schedule) -> None:
        """Deal with its first time, and with all that have passed since."""
        assert schedule.due
        due, now, history = schedule.due, self._clock(), self._history
        key = f"schedule {schedule.id} at {due:.0f}"
        is_missed = due < now - MAX_DELAY and self._waiting.get(schedule.id) != due
        done_until = max(now, due)
        result: str | Fault | AgentdError
        if batch := self._submitter.batch_with(schedule, key):
            done_until, result = due, batch  # the last daemon died before it had recorded this
        elif is_missed and not schedule.catch_up:
            done_until, result = now - MAX_DELAY, _MISSED
        elif schedule.overlap is Overlap.SKIP and self._is_running(schedule):
            result = _STILL_RUNNING
        else:
            result = await self._submit(schedule, key)
        with self._store.database:
            self._store.plan(schedule, done_until)
            match result:
                case str():
                    history.submitted(schedule, now, RunOrigin.CRON, result)
                case Fault():
                    history.skipped(schedule, due, result)
                case AgentdError():
                    history.refused(schedule, now, RunOrigin.CRON, result)

    async def _submit(self, schedule: Schedule, key: str) -> str | AgentdError:
        try:
            return await self._submitter.submit(schedule, schedule.authority, key)
        except AgentdError as error:
            return error
        except sqlite3.OperationalError:
            raise
        except Exception as error:  # one schedule's failure must cost no other
            log.exception("a schedule failed in agentd", schedule=schedule.id)
            return AgentdError("internal_error", f"agentd failed: {error}", "see the daemon's log")
