"""Folders for a running session."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, TheSession, provided
from agentd.features.workspace.live_grants import LiveGrants
from agentd.protocol.grants import AddGrant, Grant

router = APIRouter(prefix="/sessions/{session}/grants", tags=["grants"])

TheGrants = Annotated[LiveGrants, provided(LiveGrants)]


@router.get("")
async def list_grants(grants: TheGrants, found: TheSession) -> list[Grant]:
    return grants.of(found)


@router.post("", status_code=201)
async def add_grant(
    caller: TheCaller, grants: TheGrants, found: TheSession, request: AddGrant
) -> Grant:
    return await grants.add(caller, found, request)


@router.delete("/{name}")
async def revoke_grant(grants: TheGrants, found: TheSession, name: str) -> Grant:
    """A process that has the folder open, or works in it, keeps it until it lets go."""
    return await grants.revoke(found, name)
