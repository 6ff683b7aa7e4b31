"""Jobs: submitting them, following them, and what they leave."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import FileResponse

from agentd.api import audit
from agentd.api.peers import TheCaller, ThePeer, provided
from agentd.errors import NotFound
from agentd.features.jobs.apply import PatchApplier
from agentd.features.jobs.service import Jobs
from agentd.features.jobs.store import Selection
from agentd.protocol.jobs import (
    MAX_JOBS,
    ApplyJob,
    Artifact,
    JobApplied,
    JobDetail,
    JobIds,
    JobInfo,
    JobState,
    JobTotals,
    SubmitJobs,
)
from agentd.sessions.rights import Right

router = APIRouter(prefix="/jobs", tags=["jobs"])

TheJobs = Annotated[Jobs, provided(Jobs)]
TheApplier = Annotated[PatchApplier, provided(PatchApplier)]

_BYTES = "application/octet-stream"


async def _selection(
    caller: TheCaller,
    jobs: TheJobs,
    project: str | None = None,
    batch: str | None = None,
    own: Annotated[bool, Query(description="Only the caller's own.")] = False,
) -> Selection:
    return jobs.visible_to(caller, project, batch, own=own)


TheSelection = Annotated[Selection, Depends(_selection)]


@router.post("", status_code=201)
@audit.change
async def submit_jobs(caller: TheCaller, jobs: TheJobs, request: SubmitJobs) -> list[JobInfo]:
    """Queue a batch of jobs, wholly or not at all, and answer at once."""
    return jobs.describe(caller, await jobs.submit(caller, request))


@router.get("")
@audit.read
async def list_jobs(
    caller: TheCaller,
    jobs: TheJobs,
    selection: TheSelection,
    state: Annotated[tuple[JobState, ...], Query()] = (),
    before: Annotated[str | None, Query(description="The last job of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_JOBS)] = 100,
) -> list[JobInfo]:
    """List jobs, the latest first.

    They are the caller's own, or everybody's for an administrator. With `project` they are those
    in that project, and its owner gets everybody's.
    """
    return jobs.describe(caller, jobs.page(caller, selection, state, before, limit))


@router.get("/totals/by-state")
@audit.read
async def count_jobs(jobs: TheJobs, selection: TheSelection) -> JobTotals:
    """Count the jobs that GET /v1/jobs would list. A long queue makes it no slower."""
    totals = jobs.store.totals(selection)
    return JobTotals(**{state.value: total.jobs for state, total in totals.items()})


@router.post("/find")
@audit.read
async def find_jobs(caller: TheCaller, jobs: TheJobs, request: JobIds) -> list[JobInfo]:
    """Show these jobs as they are now."""
    return jobs.describe(caller, jobs.select(caller, request.ids, Right.OVERSEE))


@router.post("/wait")
@audit.read
async def wait_for_jobs(
    caller: TheCaller, peer: ThePeer, jobs: TheJobs, request: JobIds
) -> list[JobInfo]:
    """Answer once all these jobs have ended. Disconnecting does not affect them."""
    async with peer.while_connected():
        return jobs.describe(caller, await jobs.wait(caller, request.ids))


@router.post("/cancel")
@audit.revocation
async def cancel_jobs(caller: TheCaller, jobs: TheJobs, request: JobIds) -> list[JobInfo]:
    """Cancel those that have not ended. A running one ends soon after the answer."""
    return jobs.describe(caller, jobs.cancel(caller, request.ids))


@router.post("/retry")
@audit.change
async def retry_jobs(caller: TheCaller, jobs: TheJobs, request: JobIds) -> list[JobInfo]:
    """Queue again those that have failed or were cancelled, and answer with them."""
    return jobs.describe(caller, jobs.retry(caller, request.ids))


@router.post("/remove", status_code=204)
@audit.change
async def remove_jobs(caller: TheCaller, jobs: TheJobs, request: JobIds) -> None:
    """Forget jobs that have ended, with their output and their patches."""
    jobs.remove(caller, request.ids)


@router.get("/{job}")
@audit.read
async def get_job(caller: TheCaller, jobs: TheJobs, job: str) -> JobDetail:
    """Show what a job does, each attempt's result, and the start of its reply."""
    return jobs.detail(caller, jobs.find(caller, job, Right.READ))


@router.post("/{job}/apply")
@audit.change
async def apply_job(
    caller: TheCaller, jobs: TheJobs, applier: TheApplier, job: str, request: ApplyJob
) -> JobApplied:
    """Bring a job's latest patch into a project's own checkout, wholly or not at all."""
    return await applier.apply(caller, jobs.find(caller, job, Right.DRIVE), request.project)


@router.get("/{job}/artifacts/{name}", response_class=Response)
@audit.read
async def get_job_artifact(
    caller: TheCaller, jobs: TheJobs, job: str, name: Artifact, attempt: int | None = None
) -> Response:
    """Send a file that an attempt has left, by default the latest. It is empty if there is none.

    While the attempt runs, this is what has been written so far.
    """
    found = jobs.find(caller, job, Right.READ)
    if attempt is not None and not 1 <= attempt <= found.attempts:
        cause = f"{found.name} has had {found.attempts} attempts"
        raise NotFound("no_such_attempt", cause, f"see `agentctl job show {found.id}`")
    is_running = found.state is JobState.RUNNING and attempt in (None, found.attempts)
    if is_running and (so_far := await jobs.engine.so_far(found, name)) is not None:
        return Response(so_far, media_type=_BYTES)
    path = jobs.artifacts.path(found.id, attempt or found.attempts, name)
    return FileResponse(path, media_type=_BYTES) if path.exists() else Response(media_type=_BYTES)
