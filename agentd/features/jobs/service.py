"""Submitting, finding, cancelling and retrying jobs, with a caller's rights."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from agentd.errors import Conflict, NotFound, TooLarge
from agentd.features.jobs import faults
from agentd.features.jobs.artifacts import Artifacts
from agentd.features.jobs.attempts import Attempts
from agentd.features.jobs.progress import Engine, Progress
from agentd.features.jobs.store import Job, JobStore, Selection
from agentd.features.jobs.submission import Submissions
from agentd.people.callers import Caller
from agentd.protocol.jobs import (
    MAX_JOBS,
    Artifact,
    Fault,
    JobDetail,
    JobInfo,
    JobState,
    SubmitJobs,
)
from agentd.sessions import rights
from agentd.sessions.host_access import HOST_OPTIONS
from agentd.sessions.registry import Sessions
from agentd.sessions.rights import Right

_MAX_REPLY = 64 * 1024


@dataclass(frozen=True)
class Jobs:
    store: JobStore
    artifacts: Artifacts
    submissions: Submissions
    progress: Progress
    engine: Engine
    attempts: Attempts
    sessions: Sessions

    async def submit(self, caller: Caller, request: SubmitJobs) -> list[Job]:
        uid = caller.require_person().uid
        if not self.store.with_key(uid, request.key):
            targets = await self.submissions.check(caller, request)
        # Again, since the same request may have been answered meanwhile.
        if batch := self.store.with_key(uid, request.key):
            return self.select(caller, [batch], Right.DRIVE)
        needs = self.select(caller, request.after, Right.DRIVE)
        if needs:
            self.submissions.require_room_to_wait(uid, len(targets) + len(needs))
        summary = self.submissions.summary(caller, request.job)
        with self.store.database:
            batch = self.store.add(caller, request, summary, targets, needs)
            self.progress.events.publish(
                "job.submitted", person=caller.require_person().name, batch=batch, jobs=len(targets)
            )
            self.progress.advance([batch])
        return self.store.of_batch(batch)

    def find(self, caller: Caller, job_id: str, needed: Right) -> Job:
        job = self.store.get(job_id)
        if job and self.sessions.admits(caller, job, needed):
            return job
        if any(self.sessions.admits(caller, each, needed) for each in self.store.of_batch(job_id)):
            remedy = f"name one of its jobs, from `agentctl job list --batch {job_id}`"
            raise NotFound("no_such_job", f"{job_id} is a batch, and not one job", remedy)
        raise _not_found(job_id)

    def select(self, caller: Caller, ids: Sequence[str], needed: Right) -> list[Job]:
        """Those with these ids, and those in the batches with these ids."""
        found: dict[str, Job] = {}
        for its_id in dict.fromkeys(ids):
            named = [job] if (job := self.store.get(its_id)) else self.store.of_batch(its_id)
            if not (seen := [job for job in named if self.sessions.admits(caller, job, needed)]):
                raise _not_found(its_id)
            found |= {job.id: job for job in seen}
            if len(found) > MAX_JOBS:
                cause = f"one request may concern {MAX_JOBS} jobs"
                raise TooLarge("too_many_jobs", cause, "name fewer at a time")
        return list(found.values())

    def visible_to(
        self, caller: Caller, project: str | None, batch: str | None, *, own: bool
    ) -> Selection:
        try:
            uid, project_id = self.sessions.scope(caller, project)
        except NotFound:  # only other hosts may have it
            uid = None if caller.admin and not own else caller.require_person().uid
            anywhere = Selection(uid, elsewhere=project)
            if project and caller.reaches(None) and self.store.page(anywhere, [*JobState], None, 1):
                return anywhere._replace(batch=batch)
            raise
        projects = caller.projects if project_id is None else [project_id]
        return Selection(caller.require_person().uid if own else uid, projects, batch)

    def page(
        self,
        caller: Caller,
        selection: Selection,
        states: Collection[JobState],
        before: str | None,
        most: int,
    ) -> list[Job]:
        last = self.find(caller, before, Right.OVERSEE).number if before else None
        return self.store.page(selection, set(states or JobState), last, most)

    async def wait(self, caller: Caller, ids: Sequence[str]) -> list[Job]:
        for job in self.select(caller, ids, Right.OVERSEE):
            await self.progress.ended(job.id)
        return self.select(caller, ids, Right.OVERSEE)

    def cancel(self, caller: Caller, ids: Sequence[str]) -> list[Job]:
        """Those that have ended stay as they are. A running one ends in a moment."""
        self.cancel_all(self.select(caller, ids, Right.OVERSEE), faults.stopped(caller.actor))
        return self.select(caller, ids, Right.OVERSEE)

    def cancel_all(self, jobs: Sequence[Job], fault: Fault) -> None:
        with self.store.database:
            # From the last, so that none fails for want of a job that it waits for.
            for named in sorted(jobs, key=lambda job: -job.number):
                if (job := self.store.get(named.id)) is None or job.state.has_ended:
                    continue
                if job.due is None:
                    self.progress.end(job, JobState.CANCELLED, fault)
                else:
                    self.engine.cancel(job, fault)

    def retry(self, caller: Caller, ids: Sequence[str]) -> list[Job]:
        """Those that have failed or were cancelled are queued again, and returned."""
        named = self.select(caller, ids, Right.DRIVE)
        jobs = [job for job in named if job.state in (JobState.FAILED, JobState.CANCELLED)]
        if not jobs:
            cause = "none of those jobs has failed or was cancelled"
            raise Conflict("nothing_to_retry", cause, "submit a new one to run it again")
        for job in {job.batch: job for job in jobs}.values():
            if any(getattr(self.store.spec(job).session, name) for name in HOST_OPTIONS):
                caller.require_host("retry a job that reaches into the daemon's host")
            if not job.is_limited:
                caller.require_all_projects("retry a job that has its person's usual home")
        for uid in {job.uid for job in jobs}:
            self.submissions.require_room(uid, len(jobs))
            self.submissions.require_room_to_wait(uid, sum(job.waiting for job in jobs))
        with self.store.database:
            for job in jobs:
                self.store.requeue(job, caller)
                self.progress.publish("job.requeued", job)
            self.progress.advance(job.batch for job in jobs)
        return self.select(caller, [job.id for job in jobs], Right.DRIVE)

    def remove(self, caller: Caller, ids: Sequence[str]) -> None:
        jobs = self.select(caller, ids, Right.DRIVE)
        for job in jobs:
            if why := self.why_kept(job):
                raise Conflict("job_in_use", f"{job.name} {why}", "wait for that, or cancel it")
        self.forget(jobs)

    def why_kept(self, job: Job) -> str | None:
        if not job.state.has_ended:
            return "has not ended"
        waiting = next(filter(self.store.is_open, self.store.needing(job)), None)
        return waiting and f"has a reply that the batch {waiting} is yet to get"

    def forget(self, jobs: Sequence[Job]) -> None:
        for job in jobs:  # first, so that a crash leaves no file unaccounted for
            self.artifacts.remove(job.id)
        with self.store.database:
            for job in jobs:
                self.store.remove(job)

    def describe(self, caller: Caller, jobs: Sequence[Job]) -> list[JobInfo]:
        is_blocked = cache(lambda batch: bool(self.store.obstacle(batch)))
        found = [_info(job, is_blocked) for job in jobs]
        return [
            info if rights.drives(caller, job) else replace(info, summary="", fault=None)
            for job, info in zip(jobs, found, strict=True)
        ]

    def detail(self, caller: Caller, job: Job) -> JobDetail:
        spec, session = self.store.spec(job), self.attempts.session(job.id, job.attempts)
        options = replace(spec.session, env=dict.fromkeys(spec.session.env, ""))
        reply = self.artifacts.read(job.id, job.attempts, Artifact.OUTPUT, _MAX_REPLY)
        return JobDetail(
            job=self.describe(caller, [job])[0],
            spec=replace(spec, session=options),
            after=tuple(self.store.needs(job.batch)),
            results=job.results,
            session=session.id if session else None,
            reply=reply.decode(errors="ignore"),
        )


def _info(job: Job, is_blocked: Callable[[str], bool]) -> JobInfo:
    if job.state is not JobState.QUEUED:
        waits_for = None
    elif job.due is None:
        waits_for = "jobs" if is_blocked(job.batch) else "parallel"
    else:
        waits_for = "backoff" if job.due > time.time() else "capacity"
    metered = [result for result in job.results if result.tokens]
    costs = [result.cost for result in metered if result.cost is not None]
    return JobInfo(
        id=job.id,
        batch=job.batch,
        name=job.label,
        person=job.person,
        project=job.target.project,
        repo=job.target.repo,
        state=job.state,
        attempts=job.attempts,
        host=job.host,
        cost=round(sum(costs), 9) if metered and len(costs) == len(metered) else None,
        tokens=sum(result.tokens or 0 for result in metered) or None,
        submitted_at=job.submitted_at,
        started_at=job.started_at,
        ended_at=job.ended_at,
        waits_for=waits_for,
        exit_code=job.results[-1].exit_code if job.results else None,
        summary=job.summary,
        fault=job.fault,
        base=job.results[-1].base if job.results else None,
        files_changed=job.results[-1].files_changed if job.results else None,
    )


def _not_found(job_id: str) -> NotFound:
    return NotFound("no_such_job", f"job {job_id[:40]!r} was not found", "see `agentctl job list`")
