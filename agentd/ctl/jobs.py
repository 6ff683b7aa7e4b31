"""`agentctl job`: work that is queued, and runs without you."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from agentd.client import Client, NoDaemon
from agentd.client.conversations import across_restarts
from agentd.ctl import job_views, job_waiting, output, starting
from agentd.ctl.job_options import JobCommand, batch_request, job_options
from agentd.ctl.private import with_daemon, with_past
from agentd.errors import AgentdError, NotFound
from agentd.protocol import wire
from agentd.protocol.jobs import MAX_JOBS, Artifact, JobInfo, JobState
from agentd.protocol.text import printable

_FOLLOW_INTERVAL = 1.0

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

    With - as TEXT, read it from stdin. With -a, what follows TEXT and -- goes to that CLI. Nobody
    is there to approve tool calls, so an agent may do all that its confinement allows.

    \b
    Examples:
      agentctl job submit -p shop -p blog --check 'make test' -a claude "update the dependencies"
      agentctl job submit --from repos.txt --parallel 4 --push deps -a codex - < prompt.md
      agentctl job submit -p ./shop -p ./blog -a claude "mend the typos" -- --model haiku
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
        print(*(each.id for each in jobs), sep="\n", flush=True)
        if len(jobs) > 1:
            output.tell(f"`agentctl job wait {jobs[0].batch}` waits for all {len(jobs)}")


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
    job_views.print_list(jobs)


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
    job_views.print_detail(detail)


@job.command()
@click.argument("jobs", nargs=-1, metavar="(ID... | --last)")
@click.option("--last", is_flag=True, help="The batch that you submitted last.")
@output.json_option
@click.pass_obj
def wait(client: Client, jobs: tuple[str, ...], last: bool, as_json: bool) -> None:
    """Wait for jobs to end, and print their results and cost. Exits with 1 unless all succeeded.

    Interrupting it leaves the jobs running.

    \b
    Examples:
      agentctl job wait $(agentctl job submit -p shop -p blog -- make test)
      agentctl job wait --last
    """
    if last == bool(jobs):
        raise click.UsageError("give either ids or --last")
    if last:
        if not (latest := with_past(client, partial(_latest, client, 1, own=True))):
            raise NotFound("no_such_job", "you have no jobs", "see `agentctl job submit --help`")
        jobs = (latest[0].batch,)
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
        return job_views.print_events([json.loads(line) for line in lines], as_json)
    if as_json:
        return output.print_json({name: text_of(name) for name in streams})
    printed = dict.fromkeys(streams, "")
    while True:
        state = across_restarts(partial(client.jobs.find, [job_id]))[0].state
        is_last = state.has_ended or not follow
        for name, stream in streams.items():
            text = across_restarts(partial(text_of, name))
            print(printable(text.removeprefix(printed[name])), end="", file=stream, flush=True)
            printed[name] = text
            if is_last and text and not text.endswith("\n"):
                print(file=stream, flush=True)
        if is_last:
            break
        time.sleep(_FOLLOW_INTERVAL)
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
@click.option("-p", "--project", metavar="NAME", help="By default the job's own; a clone has none.")
@output.json_option
@click.pass_obj
def apply(client: Client, jobs: tuple[str, ...], project: str | None, as_json: bool) -> None:
    """Bring each job's patch into its project's own checkout, wholly or not at all.

    Of a batch, it takes the jobs that have succeeded and changed something. If a patch does not
    apply, it goes on to the next, and exits with 1.

    \b
    Example:
      agentctl job apply 3f0eb3b26623
    """
    found = _on_each(client, client.jobs.find, jobs)
    chosen = [
        j.id for j in found if j.id in jobs or (j.state is JobState.SUCCEEDED and j.files_changed)
    ]
    if left := len(found) - len(chosen):
        output.tell(f"leaving out {left} of {len(found)}: not succeeded, or with no patch")
    done = []
    for job_id in chosen:
        try:
            with starting.progress(client, "applying"):
                done.append(applied := client.jobs.apply(job_id, project))
        except AgentdError as error:
            output.complain(error)
            continue
        output.tell(*applied.notices)
        if not as_json:
            files = f"{applied.files} file{'s' * (applied.files != 1)}"
            undo = f"`agentctl undo {applied.session}` takes that back"
            print(f"changed {files} in {applied.project}; {undo}", flush=True)
    if as_json:
        output.print_json(done)
    if len(done) < len(chosen):
        sys.exit(1)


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
    job_views.print_results(
        _on_each(client, client.jobs.wait, [each.id for each in cancelled]), as_json
    )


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
    job_views.print_results(jobs, as_json)
    if any(each.state is not JobState.SUCCEEDED for each in jobs):
        sys.exit(1)
