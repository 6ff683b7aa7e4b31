"""Folders for a running session."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, TheSession, provided
from agentd.features.workspace.live_grants import LiveGrants
from agentd.protocol.grants import AddGrant, Grant

router = APIRouter(prefix="/sessions/{session}/grants", tags=["grants"])

TheGrants = Annotated[LiveGrants, provided(LiveGrants)]


@router.get("")
@audit.read
async def list_grants(grants: TheGrants, found: TheSession) -> list[Grant]:
    """List the folders that were granted to the session while it ran."""
    return grants.of(found)


@router.post("", status_code=201)
@audit.change
async def add_grant(
    caller: TheCaller, grants: TheGrants, found: TheSession, request: AddGrant
) -> Grant:
    """Mount a host folder in the running session, beneath `/agent/grants`."""
    return await grants.add(caller, found, request)


@router.delete("/{name}")
@audit.revocation
async def revoke_grant(grants: TheGrants, found: TheSession, name: str) -> Grant:
    """Unmount a granted folder. A process that already has it open keeps that access."""
    return await grants.revoke(found, name)
