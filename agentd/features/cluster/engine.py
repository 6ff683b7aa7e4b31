"""The engine for many hosts: it keeps a ticket in Temporal's queue for each released job."""

import sqlite3
from collections.abc import Collection, Sequence
from contextlib import suppress

import anyio
import anyio.abc

from agentd.errors import AgentdError, NotFound, Unavailable
from agentd.features.cluster import messages
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.messages import Peek, Ticket
from agentd.features.cluster.messenger import as_text, dump
from agentd.features.cluster.origin import Origin
from agentd.features.cluster.runner import TICKET
from agentd.features.cluster.survey import MAX_WAIT, Survey
from agentd.features.jobs.attempts import Attempts
from agentd.features.jobs.store import Job
from agentd.features.jobs.submission import needs_this_host
from agentd.people.callers import Caller
from agentd.protocol.cluster import TICKET_LIFETIME, ChangesMade, QueueChange
from agentd.protocol.daemon import Event
from agentd.protocol.jobs import Artifact, Fault, JobState
from agentd.sessions.hooks import Service

_REPEAT_AFTER = 4
"""In multiples of `cluster.timeout`."""


class ClusterEngine(Service):
    def __init__(
        self,
        hosts: Hosts,
        origin: Origin,
        survey: Survey,
        attempts: Attempts,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._hosts = hosts
        self._origin = origin
        self._tickets = origin.tickets
        self._store = origin.progress.store
        self._survey = survey
        self._attempts = attempts
        self._tasks = tasks
        self._changed = anyio.Event()
        self._rights_changed = anyio.Event()

    async def open(self) -> None:
        self._origin.progress.events.observers.append(self._notice)
        self._tasks.start_soon(self._stop_revoked)
        self._tickets.converge()
        with self._store.database:  # this host may have had another name, or none
            for job in self._store.running():
                if (job.id, job.attempts) in self._attempts.journal.attempts:
                    self._store.move(job, self._hosts.own_name)

    def released(self, jobs: Sequence[str]) -> None:
        self._tickets.add(jobs)
        self._store.database.on_commit(self._wake)

    def cancel(self, job: Job, fault: Fault) -> None:
        if job.state is JobState.RUNNING:
            self._tickets.cancel(job.id, fault)
            self._store.database.on_commit(lambda: self._tasks.start_soon(self._probe, job))
        else:
            self._origin.end(job, JobState.CANCELLED, fault)
            self._store.database.on_commit(self._wake)

    async def so_far(self, job: Job, name: Artifact) -> bytes | None:
        assert job.host
        if job.host == self._hosts.own_name:
            return await self._attempts.so_far(job.id, job.attempts, name)
        try:
            return (
                await self._origin.messenger.call(job.host, Peek(job=job.id, name=name), MAX_WAIT)
            ).part
        except AgentdError:
            return b""

    async def find_elsewhere(self, caller: Caller, projects: Collection[str]) -> Collection[str]:
        findings = await self._survey.find(caller.require_person().name, projects)
        if (missing := set(projects) - findings.projects) and findings.failures:
            failure = findings.failures[0]
            cause = f"no host that answered has a project {min(missing)!r} of yours; {failure}"
            raise Unavailable("no_such_project", cause, f"check the name, or {failure.remedy}")
        return findings.projects

    async def changes(self, made: ChangesMade) -> list[QueueChange]:
        """Waits for some. Each is handed out until the worker says that it is made."""
        self._tickets.note(made, _REPEAT_AFTER * self._hosts.settings.timeout)
        while not (due := self._tickets.due()):
            self._changed = anyio.Event() if self._changed.is_set() else self._changed
            await self._changed.wait()
        return [self._change(ticket, self._store.get(job or "")) for ticket, job in due]

    def _notice(self, event: Event) -> None:
        if event.type.startswith(("person.", "group.", "project.")):
            self._rights_changed.set()

    async def _stop_revoked(self) -> None:
        """Its host would otherwise hear of it only with its next report."""
        while True:
            await self._rights_changed.wait()
            self._rights_changed = anyio.Event()
            for job in self._origin.revoked():
                self._tasks.start_soon(self._probe, job)

    async def _probe(self, job: Job) -> None:
        with suppress(sqlite3.OperationalError):  # a report or a claim will see to it
            await self._origin.probe(job)

    def _wake(self) -> None:
        self._changed.set()

    def _change(self, ticket: str, job: Job | None) -> QueueChange:
        if job is None or self._fail_if_orphaned(job):
            return QueueChange(ticket)
        if needs_this_host(self._store.spec(job).session):
            queue = messages.host_queue(self._hosts.own_name)
        else:
            queue = messages.project_queue(job.project) if job.project else messages.CLONES_QUEUE
        body = dump(Ticket(job=job.id, person=job.person, project=job.target.project))
        envelope = self._hosts.own_key.sign(body, TICKET, TICKET_LIFETIME)
        return QueueChange(ticket, as_text(envelope), queue, job.person)

    def _fail_if_orphaned(self, job: Job) -> bool:
        """Once its project is removed, there may be no host left to claim it and find that out."""
        try:
            if job.state is JobState.QUEUED:
                self._origin.project_of(job)
        except NotFound as error:
            self._origin.end(job, JobState.FAILED, Fault(error.code, error.cause, error.remedy))
            return True
        return False
