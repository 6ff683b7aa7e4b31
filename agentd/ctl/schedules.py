"""`agentctl schedule` and `agentctl trigger`: saved jobs, and what starts them."""

import os
import shlex
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.job_options import JobCommand, batch_request, job_options
from agentd.ctl.private import with_daemon, with_past
from agentd.protocol import wire
from agentd.protocol.jobs import SubmitJobs
from agentd.protocol.schedules import (
    AddSchedule,
    AddTrigger,
    Overlap,
    RunInfo,
    ScheduleInfo,
    ScheduleState,
)
from agentd.protocol.sessions import StartSession
from agentd.protocol.text import spelled_out

_MAX_CELL = 40
_SHOWN_RUNS = 10

_one_schedule = click.argument("name", metavar="SCHEDULE")


@click.group()
def schedule() -> None:
    """Submit jobs at set times.

    A SCHEDULE is the name of one of yours, or any schedule's id.

    \b
    Example:
      agentctl schedule add tests --cron @daily -- make test
    """


@schedule.command(cls=JobCommand)
@click.argument("title", metavar="NAME")
@job_options
@click.option("--cron", metavar="EXPR", help="When to run: five fields, or a name such as @daily.")
@click.option("--no-cron", is_flag=True, help="Run it only by a trigger, or by `schedule run`.")
@click.option("--timezone", metavar="TZ", help="Such as Europe/Berlin. By default, yours.")
@click.option(
    "--overlap",
    type=click.Choice([*map(str, Overlap)]),
    default=str(Overlap.SKIP),
    help="If the last run is still going. By default, skip.",
)
@click.option("--no-catch-up", is_flag=True, help="Do not run late after the daemon was down.")
@output.json_option
@click.pass_obj
def add(
    client: Client,
    /,
    title: str,
    cron: str | None,
    no_cron: bool,
    timezone: str | None,
    overlap: str,
    no_catch_up: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Save what `job submit` would submit, and print when it will run.

    \b
    Examples:
      agentctl schedule add deps --cron '30 2 * * mon' -p shop -a claude "update the dependencies"
      agentctl schedule add tests --cron @hourly --timezone Europe/Berlin -- make test
      agentctl schedule add triage --no-cron -p shop -a claude "say which code this issue concerns"
    """
    if (cron is None) != no_cron:
        raise click.UsageError("give either --cron EXPR or --no-cron")
    jobs, zone = batch_request(client, **options), timezone or _own_zone()
    request = AddSchedule(title, jobs, cron, zone, Overlap(overlap), not no_catch_up)
    _report(client, with_daemon(client, partial(client.schedules.add, request)), as_json)


@schedule.command("list")
@output.project_filter
@output.json_option
@click.pass_obj
def list_schedules(client: Client, project: str | None, as_json: bool) -> None:
    """List your schedules and your agents' proposals. Each time is in its schedule's zone.

    \b
    Example:
      agentctl schedule list -p shop
    """
    found = with_past(client, partial(client.schedules.all, project=project))
    if as_json:
        return output.print_json(found)
    headings = "id", "name", "person", "project", "when", "state", "next", "last", "what"
    output.table(headings, map(_listed, found))
    for each in found:
        if each.last_run and each.last_run.fault:
            output.tell(f"{each.name} was {each.last_run.outcome}: {each.last_run.fault.cause}")


@schedule.command()
@_one_schedule
@output.json_option
@click.pass_obj
def show(client: Client, name: str, as_json: bool) -> None:
    """Show what a schedule does, its next times, and what became of its latest runs.

    \b
    Example:
      agentctl schedule show deps
    """
    detail = with_past(client, partial(client.schedules.get, name))
    info, jobs, runs = detail.schedule, detail.jobs, detail.runs[:_SHOWN_RUNS]
    if as_json:
        rest = {"jobs": wire.encode(jobs), "runs": wire.encode(detail.runs)}
        return output.print_json(wire.encode(info) | rest)
    facts = _facts(info) | (_job_facts(jobs) if jobs else {})
    output.fields({label: value for label, value in facts.items() if value})
    if jobs and jobs.job.text is not None:
        print(f"\n{spelled_out(jobs.job.text).rstrip()}")
    if runs:
        print()
        rows = (
            (_time(info, r.at), r.origin, _result(r), r.batch, r.fault and r.fault.cause)
            for r in runs
        )
        output.table(("time", "by", "result", "batch", "cause"), rows)
        output.tell(*([runs[0].fault.remedy] if runs[0].fault else []))


@schedule.command()
@_one_schedule
@output.json_option
@click.pass_obj
def pause(client: Client, name: str, as_json: bool) -> None:
    """Let neither its times nor its trigger start a run. Its jobs go on.

    \b
    Example:
      agentctl schedule pause deps
    """
    _report(client, with_past(client, partial(client.schedules.pause, name)), as_json)


@schedule.command()
@_one_schedule
@output.json_option
@click.pass_obj
def resume(client: Client, name: str, as_json: bool) -> None:
    """Let a paused schedule run again, from its next time.

    \b
    Example:
      agentctl schedule resume deps
    """
    _report(client, with_past(client, partial(client.schedules.resume, name)), as_json)


@schedule.command()
@_one_schedule
@output.json_option
@click.pass_obj
def accept(client: Client, name: str, as_json: bool) -> None:
    """Put an agent's proposal into effect. It will run as you, so `schedule show` it first.

    \b
    Example:
      agentctl schedule accept 3f0eb3b26623
    """
    _report(client, with_past(client, partial(client.schedules.accept, name)), as_json)


@schedule.command()
@_one_schedule
@output.json_option
@click.pass_obj
def run(client: Client, name: str, as_json: bool) -> None:
    """Submit its jobs now, and print their ids.

    \b
    Example:
      agentctl job wait $(agentctl schedule run deps)
    """
    started = with_past(client, partial(client.schedules.run, name))
    assert started.batch
    jobs = client.jobs.find([started.batch])
    if as_json:
        return output.print_json(jobs)
    print(*(each.id for each in jobs), sep="\n")


@schedule.command()
@_one_schedule
@click.pass_obj
def remove(client: Client, name: str) -> None:
    """Forget a schedule and its trigger, or decline a proposal. Its jobs go on.

    \b
    Example:
      agentctl schedule remove deps
    """
    with_past(client, partial(client.schedules.remove, name))


@click.group()
def trigger() -> None:
    """Let a signed webhook run a schedule. `schedule list` shows which have one.

    \b
    Example:
      agentctl trigger add triage > secret
    """


@trigger.command("add")
@_one_schedule
@click.option("--writable", is_flag=True, help="Its runs may write. For the project's owner.")
@click.option("--replace", "anew", is_flag=True, help="Make a new secret, and end the old one.")
@output.json_option
@click.pass_obj
def add_trigger(client: Client, name: str, writable: bool, anew: bool, as_json: bool) -> None:
    """Give a schedule a webhook, and print its secret, which is shown only this once.

    Each delivery starts a read-only run, with the payload as its input.

    \b
    Example:
      agentctl trigger add triage > secret
    """
    request = AddTrigger(writable, anew)
    new = with_past(client, partial(client.schedules.add_trigger, name, request))
    if as_json:
        return output.print_json(new)
    print(new.secret)
    address = new.info.url or f"{new.info.path} on the console, which `agentctl web` starts"
    output.tell(f"send signed requests to {address}")


@trigger.command("remove")
@_one_schedule
@click.pass_obj
def remove_trigger(client: Client, name: str) -> None:
    """End a schedule's webhook. The schedule stays.

    \b
    Example:
      agentctl trigger remove triage
    """
    with_past(client, partial(client.schedules.remove_trigger, name))


def _own_zone() -> str:
    """TZ holds a zone's name or its file."""
    zone = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if os.path.isabs(zone):
        zone = os.path.realpath(zone).partition("/zoneinfo/")[2]
    return zone or "UTC"


def _report(client: Client, info: ScheduleInfo, as_json: bool) -> None:
    if as_json:
        return output.print_json(info)
    if info.next_runs:
        print(f"{info.name} runs next, in the time zone {info.timezone}, at")
        print(*(f"  {_time(info, each)}" for each in info.next_runs), sep="\n")
    elif info.state is ScheduleState.PAUSED:
        return print(f"{info.name} is paused")
    else:
        print(f"{info.name} has no times; `agentctl trigger add {info.name}` gives it a webhook")
    if info.token:
        output.tell("it is paused when this token expires or is revoked")
    if client.daemon.status().private:
        output.tell(
            "it runs only while your private daemon does, which a reboot ends; "
            "`agentctl schedule list` starts that again"
        )


def _time(info: ScheduleInfo, moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, ZoneInfo(info.timezone)):%a %F %H:%M %Z}"


def _result(run: RunInfo) -> str:
    return run.state or run.outcome


def _listed(info: ScheduleInfo) -> tuple[object, ...]:
    places = [*info.projects, *info.repos]
    where = places if len(places) <= 2 else f"{places[0]} and {len(places) - 1} more"
    when = [each for each in (info.cron, info.trigger and "trigger") if each]
    is_planned = info.next_runs and info.state is ScheduleState.ACTIVE
    next_run = _time(info, info.next_runs[0]) if is_planned else None
    last = info.last_run and _result(info.last_run)
    what = info.summary[:_MAX_CELL] + "..." * (len(info.summary) > _MAX_CELL)
    return info.id, info.name, info.person, where, when, info.state, next_run, last, what


def _facts(info: ScheduleInfo) -> dict[str, object]:
    hook = info.trigger
    return {
        "id": info.id,
        "name": info.name,
        "person": info.person,
        "state": info.state,
        "note": info.note,
        "token": info.token,
        "cron": info.cron,
        "timezone": info.timezone,
        "overlap": info.cron and info.overlap,
        "catch_up": info.cron and output.cell(info.catch_up),
        "next_runs": [_time(info, each) for each in info.next_runs],
        "trigger": hook and f"{hook.url or hook.path}{' (writable)' * hook.writable}",
        "projects": info.projects,
        "repos": info.repos,
    }


def _job_facts(jobs: SubmitJobs) -> dict[str, object]:
    """All that is not at its default, so that a person sees what they accept or take over."""
    spec, options = jobs.job, jobs.job.session
    shown = {name: output.cell(value) for name, value in wire.encode(options).items()}
    for name in ("name", "search_path", "argv", "env"):
        shown.pop(name, None)
    shown["command" if spec.text is None else "arguments"] = spelled_out(shlex.join(options.argv))
    rest = wire.encode(replace(spec, session=StartSession(), text=None))
    rest.pop("session", None)
    return {**shown, "variables": [*options.env], **rest, "parallel": jobs.parallel}
