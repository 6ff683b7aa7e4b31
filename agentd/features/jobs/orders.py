"""All that a host needs to make one attempt at a job, and how that is put together."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from agentd.agents import escape
from agentd.errors import AgentdError, Forbidden, TooLarge
from agentd.features.jobs.artifacts import Artifacts
from agentd.features.jobs.store import Job, JobStore, Selection, Total
from agentd.people.tokens import TokenStore
from agentd.protocol.jobs import Artifact, Fault, JobSpec, JobState
from agentd.protocol.units import as_size
from agentd.sessions import audience
from agentd.settings import Config

MAX_QUOTED = 64 * 1024
"""Bytes of all replies together. Some CLIs take the prompt as one argument."""
MAX_PIPED = 2**20
"""The same, for a command."""


@dataclass(frozen=True)
class Order:
    job: str
    attempt: int
    uid: int
    actor: str
    token: str | None
    """The id of the token that submitted or retried it. Such a job has no host account."""
    project_id: int | None
    project: str | None
    repo: str | None
    spec: JobSpec
    """Its `text` ends with all that is quoted to an agent. Its `input` is a command's stdin."""
    is_limited: bool = False
    """That token was limited to projects, so the job does not get its person's usual home."""
    origin: str | None = None
    """The host on which it was submitted, if that is another."""


@dataclass(frozen=True)
class Orders:
    config: Config
    tokens: TokenStore
    store: JobStore
    artifacts: Artifacts

    def refusal(self, job: Job) -> Fault | None:
        """Why it may no longer start, on whichever host."""
        try:
            if job.needed_token and not self.tokens.by_id(job.needed_token):
                cause = "the token that queued it has expired or was revoked"
                remedy = f"read `agentctl job show {job.id}`; `agentctl job retry` takes it over"
                raise Forbidden("token_ended", cause, remedy)
            totals = self.store.totals(Selection(job.uid))
            require_disk_room(totals, self.config.settings.jobs.max_size)
        except AgentdError as error:
            return Fault(error.code, error.cause, error.remedy)
        return None

    def next_for(self, job: Job) -> Order:
        spec = self.store.spec(job)
        needed = list(filter(None, map(self.store.get, self.store.needs(job.batch))))
        if spec.text is not None:
            parts = [escape.cleaned(spec.text), *self._quotations(needed)]
            if spec.input is not None:
                parts.append(audience.quotation("This job's input", "elsewhere", spec.input))
            spec = replace(spec, text="\n\n".join(parts), input=None)
        elif needed:
            spec = replace(spec, input=self._as_json(needed))
        whose = job.uid, job.actor, job.token
        return Order(job.id, job.attempts + 1, *whose, *job.target, spec, job.is_limited)

    def _quotations(self, jobs: Sequence[Job]) -> list[str]:
        if not jobs:
            return []
        sections = []
        for job, (reply, is_cut) in zip(jobs, self._replies(jobs, MAX_QUOTED), strict=True):
            heading = f"## Job {job.id} in {job.project or job.target.repo}: {job.state}"
            sections.append(f"{heading}\n{reply.rstrip()}" + "\n[cut short]" * is_cut)
        what = "The reply of each job that this one waited for"
        return [audience.quotation(what, "those jobs", "\n\n".join(sections))]

    def _as_json(self, jobs: Sequence[Job]) -> str:
        items = [
            {"id": job.id, "project": job.target.project, "repo": job.target.repo}
            | {"state": job.state, "reply": reply, "truncated": is_cut}
            for job, (reply, is_cut) in zip(jobs, self._replies(jobs, MAX_PIPED), strict=True)
        ]
        return json.dumps(items, ensure_ascii=False) + "\n"

    def _replies(self, jobs: Sequence[Job], room: int) -> list[tuple[str, bool]]:
        """Each with whether it was cut. What short ones leave of their share goes to the others."""
        sizes = {
            job.id: job.results[-1].artifacts.get(Artifact.OUTPUT, 0) if job.results else 0
            for job in jobs
        }
        replies = {}
        for done, job in enumerate(sorted(jobs, key=lambda job: sizes[job.id])):
            share = min(sizes[job.id], room // (len(jobs) - done))
            reply = self.artifacts.read(job.id, job.attempts, Artifact.OUTPUT, share)
            replies[job.id] = reply.decode(errors="ignore"), share < sizes[job.id]
            room -= share
        return [replies[job.id] for job in jobs]


def require_disk_room(totals: Mapping[JobState, Total], most: int) -> None:
    if sum(total.size for total in totals.values()) > most:
        cause = f"your jobs take more than {as_size(most)} (jobs.max_size)"
        raise TooLarge("jobs_too_large", cause, "free some with `agentctl job remove`")
