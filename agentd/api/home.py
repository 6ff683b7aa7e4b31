"""The settings in the caller's home that hold in all their projects."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.homes.changes import HomeChanges
from agentd.protocol.home import AcceptHomeChanges, HomeChange, RevertedHome, RevertHomeChanges

router = APIRouter(prefix="/home/changes", tags=["home"])

TheChanges = Annotated[HomeChanges, provided(HomeChanges)]


@router.get("")
@audit.read
async def list_home_changes(caller: TheCaller, changes: TheChanges) -> list[HomeChange]:
    """List the hooks, permissions and MCP servers that differ from what the caller accepted."""
    return await changes.listed(caller.require_person())


@router.post("/accept")
@audit.change
async def accept_home_changes(
    caller: TheCaller, changes: TheChanges, request: AcceptHomeChanges
) -> list[HomeChange]:
    """Keep these changes, and list those that are left."""
    await changes.accept(caller.require_person(), request.accept)
    return await changes.listed(caller.require_person())


@router.post("/revert")
@audit.revocation
async def revert_home_changes(
    caller: TheCaller, changes: TheChanges, request: RevertHomeChanges
) -> RevertedHome:
    """Put back what was last accepted at these paths. The files that this replaces are saved."""
    return await changes.revert(caller.require_person(), request.paths)
