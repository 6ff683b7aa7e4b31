"""Projects, and who shares them."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Request

from agentd.api import audit
from agentd.api.peers import TheCaller, provided
from agentd.errors import AgentdError
from agentd.features.admin.projects import ProjectService
from agentd.features.defaults.service import ProjectDefaults
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.leases import SessionLeases
from agentd.protocol.defaults import Defaults, SavedDefaults
from agentd.protocol.projects import (
    AddProject,
    ChangeProject,
    ChangeRoles,
    ProjectInfo,
    Role,
    Share,
)

router = APIRouter(prefix="/projects", tags=["projects"])

TheProjects = Annotated[ProjectService, provided(ProjectService)]
TheDefaults = Annotated[ProjectDefaults, provided(ProjectDefaults)]
TheLeases = Annotated[SessionLeases, provided(SessionLeases)]


def _only_revokes(request: Request, details: dict[str, Any]) -> bool:
    """Whether each role that is named is taken away, or lowered from editor to reader."""
    service: ProjectService = request.app.state.parts[ProjectService]
    holder = request.path_params.get("person")
    roles = {holder: details.get("role", "")} if holder else details.get("roles")

    def is_editor(holder: str) -> bool:
        project = service.projects.get(details["name"], None, admin=True)
        if held := project.group_roles.get(holder[1:]) if holder.startswith("@") else None:
            return held.role is Role.EDITOR
        return project.role_of(service.people.get(holder).uid) is Role.EDITOR

    with suppress(AgentdError):
        return isinstance(roles, dict) and all(
            role is None or (role == Role.READER and is_editor(holder))
            for holder, role in roles.items()
        )
    return False


@router.get("")
@audit.read
async def list_projects(caller: TheCaller, projects: TheProjects) -> list[ProjectInfo]:
    """List the projects that the caller has a role in, or all for an administrator."""
    return [projects.describe_for(caller, project) for project in projects.visible_to(caller)]


@router.post("", status_code=201)
@audit.change
async def add_project(caller: TheCaller, projects: TheProjects, request: AddProject) -> ProjectInfo:
    """Register a folder on the host, so that sessions can work in it."""
    return await projects.add(caller, request)


@router.get("/{name}")
@audit.read
async def get_project(caller: TheCaller, projects: TheProjects, name: str) -> ProjectInfo:
    """Show a project's folder, members and settings."""
    return projects.describe_for(caller, projects.find(caller, name))


@router.patch("/{name}")
@audit.change
async def change_project(
    caller: TheCaller, projects: TheProjects, leases: TheLeases, name: str, request: ChangeProject
) -> ProjectInfo:
    """Change a project's settings, folder or owner. Only an administrator changes the owner."""
    changed = await projects.change(caller, name, request)
    if request.path:  # release the leases that could not be while the folder was missing
        await leases.settle(Checkout(name))
    return changed


@router.delete("/{name}")
@audit.revocation
async def remove_project(caller: TheCaller, projects: TheProjects, name: str) -> ProjectInfo:
    """Unregister a project that has no live session. Its folder is not touched."""
    return await projects.remove(caller, name)


@router.get("/{name}/defaults")
@audit.read
async def list_project_defaults(
    caller: TheCaller, projects: TheProjects, defaults: TheDefaults, name: str
) -> list[SavedDefaults]:
    """List the saved options that the caller's sessions are offered. The earlier value counts."""
    return defaults.listing(caller, projects.find(caller, name))


@router.put("/{name}/defaults")
@audit.change
async def set_project_defaults(
    caller: TheCaller, projects: TheProjects, defaults: TheDefaults, name: str, request: Defaults
) -> list[SavedDefaults]:
    """Replace the options that the caller has saved for the project."""
    project = projects.find(caller, name)
    defaults.save(caller, project, request)
    return defaults.listing(caller, project)


@router.patch("/{name}/members")
@audit.revocation_if(_only_revokes)
async def change_project_roles(
    caller: TheCaller, projects: TheProjects, name: str, request: ChangeRoles
) -> ProjectInfo:
    """Give or take the roles of several people and groups, wholly or not at all."""
    return await projects.set_roles(caller, name, request.roles)


@router.put("/{name}/members/{person}")
@audit.revocation_if(_only_revokes)
async def share_project(
    caller: TheCaller, projects: TheProjects, name: str, person: str, request: Share
) -> ProjectInfo:
    """Give a role to a person, or a group as `@name`. A demotion stops an editor's sessions."""
    return await projects.set_roles(caller, name, {person: request.role})


@router.delete("/{name}/members/{person}")
@audit.revocation
async def unshare_project(
    caller: TheCaller, projects: TheProjects, name: str, person: str
) -> ProjectInfo:
    """Take a person's or a `@group`'s role away, and stop the sessions that depended on it."""
    return await projects.set_roles(caller, name, {person: None})
