"""How `agentctl job` shows jobs."""

import shlex
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from agentd.ctl import job_waiting, output
from agentd.protocol import wire
from agentd.protocol.budgets import dollars
from agentd.protocol.jobs import JobDetail, JobInfo, branch_of
from agentd.protocol.sessions import StartSession
from agentd.protocol.text import printable
from agentd.protocol.transcript import AnyEvent

_WAITS_FOR = {
    "jobs": "other jobs",
    "parallel": "its batch's --parallel",
    "backoff": "its next attempt",
    "capacity": "a free place",
}
_MAX_CELL = 60


def print_list(jobs: Sequence[JobInfo]) -> None:
    has_hosts = len({job.host for job in jobs} - {None}) > 1
    headings = "id", "name", "person", "project", "state", *["host"] * has_hosts, "batch"
    output.table((*headings, "age", "cost", "what"), (_listed(job, has_hosts) for job in jobs))


def print_detail(detail: JobDetail) -> None:
    output.fields({name: value for name, value in _facts(detail).items() if value})
    if len(detail.results) > 1:
        print()
        rows = (
            (
                r.attempt,
                r.state,
                r.host,
                output.age(r.ended_at - r.started_at),
                r.fault and r.fault.cause,
            )
            for r in detail.results
        )
        output.table(("attempt", "state", "host", "time", "cause"), rows)
    if detail.reply:
        print(f"\n{printable(detail.reply).rstrip()}")
    output.tell(*(detail.results[-1].notices if detail.results else ()))


def print_results(jobs: Sequence[JobInfo], as_json: bool) -> None:
    if as_json:
        return output.print_json(jobs)
    headings = "id", "project", "state", "attempts", "time", "files", "cost", "cause"
    output.table(headings, map(_result, jobs))
    total = job_waiting.tally(Counter(each.state for each in jobs))
    if metered := [each for each in jobs if each.tokens]:
        total += f"; {dollars(sum(each.cost or 0 for each in metered))} in all"
        total += ", and calls whose price is unknown" * any(j.cost is None for j in metered)
    print(total, flush=True)
    remedies = {each.fault.code: each.fault.remedy for each in reversed(jobs) if each.fault}
    output.tell(*remedies.values())


def _listed(job: JobInfo, with_host: bool) -> tuple[object, ...]:
    what = job.summary[:_MAX_CELL] + "..." * (len(job.summary) > _MAX_CELL)
    age = output.age(time.time() - job.submitted_at)
    first = job.id, job.name, job.person, job.project or job.repo, job.state
    return *first, *[job.host] * with_host, job.batch, age, _cost(job), what


def _result(job: JobInfo) -> tuple[object, ...]:
    took = job.started_at and job.ended_at and output.age(job.ended_at - job.started_at)
    cause = job.fault and job.fault.cause
    figures = job.attempts, took, job.files_changed, _cost(job)
    return job.id, job.project or job.repo, job.state, *figures, cause


def _cost(job: JobInfo) -> str | None:
    if not job.tokens:
        return None
    return "unknown" if job.cost is None else dollars(job.cost)


def _facts(detail: JobDetail) -> dict[str, object]:
    job, spec = detail.job, detail.spec
    return {
        "id": job.id,
        "name": job.name,
        "batch": job.batch,
        "person": job.person,
        "project": job.project,
        "repo": job.repo,
        "command": shlex.join(spec.session.argv) if spec.text is None else None,
        "prompt": spec.text,
        "arguments": spec.text and shlex.join(spec.session.argv),
        **_options(spec.session),
        "check": spec.check,
        "push": spec.push and branch_of(spec.push, job.id),
        "pushed": detail.results and detail.results[-1].pushed,
        "retries": spec.retries,
        "channel": spec.channel,
        "after": detail.after,
        "state": job.state,
        "waits_for": _WAITS_FOR.get(job.waits_for or ""),
        "cause": job.fault and job.fault.cause,
        "remedy": job.fault and job.fault.remedy,
        "attempts": job.attempts,
        "host": job.host,
        "session": detail.session,
        "submitted_at": output.moment(job.submitted_at),
        "started_at": output.moment(job.started_at),
        "ended_at": output.moment(job.ended_at),
        "files_changed": job.files_changed,
        "tokens": job.tokens,
        "cost": _cost(job),
    }


def _options(session: StartSession) -> dict[str, str]:
    """Those that its person chose."""
    implied = "project", "name", "cwd", "search_path", "argv", "env"
    chosen = wire.encode(session).items()
    return {name: output.cell(value) for name, value in chosen if name not in implied}


def print_events(events: list[Any], as_json: bool) -> None:
    from agentd.ctl.chat.view import View

    if as_json:
        return output.print_json(events)
    with View(full=True) as view:
        for event in events:
            view.show(wire.decode(AnyEvent, event))  # type: ignore[arg-type]
