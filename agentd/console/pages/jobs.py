"""Jobs: the list with the progress of its batches, a new batch, and each job with what it left."""

import json
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from starlette.responses import Response

from agentd.console import batch_form
from agentd.console.transcript import Transcript
from agentd.console.visits import Pages, Visit, address_with, go_to
from agentd.errors import Forbidden, Invalid, NotFound
from agentd.protocol import wire
from agentd.protocol.jobs import Artifact, JobDetail, JobState
from agentd.protocol.transcript import AnyEvent

PAGE = 50
MAX_BATCHES = 5
MAX_SHOWN = 500_000
"""Of an artifact, in bytes from its start."""

_OPEN = JobState.RUNNING, JobState.QUEUED
_TABS = {
    "result": (),
    "output": (Artifact.OUTPUT, Artifact.ERRORS, Artifact.CHECK),
    "transcript": (Artifact.TRANSCRIPT,),
    "patch": (Artifact.PATCH,),
}

pages = Pages()


@pages.get("/jobs")
def jobs(visit: Visit) -> Response:
    filters = {name: visit.query.get(name) or None for name in ("project", "batch", "state")}
    project, batch, state = filters.values()
    if state not in (None, *JobState):
        raise Invalid("bad_query", "jobs have no such state", f"choose {', '.join(JobState)}")
    calls, me = visit.client.jobs, visit.status.person
    latest = partial(calls.all, project=project, batch=batch)
    states, before = [JobState(state)] if state else [], visit.query.get("before")
    found = latest(states=states, before=before, limit=PAGE + 1)
    totals = calls.totals(project=project, batch=batch)
    if batch:
        samples = latest(limit=1)
    else:
        samples = [job for each in _OPEN for job in latest(states=[each], limit=PAGE)]
    batches = [  # one's own are counted whole, as their buttons act on the whole
        (job, vars(calls.totals(batch=job.batch, project=None if job.person == me else project)))
        for job in list({job.batch: job for job in samples}.values())[:MAX_BATCHES]
    ]
    projects = visit.client.projects.all()
    return visit.page(
        "jobs/jobs.html",
        jobs=found[:PAGE],
        has_older=len(found) > PAGE,
        is_newest=not before,
        totals=vars(totals),
        batches=batches,
        projects=[each.name for each in projects],
        oversees=any(each.name == project and each.owner == me for each in projects),
        filters=filters,
        here=partial(address_with, "/jobs", {name: it for name, it in filters.items() if it}),
    )


@pages.get("/jobs/new")
def new(visit: Visit) -> Response:
    return visit.page("jobs/new.html", key=uuid4().hex, **batch_form.choices(visit))


@pages.post("/jobs")
def submit(visit: Visit) -> Response:
    request = replace(batch_form.read(visit), key=visit.field("key") or None)
    first, *others = visit.client.jobs.submit(request)
    return go_to(f"/jobs?batch={first.batch}" if others else f"/jobs/{first.id}")


@pages.post("/jobs/cancel")
def cancel(visit: Visit) -> None:
    visit.client.jobs.cancel([visit.field("job")])


@pages.post("/jobs/retry")
def retry(visit: Visit) -> None:
    visit.client.jobs.retry([visit.field("job")])


@pages.post("/jobs/{name}/apply")
def apply(visit: Visit, name: str) -> Response:
    applied = visit.client.jobs.apply(name, visit.field("project") or None)
    return visit.page("jobs/applied.html", applied=applied)


@pages.get("/jobs/{name}/{tab}")
@pages.get("/jobs/{name}")
def show(visit: Visit, name: str, tab: str = "result") -> Response:
    if tab not in _TABS:
        raise NotFound("no_such_page", f"a job has no tab {tab}", "check the address")
    try:
        detail = visit.client.jobs.get(name)
    except Forbidden:
        return visit.page("jobs/job.html", job=visit.client.jobs.find([name])[0], detail=None)
    attempt = _attempt(visit, detail) if _TABS[tab] else detail.job.attempts
    read = partial(visit.client.jobs.artifact, name, attempt=attempt or None, most=MAX_SHOWN + 1)
    files = {each.value: read(each) for each in _TABS[tab]}
    values: dict[str, Any] = {
        "files": {
            each: it[:MAX_SHOWN].decode(errors="replace") for each, it in files.items() if it
        },
        "is_cut": any(len(content) > MAX_SHOWN for content in files.values()),
    }
    if tab == "transcript":
        lines = files[Artifact.TRANSCRIPT].split(b"\n")[:-1]
        events: list[AnyEvent] = [
            wire.decode(AnyEvent, json.loads(line))  # type: ignore[arg-type]
            for line in lines
        ]
        values["turns"] = Transcript().add(events)
    elif tab == "patch" and detail.job.repo:
        values["projects"] = batch_form.choices(visit)["projects"]
    return visit.page(
        f"jobs/{tab}.html", job=detail.job, detail=detail, tab=tab, attempt=attempt, **values
    )


def _attempt(visit: Visit, detail: JobDetail) -> int:
    try:
        return int(visit.query.get("attempt") or detail.job.attempts)
    except ValueError:
        raise Invalid("bad_query", "the attempt is not a number", "check the address") from None
