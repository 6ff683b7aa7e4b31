"""The host on which a job was submitted: it grants each attempt, and takes the result.

It alone counts attempts, and grants one only while none is running. So a ticket that is delivered
twice, or copied, starts nothing.
"""

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from anyio.to_thread import run_sync

from agentd.errors import AgentdError, NotFound
from agentd.features.cluster import transfer
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.messages import MAX_PART, Claim, Grant, Probe, Receipt, Report
from agentd.features.cluster.messenger import Messenger
from agentd.features.cluster.spending import Spending
from agentd.features.cluster.survey import Survey
from agentd.features.cluster.tickets import Tickets
from agentd.features.jobs import faults
from agentd.features.jobs.orders import Order, Orders
from agentd.features.jobs.progress import MAX_BACKOFF, Progress
from agentd.features.jobs.store import HOST_LOST, Job, is_lost
from agentd.features.jobs.submission import needs_this_host
from agentd.projects.folders import within
from agentd.projects.registry import Project, Projects
from agentd.protocol import wire
from agentd.protocol.jobs import Artifact, AttemptResult, Fault, JobState
from agentd.protocol.projects import Role
from agentd.protocol.units import as_size

MAX_LOSSES = 3
"""In a row. A job that takes its host down is not to go round them all."""

_SUPERSEDED = Fault(faults.STOPPED, "its host of origin has given this attempt up", "none")


@dataclass(frozen=True)
class Origin:
    hosts: Hosts
    messenger: Messenger
    survey: Survey
    tickets: Tickets
    progress: Progress
    orders: Orders
    projects: Projects
    spending: Spending

    async def claim(self, host: str, claim: Claim) -> Grant:
        store, later = self.progress.store, Grant(retry_in=self.hosts.settings.timeout)
        if (job := self._released(claim.job)) is None:
            return Grant()
        if not self._may_run(host, job):
            return Grant(retry_in=0)
        if job.state is JobState.RUNNING:
            if job.host != host:
                return later if await self.probe(job) else await self.claim(host, claim)
            if not claim.refusal:  # it wants the next part, or our answer was lost
                return self._grant(host, job, claim.offset)
            self._lose(job)
            return await self.claim(host, claim)
        if wait := self._time_to_wait(job):
            return Grant(retry_in=wait)
        is_turn = store.spec(job).text is not None
        refusal = self.orders.refusal(job) or self._refusal(host, job, draws_on_budgets=is_turn)
        if not refusal and claim.refusal:
            if await self._could_run_elsewhere(job) or store.get(job.id) != job:
                return Grant(retry_in=0)
            refusal = claim.refusal
        with store.database:
            self.progress.started(job, job.attempts + 1, host)
            job = self._current(job)
            if refusal:
                self._conclude(job, _ended(job, JobState.FAILED, refusal))
        return Grant() if refusal else self._grant(host, job, 0)

    async def report(self, host: str, report: Report) -> Receipt:
        if (job := self.progress.store.get(report.job)) is None:
            return Receipt(stop=_SUPERSEDED)
        if not _is_running(job, host, report.attempt):
            if self._may_run(host, job):
                self._note_late_usage(host, job, report)
            return Receipt(stop=_SUPERSEDED, retry_in=self._time_to_wait(job))
        self.spending.enter(host, job, report)
        stop = self.tickets.why_cancelled(job.id)
        stop = stop or self._refusal(host, job, draws_on_budgets=bool(report.usage))
        if (result := report.result) is None:
            return Receipt(stop=stop)
        if host != self.hosts.own_name:
            is_believed = self._may_run(host, job)
            result = self._fitted(result) if is_believed else _ended(job, JobState.FAILED, stop)
            offset = transfer.write(self.orders.artifacts, job.id, result, report)
            if offset is not None:
                return Receipt(offset=offset)
            self.spending.enter_time(host, job, result)
            # The other host removes its own copy once it has our answer.
            await run_sync(self.orders.artifacts.sync, job.id, job.attempts, Artifact.PATCH)
            if not _is_running(job := self._current(job), host, report.attempt):
                return Receipt(retry_in=self._time_to_wait(job))
        self._conclude(job, replace(result, attempt=job.attempts, host=host))
        return Receipt(retry_in=self._time_to_wait(self._current(job)))

    async def probe(self, job: Job) -> bool:
        """Whether its host is still at work on it. If not, that attempt is given up."""
        assert job.host
        with suppress(AgentdError):
            if (await self.messenger.call(job.host, Probe(job=job.id))).has_job:
                return True
        if (now := self.progress.store.get(job.id)) and _is_running(now, job.host, job.attempts):
            self._lose(now)
        return False

    def revoked(self) -> list[Job]:
        """The jobs on other hosts whose person may no longer run them."""
        return [
            job
            for job in self.progress.store.running()
            if job.host and job.host != self.hosts.own_name
            if self._refusal(job.host, job, draws_on_budgets=False)
        ]

    def end(self, job: Job, state: JobState, fault: Fault) -> None:
        """Of a job that is queued."""
        with self.tickets.database:
            self.tickets.withdraw(job.id)
            self.progress.end(job, state, fault)

    def project_of(self, job: Job) -> Project | None:
        """None if it never was on this host."""
        project = self.projects.by_id(job.project_id or 0)
        if job.project_id and not project:
            cause = f"the project {job.project} has been removed"
            raise NotFound("no_such_project", cause, "submit the job again")
        return project

    def _released(self, job_id: str) -> Job | None:
        job = self.progress.store.get(job_id)
        return job if job and job.due is not None and not job.state.has_ended else None

    def _current(self, job: Job) -> Job:
        """A job that has been removed meanwhile had ended."""
        return self.progress.store.get(job.id) or replace(job, state=JobState.CANCELLED)

    def _time_to_wait(self, job: Job) -> float | None:
        """None if it has no ticket."""
        if job.due is None or job.state.has_ended:
            return None
        return min(max(job.due - time.time(), 0), MAX_BACKOFF)

    def _may_run(self, host: str, job: Job) -> bool:
        if needs_this_host(self.progress.store.spec(job).session):
            return host == self.hosts.own_name
        return self.hosts.may_run(host, job.person)

    async def _could_run_elsewhere(self, job: Job) -> bool:
        is_here = job.project_id or job.target.repo
        return bool(is_here) or await self.survey.might_run(job.person, job.project)

    def _refusal(self, host: str, job: Job, *, draws_on_budgets: bool) -> Fault | None:
        """Why this host's own rules do not let the job run there."""
        try:
            if (person := self.hosts.people.by_uid(job.uid)) is None:
                return Fault(
                    "no_such_person", "its person has been removed", "submit it as another"
                )
            person.require_active()
            if self.project_of(job):
                self.projects.get(job.project, job.uid)
            if not self.hosts.may_run(host, job.person):
                cause = f"{host} may no longer run {job.person}'s jobs"
                return Fault("host_not_trusted", cause, "`agentctl job retry` queues it again")
            if draws_on_budgets and host != self.hosts.own_name:  # or our gateway sees to it
                self.spending.require_budget(job)
        except AgentdError as error:
            return Fault(error.code, error.cause, error.remedy)
        return None

    def _grant(self, host: str, job: Job, offset: int) -> Grant:
        order = self.orders.next_for(replace(job, attempts=job.attempts - 1))
        if host != self.hosts.own_name:
            order = self._portable(order, job)
        content = json.dumps(wire.encode(order)).encode()
        digest, part = hashlib.sha256(content).hexdigest(), content[offset : offset + MAX_PART]
        return Grant(attempt=job.attempts, size=len(content), digest=digest, part=part)

    def _portable(self, order: Order, job: Job) -> Order:
        """With no path of this host, and no more rights than its person has in the project here."""
        options, project, cwd = order.spec.session, self.project_of(job), None
        if project and options.cwd and within(os.path.normpath(options.cwd), project.path):
            cwd = os.path.relpath(options.cwd, project.path)
        only_reads = project is not None and project.role_of(job.uid) is Role.READER
        options = replace(options, cwd=cwd, search_path=(), plan=options.plan or only_reads)
        return replace(order, token=None, spec=replace(order.spec, session=options))

    def _fitted(self, result: AttemptResult) -> AttemptResult:
        most = self.hosts.config.settings.jobs.max_size
        if sum(result.artifacts.values()) <= most:
            return result
        cause = f"its files take more than {as_size(most)} (jobs.max_size)"
        fault = Fault("jobs_too_large", cause, "raise that, and retry the job")
        bare = replace(result, artifacts={}, files_changed=None)
        return replace(bare, state=JobState.FAILED, fault=fault, retryable=False)

    def _conclude(self, job: Job, result: AttemptResult) -> None:
        backoff = self.hosts.config.settings.jobs.backoff
        is_wanted = not self.tickets.why_cancelled(job.id)
        again_at = self.progress.retry_at(job, result, backoff) if is_wanted else None
        self._record(job, result, again_at)

    def _lose(self, job: Job) -> None:
        self.orders.artifacts.remove_attempt(job.id, job.attempts)
        if cancelled := self.tickets.why_cancelled(job.id):
            return self._record(job, _ended(job, JobState.CANCELLED, cancelled), None)
        cause = f"{job.host} stopped answering, or no longer has the job"
        fault = Fault(HOST_LOST, cause, "check that host; `agentctl job retry` queues it again")
        losses = sum(map(is_lost, job.results[1 - MAX_LOSSES :])) + 1
        again_at = time.time() if losses < MAX_LOSSES else None
        self._record(job, replace(_ended(job, JobState.FAILED, fault), retryable=True), again_at)

    def _record(self, job: Job, result: AttemptResult, again_at: float | None) -> None:
        with self.tickets.database:
            if again_at is None:
                self.tickets.remove(job.id)
            self.progress.attempted(job, result, again_at=again_at)

    def _note_late_usage(self, host: str, job: Job, report: Report) -> None:
        """An attempt that was given up has cost money all the same."""
        results = list(job.results)
        for index, each in enumerate(results):
            if (each.host, each.attempt) == (host, report.attempt):
                self.spending.enter(host, job, report)
                if late := report.result:
                    results[index] = replace(each, tokens=late.tokens, cost=late.cost)
                    with self.tickets.database:
                        self.progress.store.replace_results(job, results)


def _is_running(job: Job, host: str, attempt: int) -> bool:
    return (job.state, job.host, job.attempts) == (JobState.RUNNING, host, attempt)


def _ended(job: Job, state: JobState, fault: Fault | None) -> AttemptResult:
    assert job.host and job.started_at
    return AttemptResult(job.attempts, state, job.host, job.started_at, time.time(), fault)
