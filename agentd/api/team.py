"""The whole team as one file."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request

from agentd.api import audit
from agentd.api.peers import TheCaller, present_caller, provided
from agentd.features.team.service import TeamService
from agentd.protocol.team import AppliedTeam, ApplyTeam, ExportedTeam

router = APIRouter(prefix="/team", tags=["team"])

TheTeam = Annotated[TeamService, provided(TeamService)]


@router.get("")
@audit.read
async def export_team(
    caller: TheCaller,
    team: TheTeam,
    env_values: Annotated[bool, Query(description="Even those that may be secret.")] = False,
) -> ExportedTeam:
    """Write the people, groups, accounts and projects as TOML. For administrators."""
    return await team.export(caller, env_values=env_values)


@router.post("/apply")
@audit.change
async def apply_team(
    http: Request, team: TheTeam, entry: audit.TheEntry, request: ApplyTeam
) -> AppliedTeam:
    """Make the team match a TOML file, wholly or not at all. For administrators.

    A file with mistakes is refused as `bad_team_file`, with a line for each in `detail`.
    """
    return await team.apply(partial(present_caller, http), request, entry)


@router.post("/dry-run")
@audit.read
async def dry_run_team(http: Request, team: TheTeam, request: ApplyTeam) -> AppliedTeam:
    """Give the answer that applying this file would get, and change nothing."""
    return await team.apply(partial(present_caller, http), request, None)
