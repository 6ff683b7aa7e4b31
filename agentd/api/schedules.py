"""Schedules, and the signed requests that trigger them."""

from typing import Annotated

from fastapi import APIRouter, Path, Request

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.schedules.service import Schedules
from agentd.features.schedules.triggers import Triggers
from agentd.protocol.schedules import (
    AddSchedule,
    AddTrigger,
    NewTrigger,
    RunInfo,
    ScheduleDetail,
    ScheduleInfo,
    TriggerAnswer,
)
from agentd.sessions.rights import Right

router = APIRouter(tags=["schedules"])

TheSchedules = Annotated[Schedules, provided(Schedules)]
Name = Annotated[str, Path(description="Its id, or the name of one of the caller's own.")]


@router.post("/schedules", status_code=201)
@audit.change
async def add_schedule(
    caller: TheCaller, schedules: TheSchedules, request: AddSchedule
) -> ScheduleInfo:
    """Save a batch of jobs, to be submitted at the times of a cron expression."""
    return schedules.describe(caller, await schedules.add(caller, request))


@router.get("/schedules")
@audit.read
async def list_schedules(
    caller: TheCaller, schedules: TheSchedules, project: str | None = None
) -> list[ScheduleInfo]:
    """List schedules and proposals, with their next times and their last runs.

    They are the caller's own, or everybody's for an administrator. With `project` they are those
    in that project, and its owner gets everybody's.
    """
    return [schedules.describe(caller, each) for each in schedules.visible_to(caller, project)]


@router.get("/schedules/{schedule}")
@audit.read
async def get_schedule(
    caller: TheCaller, schedules: TheSchedules, schedule: Name
) -> ScheduleDetail:
    """Show what a schedule submits, and what became of its latest runs."""
    return schedules.detail(caller, schedules.find(caller, schedule, Right.OVERSEE))


@router.post("/schedules/{schedule}/pause")
@audit.revocation
async def pause_schedule(
    caller: TheCaller, schedules: TheSchedules, schedule: Name
) -> ScheduleInfo:
    """Let neither its times nor its trigger start a run. Jobs that it has submitted go on."""
    return schedules.describe(caller, schedules.pause(caller, schedule))


@router.post("/schedules/{schedule}/resume")
@audit.change
async def resume_schedule(
    caller: TheCaller, schedules: TheSchedules, schedule: Name
) -> ScheduleInfo:
    """Let it run again from its next time, with no more rights than this request has."""
    return schedules.describe(caller, await schedules.resume(caller, schedule))


@router.post("/schedules/{schedule}/accept")
@audit.change
async def accept_schedule(
    caller: TheCaller, schedules: TheSchedules, schedule: Name
) -> ScheduleInfo:
    """Put an agent's proposal into effect, with no more rights than this request has."""
    return schedules.describe(caller, await schedules.accept(caller, schedule))


@router.post("/schedules/{schedule}/run", status_code=201)
@audit.change
async def run_schedule(caller: TheCaller, schedules: TheSchedules, schedule: Name) -> RunInfo:
    """Submit its jobs now, even if it is paused or its last run has not ended."""
    return await schedules.run(caller, schedule)


@router.delete("/schedules/{schedule}", status_code=204)
@audit.revocation
async def remove_schedule(caller: TheCaller, schedules: TheSchedules, schedule: Name) -> None:
    """Forget a schedule and its trigger, or decline a proposal. Its jobs are not affected."""
    schedules.remove(caller, schedule)


@router.post("/schedules/{schedule}/trigger", status_code=201)
@audit.change
async def add_trigger(
    caller: TheCaller, schedules: TheSchedules, schedule: Name, request: AddTrigger
) -> NewTrigger:
    """Make the secret with which a signed request starts a run."""
    return await schedules.add_trigger(caller, schedule, request)


@router.delete("/schedules/{schedule}/trigger", status_code=204)
@audit.revocation
async def remove_trigger(caller: TheCaller, schedules: TheSchedules, schedule: Name) -> None:
    """Forget its secret, so that no signed request starts a run."""
    schedules.remove_trigger(caller, schedule)


@router.post("/triggers/{schedule}", status_code=202)
@audit.anonymous
async def deliver_to_trigger(
    triggers: Annotated[Triggers, provided(Triggers)], schedule: str, http: Request
) -> TriggerAnswer:
    """Start a run, with the body as its input. The body is any text, and is never parsed.

    In place of a token it needs a signature: that of Standard Webhooks, or GitHub's.
    """
    return await triggers.deliver(schedule, http.headers, await http.body())
