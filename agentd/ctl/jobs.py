"""`agentctl job`: work that is queued, and runs without you."""

import json
import os
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from agentd.client import Client, NoDaemon
from agentd.client.conversations import across_restarts
from agentd.ctl import job_waiting, output
from agentd.ctl.job_options import JobCommand, batch_request, job_options
from agentd.ctl.private import with_daemon, with_past
from agentd.protocol import wire
from agentd.protocol.budgets import dollars
from agentd.protocol.jobs import MAX_JOBS, Artifact, JobDetail, JobInfo, JobState
from agentd.protocol.text import printable
from agentd.protocol.transcript import AnyEvent

_WAITS_FOR = {
    "jobs": "other jobs",
    "parallel": "its batch's --parallel",
    "backoff": "its next attempt",
    "capacity": "a free place",
}
_FOLLOW_INTERVAL = 1.0
_MAX_CELL = 60

_some_jobs = click.argument("jobs", nargs=-1, required=True, metavar="ID...")
_one_job = click.argument("job_id", metavar="ID")
_attempt = click.option("--attempt", type=int, metavar="N", help="By default, the latest.")


@click.group()
def job() -> None:
    """Queue prompts and commands, over many projects or repositories.

    Where a command takes several ids, a batch's id stands for all its jobs.

    \b
    Example:
      agentctl job list
    """


@job.command(cls=JobCommand)
@job_options
@click.option("-n", "--name", metavar="NAME", help="A label for these jobs.")
@click.option("--after", multiple=True, metavar="ID", help="Wait for this job, and get its reply.")
@click.option("--after-any", is_flag=True, help="Start even if one of those has failed.")
@click.option("--wait", "waits", is_flag=True, help="Then do as `job wait` does.")
@output.json_option
@click.pass_obj
def submit(
    client: Client,
    /,
    after: tuple[str, ...],
    after_any: bool,
    waits: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Queue a prompt or a command, as one job for each project or repository, and print their ids.

    With - as TEXT, read it from stdin. Nobody is there to approve tool calls, so an agent may do
    all that its confinement allows.

    \b
    Examples:
      agentctl job submit -p shop -p blog --check 'make test' -a claude "update the dependencies"
      agentctl job submit --from repos.txt --parallel 4 --push deps -a codex - < prompt.md
      agentctl job submit --retries 2 --wait -- make test
    """
    after = tuple(each for words in after for each in words.split())
    request = replace(
        batch_request(client, **options), after=after, after_any=after_any, key=os.urandom(16).hex()
    )
    try:
        jobs = with_daemon(client, partial(client.jobs.submit, request))
    except NoDaemon as error:
        if error.code != "daemon_gone":
            raise
        jobs = across_restarts(partial(client.jobs.submit, request))
    if waits:
        _wait(client, jobs, as_json)
    elif as_json:
        output.print_json(jobs)
    else:
        print(*(each.id for each in jobs), sep="\n")


@job.command("list")
@output.project_filter
@click.option(
    "--state", "states", multiple=True, type=click.Choice([*map(str, JobState)]), help="Only these."
)
@click.option("--batch", metavar="ID", help="Only this batch's.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=100,
    metavar="N",
    help="The latest N; 100 by default.",
)
@output.json_option
@click.pass_obj
def list_jobs(
    client: Client,
    project: str | None,
    states: tuple[JobState, ...],
    batch: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List your latest jobs, the oldest first.

    \b
    Example:
      agentctl job list --state failed
    """
    if batch:
        found = _on_each(client, client.jobs.find, [batch])
        jobs = [
            j for j in found if j.state in (states or JobState) and project in (None, j.project)
        ]
    else:
        jobs = with_past(
            client, partial(_latest, client, limit + 1, project=project, states=states)
        )
        if len(jobs) > limit:
            del jobs[0]
            output.tell(f"these are the latest {limit}; --limit shows more")
    if as_json:
        return output.print_json(jobs)
    headings = "id", "name", "person", "project", "state", "age", "cost", "what"
    output.table(headings, map(_listed, jobs))


@job.command()
@_one_job
@output.json_option
@click.pass_obj
def show(client: Client, job_id: str, as_json: bool) -> None:
    """Show what a job does, how each attempt went, and its reply.

    \b
    Example:
      agentctl job show 3f0eb3b26623
    """
    detail = with_past(client, partial(client.jobs.get, job_id))
    if as_json:
        rest = {name: value for name, value in wire.encode(detail).items() if name != "job"}
        return output.print_json(wire.encode(detail.job) | rest)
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


@job.command()
@_some_jobs
@output.json_option
@click.pass_obj
def wait(client: Client, jobs: tuple[str, ...], as_json: bool) -> None:
    """Wait for jobs to end, and print their results and cost. Exits with 1 unless all succeeded.

    Interrupting it leaves the jobs running.

    \b
    Example:
      agentctl job wait $(agentctl job submit -p shop -p blog -- make test)
    """
    _wait(client, _on_each(client, client.jobs.find, jobs), as_json)


@job.command()
@_one_job
@_attempt
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has ended.")
@click.option("--transcript", is_flag=True, help="What the agent said and did.")
@output.json_option
@click.pass_obj
def logs(
    client: Client, job_id: str, attempt: int | None, follow: bool, transcript: bool, as_json: bool
) -> None:
    """Print a job's output. Its errors, and the output of its check, go to stderr.

    \b
    Examples:
      agentctl job logs 3f0eb3b26623
      agentctl job logs 3f0eb3b26623 --transcript --attempt 1
    """
    with_past(client, partial(client.jobs.find, [job_id]))
    if follow and (transcript or as_json):
        across_restarts(partial(client.jobs.wait, [job_id]))

    def text_of(name: Artifact) -> str:
        return client.jobs.artifact(job_id, name, attempt).decode(errors="replace")

    streams = {Artifact.OUTPUT: sys.stdout, Artifact.ERRORS: sys.stderr, Artifact.CHECK: sys.stderr}
    if transcript:
        lines = text_of(Artifact.TRANSCRIPT).split("\n")[:-1]
        return _print_events([json.loads(line) for line in lines], as_json)
    if as_json:
        return output.print_json({name: text_of(name) for name in streams})
    printed = dict.fromkeys(streams, "")
    while True:
        state = across_restarts(partial(client.jobs.find, [job_id]))[0].state
        for name, stream in streams.items():
            text = across_restarts(partial(text_of, name))
            print(printable(text.removeprefix(printed[name])), end="", file=stream, flush=True)
            printed[name] = text
        if state.has_ended or not follow:
            break
        time.sleep(_FOLLOW_INTERVAL)
    if not printed[Artifact.OUTPUT].endswith("\n") and printed[Artifact.OUTPUT]:
        print()
    if not state.has_ended:
        output.tell(f"the job is {state}; --follow waits for the rest")


@job.command()
@_one_job
@_attempt
@click.pass_obj
def diff(client: Client, job_id: str, attempt: int | None) -> None:
    """Print a job's patch.

    \b
    Example:
      agentctl job diff 3f0eb3b26623 | git apply --stat
    """
    patch = with_past(client, partial(client.jobs.artifact, job_id, Artifact.PATCH, attempt))
    if not patch:
        output.tell("the job has left no patch")
    elif sys.stdout.isatty():
        print(printable(patch.decode(errors="replace")), end="")
    else:
        sys.stdout.buffer.write(patch)


@job.command()
@_some_jobs
@output.json_option
@click.pass_obj
def cancel(client: Client, jobs: tuple[str, ...], as_json: bool) -> None:
    """Take jobs off the queue, and stop those that run.

    \b
    Example:
      agentctl job cancel 3f0eb3b26623
    """
    cancelled = _on_each(client, client.jobs.cancel, jobs)
    _report(_on_each(client, client.jobs.wait, [each.id for each in cancelled]), as_json)


@job.command()
@_some_jobs
@output.json_option
@click.pass_obj
def retry(client: Client, jobs: tuple[str, ...], as_json: bool) -> None:
    """Queue again those of the jobs that failed or were cancelled, and print their ids.

    \b
    Example:
      agentctl job wait $(agentctl job retry 3f0eb3b26623)
    """
    queued = _on_each(client, client.jobs.retry, jobs)
    if as_json:
        return output.print_json(queued)
    print(*(each.id for each in queued), sep="\n")


@job.command()
@click.argument("jobs", nargs=-1, metavar="(ID... | --ended)")
@click.option("--ended", is_flag=True, help="All your own that have ended.")
@click.pass_obj
def remove(client: Client, jobs: tuple[str, ...], ended: bool) -> None:
    """Forget jobs that have ended, with their output and their patches.

    \b
    Example:
      agentctl job remove 3f0eb3b26623
    """
    if ended == bool(jobs):
        raise click.UsageError("give either ids or --ended")
    if ended:
        states = [state for state in JobState if state.has_ended]
        found = with_past(client, partial(_latest, client, sys.maxsize, states=states, own=True))
        jobs = tuple(each.id for each in found)
    for some in job_waiting.in_requests(jobs):
        with_past(client, partial(client.jobs.remove, some))


def _on_each(
    client: Client, call: Callable[[Sequence[str]], list[JobInfo]], ids: Sequence[str]
) -> list[JobInfo]:
    requests = job_waiting.in_requests(ids)
    return [job for some in requests for job in with_past(client, partial(call, some))]


def _latest(client: Client, most: int, **filters: Any) -> list[JobInfo]:
    found: list[JobInfo] = []
    while limit := min(most - len(found), MAX_JOBS):
        before = found[-1].id if found else None
        found += (page := client.jobs.all(before=before, limit=limit, **filters))
        if len(page) < limit:
            break
    return found[::-1]


def _wait(client: Client, jobs: Sequence[JobInfo], as_json: bool) -> None:
    jobs = job_waiting.wait(client, jobs)
    _report(jobs, as_json)
    if any(each.state is not JobState.SUCCEEDED for each in jobs):
        sys.exit(1)


def _report(jobs: Sequence[JobInfo], as_json: bool) -> None:
    if as_json:
        return output.print_json(jobs)
    headings = "id", "project", "state", "attempts", "time", "cost", "cause"
    output.table(headings, map(_result, jobs))
    total = job_waiting.tally(Counter(each.state for each in jobs))
    if metered := [each for each in jobs if each.tokens]:
        total += f"; {dollars(sum(each.cost or 0 for each in metered))} in all"
        total += ", and calls whose price is unknown" * any(j.cost is None for j in metered)
    print(total)
    remedies = {each.fault.code: each.fault.remedy for each in reversed(jobs) if each.fault}
    output.tell(*remedies.values())


def _listed(job: JobInfo) -> tuple[object, ...]:
    what = job.summary[:_MAX_CELL] + "..." * (len(job.summary) > _MAX_CELL)
    age = output.age(time.time() - job.submitted_at)
    return job.id, job.name, job.person, job.project or job.repo, job.state, age, _cost(job), what


def _result(job: JobInfo) -> tuple[object, ...]:
    took = job.started_at and job.ended_at and output.age(job.ended_at - job.started_at)
    cause = job.fault and job.fault.cause
    return job.id, job.project or job.repo, job.state, job.attempts, took, _cost(job), cause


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
        "check": spec.check,
        "push": spec.push,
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
        "tokens": job.tokens,
        "cost": _cost(job),
    }


def _print_events(events: list[Any], as_json: bool) -> None:
    from agentd.ctl.chat.view import View

    if as_json:
        return output.print_json(events)
    with View(full=True) as view:
        for event in events:
            view.show(wire.decode(AnyEvent, event))  # type: ignore[arg-type]
