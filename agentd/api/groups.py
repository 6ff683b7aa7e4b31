"""Groups of people."""

from typing import Annotated, Any

from fastapi import APIRouter, Request

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.features.admin.groups import GroupService
from agentd.protocol.groups import AddGroup, ChangeGroup, GroupInfo

router = APIRouter(prefix="/groups", tags=["groups"])

TheService = Annotated[GroupService, provided(GroupService)]


def _only_removes_members(request: Request, details: dict[str, Any]) -> bool:
    return details.keys() == {"remove", *request.path_params}


@router.get("")
@audit.read
async def list_groups(caller: TheCaller, service: TheService) -> list[GroupInfo]:
    """List the groups, with their members, roles and limits."""
    return service.listing(caller, service.groups.all())


@router.post("", status_code=201)
@audit.change
async def add_group(caller: TheCaller, service: TheService, request: AddGroup) -> GroupInfo:
    """Add a group, which projects and accounts can be shared with. For administrators."""
    return service.add(caller, request)


@router.get("/{name}")
@audit.read
async def get_group(caller: TheCaller, service: TheService, name: str) -> GroupInfo:
    """Show a group's members, roles and limits."""
    return service.listing(caller, [service.groups.get(name)])[0]


@router.patch("/{name}")
@audit.revocation_if(_only_removes_members)
async def change_group(
    caller: TheCaller, service: TheService, name: str, request: ChangeGroup
) -> GroupInfo:
    """Change a group's members or limits. For administrators.

    Whoever leaves it loses the sessions that depended on its roles or its accounts.
    """
    return await service.change(caller, name, request)


@router.delete("/{name}")
@audit.revocation
async def remove_group(caller: TheCaller, service: TheService, name: str) -> GroupInfo:
    """Remove a group, and stop the sessions that depended on it. For administrators."""
    return await service.remove(caller, name)
