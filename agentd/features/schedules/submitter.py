"""Submitting a schedule's jobs, with the rights that its person has at that moment."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from agentd.errors import Conflict, Forbidden, NotFound
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.jobs.service import Jobs
from agentd.features.schedules.store import Authority, Schedule, ScheduleStore, Trigger
from agentd.people.callers import Caller, later_caller
from agentd.people.slots import People
from agentd.people.tokens import TokenStore
from agentd.projects.registry import Project, Projects
from agentd.protocol.jobs import JobState, SubmitJobs
from agentd.protocol.projects import Role
from agentd.sessions.host_access import HOST_OPTIONS

_BY_WEIGHT = (
    JobState.RUNNING,
    JobState.QUEUED,
    JobState.FAILED,
    JobState.CANCELLED,
    JobState.SUCCEEDED,
)


@dataclass(frozen=True)
class Submitter:
    store: ScheduleStore
    people: People
    projects: Projects
    tokens: TokenStore
    jobs: Jobs
    audit: AuditRecorder

    async def submit(self, schedule: Schedule, authority: Authority, key: str | None) -> str:
        """Returns the batch's id."""
        caller, request = self._prepare(schedule, authority.within(schedule.authority))
        return await self._submit(schedule, caller, replace(request, key=key))

    async def submit_payload(
        self, schedule: Schedule, trigger: Trigger, key: str, payload: str
    ) -> str:
        caller, request = self._prepare(schedule, trigger.authority.within(schedule.authority))
        if trigger.writable:
            self.require_owner(schedule)
        channel = request.job.channel or not trigger.writable
        job = replace(request.job, input=payload, channel=channel)
        return await self._submit(schedule, caller, replace(request, job=job, key=key))

    async def check(
        self, schedule: Schedule, authority: Authority, *, channel: bool = False
    ) -> None:
        """Raise what a run would be refused with."""
        caller, request = self._prepare(schedule, authority)
        job = replace(request.job, channel=request.job.channel or channel)
        await self.jobs.submissions.check(caller, replace(request, job=job))

    def batch_with(self, schedule: Schedule, key: str) -> str | None:
        return self.jobs.store.with_key(schedule.uid, key)

    def state_of(self, batch: str | None) -> JobState | None:
        states = self.jobs.store.states(batch) if batch else set()
        return next((state for state in _BY_WEIGHT if state in states), None)

    def projects_of(self, schedule: Schedule) -> list[Project]:
        """Those that still exist."""
        return list(filter(None, map(cache(self.projects.by_id), schedule.projects)))

    def has_lapsed(self, authority: Authority) -> bool:
        return bool(authority.needed_token and not self.tokens.by_id(authority.needed_token))

    def require_lasting(self, schedule: Schedule, authority: Authority) -> None:
        """Raise if no run will ever be allowed again, until somebody changes the schedule."""
        if not (schedule.repos or any(map(self.projects.by_id, schedule.projects))):
            remedy = f"remove it with `agentctl schedule remove {schedule.name}`"
            raise Conflict("project_removed", "its project has been removed", remedy)
        if self.has_lapsed(authority):
            cause = "the token that it depends on has expired or was revoked"
            remedy = f"read it, and take it over with `agentctl schedule resume {schedule.name}`"
            raise Forbidden("token_ended", cause, remedy)

    def require_owner(self, schedule: Schedule) -> None:
        for project in self.projects_of(schedule):
            if project.owner != schedule.uid:
                cause = f"only the owner of {project.name} may have a trigger that writes to it"
                remedy = "add the trigger without --writable, or have the owner add the schedule"
                raise Forbidden("not_owner", cause, remedy)

    def _prepare(self, schedule: Schedule, authority: Authority) -> tuple[Caller, SubmitJobs]:
        if (person := self.people.by_uid(schedule.uid)) is None:
            raise NotFound("no_such_person", "its person has been removed", "add it as another")
        person.require_active()
        self.require_lasting(schedule, authority)
        caller = later_caller(
            self.people, person, authority.actor, authority.token, authority.projects
        )
        caller = replace(caller, needed_token=authority.needed_token)
        projects, request = self.projects_of(schedule), self.store.jobs(schedule)
        require_editor(caller, projects)
        if any(getattr(request.job.session, name) for name in HOST_OPTIONS):
            caller.require_host("run a schedule that reaches into the daemon's host")
        names = tuple(project.name for project in projects)
        return caller, replace(request, projects=names, repos=schedule.repos)

    async def _submit(self, schedule: Schedule, caller: Caller, request: SubmitJobs) -> str:
        batch = (await self.jobs.submit(caller, request))[0].batch
        details = {"schedule": schedule.id, "name": schedule.name, "batch": batch}
        details |= {"by_token": caller.token_id} if caller.token_id else {}
        acting_as = schedule.person if caller.acting else None
        self.audit.attempt("schedule.submitted", caller.actor, acting_as, details)
        return batch


def require_editor(caller: Caller, projects: Iterable[Project]) -> None:
    for project in projects:
        if project.role_of(caller.uid) not in (Role.OWNER, Role.EDITOR):
            cause = f"only the owner and the editors of {project.name} may have schedules in it"
            raise Forbidden("not_editor", cause, "ask its owner for that role")
