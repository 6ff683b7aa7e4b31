"""Adding, finding and changing schedules, with a caller's rights."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from agentd.errors import Conflict, Forbidden, Invalid, NotFound, TooMany
from agentd.features.schedules import signatures
from agentd.features.schedules.history import History
from agentd.features.schedules.store import Authority, Schedule, ScheduleStore, Trigger
from agentd.features.schedules.submitter import Submitter, require_editor
from agentd.features.schedules.timetable import Timetable
from agentd.people.callers import Caller
from agentd.protocol.schedules import (
    TRIGGER_PATH,
    AddSchedule,
    AddTrigger,
    NewTrigger,
    RunInfo,
    RunOrigin,
    ScheduleDetail,
    ScheduleInfo,
    ScheduleState,
    TriggerInfo,
)
from agentd.protocol.text import check_name
from agentd.sessions.registry import Sessions
from agentd.sessions.rights import Right
from agentd.settings import Config

MAX_SCHEDULES = 100
MAX_PROPOSALS = 10
"""Both are for each person."""
_NEXT_RUNS = 5


@dataclass(frozen=True)
class Schedules:
    config: Config
    store: ScheduleStore
    submitter: Submitter
    history: History
    sessions: Sessions

    async def add(
        self, caller: Caller, request: AddSchedule, *, proposed_in: str | None = None
    ) -> Schedule:
        """`proposed_in` is the name of the session whose agent asks for it."""
        person, now, jobs = caller.require_person(), time.time(), request.jobs
        timetable = Timetable(request.cron and " ".join(request.cron.split()), request.timezone)
        _check_form(request)
        timetable.check(now)
        if jobs.repos:
            caller.require_all_projects("schedule jobs in repositories")
        submissions = self.submitter.jobs.submissions
        targets = await submissions.check(caller, jobs)
        schedule = Schedule(
            id=os.urandom(6).hex(),
            uid=person.uid,
            person=person.name,
            name=request.name,
            authority=Authority.of(caller),
            projects=tuple(target.project_id for target in targets if target.project_id),
            repos=jobs.repos,
            timetable=timetable,
            overlap=request.overlap,
            catch_up=request.catch_up,
            state=ScheduleState.PROPOSED if proposed_in else ScheduleState.ACTIVE,
            note=proposed_in and f"proposed by the agent in {proposed_in}",
            summary=submissions.summary(caller, jobs.job),
            created_at=now,
        )
        require_editor(caller, self.submitter.projects_of(schedule))
        self.submitter.require_lasting(schedule, schedule.authority)
        self._require_room(schedule)
        options = replace(
            jobs.job.session, project=None, name=jobs.job.session.name or request.name
        )
        saved = replace(jobs, job=replace(jobs.job, session=options), projects=(), repos=())
        with self.store.database:
            self.store.add(schedule, saved)
            self.store.plan(schedule, now)
            self.history.publish("schedule.proposed" if proposed_in else "schedule.added", schedule)
        return self._afresh(schedule)

    def find(self, caller: Caller, name: str, needed: Right) -> Schedule:
        """By its id, or among the caller's own by its name."""
        schedule = self.store.get(name) or self.store.named(caller.uid, name)
        if not (schedule and (right := self._right(caller, schedule))):
            raise _not_found(name)
        if right < needed:
            cause = f"{schedule.name} is {schedule.person}'s, and you may only pause it"
            raise Forbidden("not_your_schedule", cause, f"ask {schedule.person}")
        return schedule

    def visible_to(self, caller: Caller, project: str | None) -> list[Schedule]:
        uid, project_id = self.sessions.scope(caller, project)
        found = (each for each in self.store.of(uid) if project_id in (None, *each.projects))
        return [schedule for schedule in found if self._right(caller, schedule)]

    def pause(self, caller: Caller, name: str) -> Schedule:
        schedule = _accepted(self.find(caller, name, Right.OVERSEE))
        if schedule.state is ScheduleState.ACTIVE:
            note = f"paused by {caller.actor}"
            self.history.paused(schedule, note, code="paused", by=caller.actor)
        return self._afresh(schedule)

    async def resume(self, caller: Caller, name: str) -> Schedule:
        schedule = _accepted(self.find(caller, name, Right.DRIVE))
        if schedule.state is ScheduleState.ACTIVE:
            return schedule
        return await self._activate(caller, schedule, "schedule.resumed")

    async def accept(self, caller: Caller, name: str) -> Schedule:
        schedule = self.find(caller, name, Right.DRIVE)
        if schedule.state is not ScheduleState.PROPOSED:
            cause = f"{schedule.name} is {schedule.state}, and no proposal"
            raise Conflict("not_proposed", cause, "see `agentctl schedule list`")
        return await self._activate(caller, schedule, "schedule.accepted")

    async def run(self, caller: Caller, name: str) -> RunInfo:
        schedule = _accepted(self.find(caller, name, Right.DRIVE))
        batch = await self.submitter.submit(schedule, Authority.of(caller), None)
        return self._with_state(
            self.history.submitted(schedule, time.time(), RunOrigin.MANUAL, batch)
        )

    def remove(self, caller: Caller, name: str) -> None:
        schedule = self.find(caller, name, Right.DRIVE)
        self.store.remove(schedule)
        self.history.publish("schedule.removed", schedule)

    async def add_trigger(self, caller: Caller, name: str, request: AddTrigger) -> NewTrigger:
        schedule = _accepted(self.find(caller, name, Right.DRIVE))
        trigger = Trigger(signatures.new_secret(), request.writable, Authority.of(caller))
        if request.writable:
            self.submitter.require_owner(schedule)
        await self.submitter.check(schedule, trigger.authority, channel=not request.writable)
        if self.store.trigger(self._afresh(schedule)) and not request.replace:
            remedy = "--replace makes a new secret, and the old one stops working"
            raise Conflict("has_trigger", f"{schedule.name} already has a trigger", remedy)
        self.store.set_trigger(schedule, trigger)
        self.history.publish("schedule.changed", schedule)
        return NewTrigger(trigger.secret, self._describe_trigger(schedule, trigger))

    def remove_trigger(self, caller: Caller, name: str) -> None:
        schedule = self.find(caller, name, Right.DRIVE)
        if not self.store.trigger(schedule):
            cause = f"{schedule.name} has no trigger"
            raise NotFound("no_such_trigger", cause, "see `agentctl schedule list`")
        self.store.remove_trigger(schedule)
        self.history.publish("schedule.changed", schedule)

    def describe(self, caller: Caller, schedule: Schedule) -> ScheduleInfo:
        """A project's owner learns when it runs in their projects, and not what it does."""
        reads = self._right(caller, schedule) is Right.DRIVE
        projects = [
            p for p in self.submitter.projects_of(schedule) if reads or p.owner == caller.uid
        ]
        times = schedule.timetable.after(max(time.time(), (schedule.due or 0) - 1))
        is_paused, trigger = schedule.state is ScheduleState.PAUSED, self.store.trigger(schedule)
        return ScheduleInfo(
            id=schedule.id,
            name=schedule.name,
            person=schedule.person,
            projects=tuple(project.name for project in projects),
            repos=schedule.repos if reads else (),
            cron=schedule.timetable.cron,
            timezone=schedule.timetable.timezone,
            overlap=schedule.overlap,
            catch_up=schedule.catch_up,
            state=schedule.state,
            note=schedule.note,
            summary=schedule.summary if reads else "",
            next_runs=() if is_paused else tuple(islice(times, _NEXT_RUNS)),
            last_run=next(iter(self._shown(self.store.runs(schedule, 1), reads=reads)), None),
            trigger=self._describe_trigger(schedule, trigger) if trigger else None,
            token=schedule.authority.needed_token,
            created_at=schedule.created_at,
        )

    def detail(self, caller: Caller, schedule: Schedule) -> ScheduleDetail:
        info, jobs = self.describe(caller, schedule), None
        if self._right(caller, schedule) is Right.DRIVE:
            jobs = self.store.jobs(schedule)
            options = replace(jobs.job.session, env=dict.fromkeys(jobs.job.session.env, ""))
            job = replace(jobs.job, session=options)
            jobs = replace(jobs, job=job, projects=info.projects, repos=info.repos)
        return ScheduleDetail(info, jobs, self._shown(self.store.runs(schedule), reads=bool(jobs)))

    def _right(self, caller: Caller, schedule: Schedule) -> Right:
        places = [*schedule.projects, *[None] * bool(schedule.repos)]
        if caller.admin or caller.uid == schedule.uid:
            return Right.DRIVE if all(map(caller.reaches, places)) else Right.NONE
        if schedule.state is ScheduleState.PROPOSED:
            return Right.NONE
        projects = self.submitter.projects_of(schedule)
        owns = any(each.owner == caller.uid and caller.reaches(each.id) for each in projects)
        return Right.OVERSEE if owns else Right.NONE

    async def _activate(self, caller: Caller, schedule: Schedule, event: str) -> Schedule:
        authority = Authority.of(caller)
        await self.submitter.check(schedule, authority)
        self.store.activate(schedule, authority, time.time())
        self.history.publish(event, schedule)
        return self._afresh(schedule)

    def _afresh(self, schedule: Schedule) -> Schedule:
        if found := self.store.get(schedule.id):
            return found
        raise _not_found(schedule.name)

    def _require_room(self, new: Schedule) -> None:
        others = self.store.of(new.uid)
        if any(each.name == new.name for each in others):
            cause = f"{new.person} already has a schedule called {new.name}"
            remedy = f"choose another name, or run `agentctl schedule remove {new.name}`"
            raise Conflict("name_taken", cause, remedy)
        proposals = [each for each in (new, *others) if each.state is ScheduleState.PROPOSED]
        if len(others) >= MAX_SCHEDULES or len(proposals) > MAX_PROPOSALS:
            cause = f"a person may have {MAX_SCHEDULES} schedules, {MAX_PROPOSALS} of them proposed"
            raise TooMany("too_many_schedules", cause, "see `agentctl schedule remove`")

    def _shown(self, runs: Sequence[RunInfo], *, reads: bool) -> tuple[RunInfo, ...]:
        return tuple(self._with_state(run if reads else replace(run, fault=None)) for run in runs)

    def _with_state(self, run: RunInfo) -> RunInfo:
        return replace(run, state=self.submitter.state_of(run.batch))

    def _describe_trigger(self, schedule: Schedule, trigger: Trigger) -> TriggerInfo:
        path, console = TRIGGER_PATH + schedule.id, self.config.settings.console_url
        return TriggerInfo(path, trigger.writable, console and console.removesuffix("/") + path)


def _check_form(request: AddSchedule) -> None:
    if re.fullmatch(r"[0-9a-f]{12}", check_name(request.name, "schedule")):
        raise Invalid("bad_name", f"{request.name} could be taken for an id", "choose another name")
    if request.jobs.after or request.jobs.after_any or request.jobs.key is not None:
        cause = "a schedule's jobs cannot wait for others, and get a key for each run"
        raise Invalid("bad_schedule", cause, "leave out `after`, `after_any` and `key`")


def _accepted(schedule: Schedule) -> Schedule:
    if schedule.state is ScheduleState.PROPOSED:
        cause = f"{schedule.name} is an agent's proposal, which nobody has accepted"
        remedy = f"read `agentctl schedule show {schedule.id}`, and then accept or remove it"
        raise Conflict("not_accepted", cause, remedy)
    return schedule


def _not_found(name: str) -> NotFound:
    remedy = "see `agentctl schedule list`; another person's is found only by its id"
    return NotFound("no_such_schedule", f"there is no schedule {name[:80]!r}", remedy)
