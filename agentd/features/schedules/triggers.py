"""Taking signed requests from anybody, and running a schedule once for each."""

from collections import Counter
from collections.abc import Callable, Mapping

from agentd.errors import AgentdError, Conflict, Invalid, TooLarge, TooMany
from agentd.features.jobs.orders import MAX_QUOTED
from agentd.features.schedules import signatures
from agentd.features.schedules.history import History
from agentd.features.schedules.signatures import Signed
from agentd.features.schedules.store import Schedule, ScheduleStore, Trigger
from agentd.features.schedules.submitter import Submitter
from agentd.protocol.schedules import RunOrigin, ScheduleState, SignatureHeader, TriggerAnswer

MAX_PER_MINUTE = 60
"""Of one trigger's deliveries. Only those count that are signed, and no replay."""
MAX_UNDATED = 100_000


class Triggers:
    def __init__(
        self,
        store: ScheduleStore,
        submitter: Submitter,
        history: History,
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._submitter = submitter
        self._history = history
        self._clock = clock
        self._minute = 0.0
        self._counts: Counter[str] = Counter()

    async def deliver(
        self, its_id: str, headers: Mapping[str, str], payload: bytes
    ) -> TriggerAnswer:
        """A delivery counts as taken once its jobs are queued. Until then it may be sent again."""
        now, schedule = self._clock(), self._store.get(its_id)
        if not (schedule and (trigger := self._store.trigger(schedule))):
            raise signatures.bad_signature()
        signed = signatures.verify(trigger.secret, headers, payload, now)
        self._require_new(schedule, signed)
        self._count(schedule, now)
        batch = None
        # GitHub does not sign this header, so its ping is remembered like any other delivery.
        if not (signed.expires_at is None and headers.get(SignatureHeader.GITHUB_EVENT) == "ping"):
            batch = await self._submit(schedule, trigger, signed, payload)
        with self._store.database:
            self._require_new(schedule, signed)  # a copy may have come meanwhile, to the same batch
            self._store.add_delivery(schedule, signed.digest, signed.expires_at, now)
            if batch:
                self._history.submitted(schedule, now, RunOrigin.TRIGGER, batch)
        return TriggerAnswer(batch)

    async def _submit(
        self, schedule: Schedule, trigger: Trigger, signed: Signed, payload: bytes
    ) -> str:
        if schedule.state is not ScheduleState.ACTIVE:
            raise Conflict("schedule_paused", "the schedule is paused", "have its person resume it")
        try:
            if signed.expires_at is None and trigger.undated >= MAX_UNDATED:
                cause = f"this secret has signed {MAX_UNDATED} deliveries that have no timestamp"
                remedy = f"get a new one with `agentctl trigger add {schedule.name} --replace`"
                raise Conflict("secret_used_up", cause, remedy)
            text = _as_text(payload, is_for_agent=self._store.jobs(schedule).job.text is not None)
            key = f"delivery {signed.digest.hex()}"
            return await self._submitter.submit_payload(schedule, trigger, key, text)
        except AgentdError as error:
            self._history.refused(schedule, self._clock(), RunOrigin.TRIGGER, error)
            raise

    def _require_new(self, schedule: Schedule, signed: Signed) -> None:
        if self._store.has_delivery(schedule, signed.digest):
            remedy = "give each delivery an id of its own, or with GitHub's signature a new payload"
            raise Conflict("replayed", "this delivery has been taken before", remedy)

    def _count(self, schedule: Schedule, now: float) -> None:
        if now // 60 != self._minute:
            self._minute, self._counts = now // 60, Counter()
        self._counts[schedule.id] += 1
        if self._counts[schedule.id] > MAX_PER_MINUTE:
            cause = f"a trigger takes {MAX_PER_MINUTE} deliveries a minute"
            error = TooMany("too_many_deliveries", cause, "send it again in a minute")
            if self._counts[schedule.id] == MAX_PER_MINUTE + 1:
                self._history.refused(schedule, now, RunOrigin.TRIGGER, error)
            raise error


def _as_text(payload: bytes, *, is_for_agent: bool) -> str:
    if is_for_agent and len(payload) > MAX_QUOTED:
        cause = f"the payload is over the {MAX_QUOTED // 1024} KiB that are quoted to an agent"
        raise TooLarge("payload_too_large", cause, "send less, or have a command take it")
    try:
        return payload.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid("bad_payload", "the payload is not UTF-8", "send text") from None
