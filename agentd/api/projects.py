"""Projects, and who shares them."""

from typing import Annotated

from fastapi import APIRouter

from agentd.api.peers import TheCaller, provided
from agentd.features.admin.projects import ProjectService
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.leases import SessionLeases
from agentd.protocol.projects import AddProject, ChangeProject, ProjectInfo, Share

router = APIRouter(prefix="/projects", tags=["projects"])

TheSharing = Annotated[ProjectService, provided(ProjectService)]
TheLeasing = Annotated[SessionLeases, provided(SessionLeases)]


@router.get("")
async def list_projects(caller: TheCaller, sharing: TheSharing) -> list[ProjectInfo]:
    return [sharing.describe_for(caller, project) for project in sharing.visible_to(caller)]


@router.post("", status_code=201)
async def add_project(caller: TheCaller, sharing: TheSharing, request: AddProject) -> ProjectInfo:
    return sharing.add(caller, request)


@router.get("/{name}")
async def get_project(caller: TheCaller, sharing: TheSharing, name: str) -> ProjectInfo:
    return sharing.describe_for(caller, sharing.find(caller, name))


@router.patch("/{name}")
async def change_project(
    caller: TheCaller, sharing: TheSharing, leasing: TheLeasing, name: str, request: ChangeProject
) -> ProjectInfo:
    changed = await sharing.change(caller, name, request)
    if request.path:  # what we could not clear away while the folder was missing
        await leasing.settle(Checkout(name))
    return changed


@router.delete("/{name}")
async def remove_project(caller: TheCaller, sharing: TheSharing, name: str) -> ProjectInfo:
    """Forget the project. Its folder is not touched."""
    return sharing.remove(caller, name)


@router.put("/{name}/members/{person}")
async def share_project(
    caller: TheCaller, sharing: TheSharing, name: str, person: str, request: Share
) -> ProjectInfo:
    """Give a person a role. Demoting an editor stops their sessions in the project."""
    return await sharing.set_role(caller, name, person, request.role)


@router.delete("/{name}/members/{person}")
async def unshare_project(
    caller: TheCaller, sharing: TheSharing, name: str, person: str
) -> ProjectInfo:
    """Take a person's role away, and stop their sessions in the project."""
    return await sharing.set_role(caller, name, person, None)
