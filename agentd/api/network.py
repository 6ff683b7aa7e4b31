"""Allowlists, refusals and port forwards."""

from typing import Annotated

from fastapi import APIRouter, Query

from agentd.api import audit
from agentd.api.peers import TheCaller, TheSession, provided
from agentd.features.admin.projects import ProjectService
from agentd.features.audit.denials import Denials
from agentd.features.network.egress import Egress
from agentd.features.network.forwards import Forwards
from agentd.protocol.network import AddForward, AllowedHost, Denial, Direction, Forward, Hosts

router = APIRouter(tags=["network"])

TheNetwork = Annotated[Egress, provided(Egress)]
TheDenials = Annotated[Denials, provided(Denials)]
TheForwards = Annotated[Forwards, provided(Forwards)]
TheProjects = Annotated[ProjectService, provided(ProjectService)]
Named = Annotated[list[str], Query()]


@router.get("/denials")
@audit.read
async def list_denials(
    caller: TheCaller, denials: TheDenials, undecided: bool = False
) -> list[Denial]:
    """List the latest thousand destinations that the caller's sessions were refused.

    With `undecided`, only those of their own live sessions that are neither allowed nor dismissed.
    """
    return await (denials.undecided(caller) if undecided else denials.listed(caller, None))


@router.get("/sessions/{session}/denials")
@audit.read
async def list_session_denials(
    caller: TheCaller, denials: TheDenials, found: TheSession
) -> list[Denial]:
    """List the destinations that this session was refused, with the rule that would allow each."""
    return await denials.listed(caller, found)


@router.post("/sessions/{session}/denials/dismiss", status_code=204)
@audit.change
async def dismiss_denials(denials: TheDenials, found: TheSession) -> None:
    """Go on refusing what the session has been refused so far, and count it as decided."""
    denials.dismiss(found)


@router.get("/sessions/{session}/hosts")
@audit.read
async def list_session_hosts(network: TheNetwork, found: TheSession) -> list[AllowedHost]:
    """List the hosts that the session may reach, with the source of each rule."""
    return network.hosts_of(found)


@router.post("/sessions/{session}/hosts")
@audit.change
async def allow_session_hosts(
    caller: TheCaller, network: TheNetwork, found: TheSession, request: Hosts
) -> list[AllowedHost]:
    """Let the session reach more hosts, and answer once it can.

    With `save` they are added to the project's list too, even if the session has ended.
    """
    if not request.save:
        await network.allow(caller, found, request.hosts)
        return network.hosts_of(found)
    project = network.project_of(found)
    await network.save(caller, project, request.hosts)
    return network.saved_in(project) if found.pidfd is None else network.hosts_of(found)


@router.delete("/sessions/{session}/hosts")
@audit.revocation
async def revoke_session_hosts(
    network: TheNetwork, found: TheSession, host: Named
) -> list[AllowedHost]:
    """Take hosts off the session's allowlist, and answer once its connections to them are cut."""
    await network.revoke(found, host)
    return network.hosts_of(found)


@router.get("/projects/{name}/hosts")
@audit.read
async def list_project_hosts(
    caller: TheCaller, network: TheNetwork, projects: TheProjects, name: str
) -> list[AllowedHost]:
    """List the hosts that are saved in the project's allowlist."""
    return network.saved_in(projects.find(caller, name))


@router.post("/projects/{name}/hosts")
@audit.change
async def allow_project_hosts(
    caller: TheCaller, network: TheNetwork, projects: TheProjects, name: str, request: Hosts
) -> list[AllowedHost]:
    """Add hosts to the project's allowlist. Its running sessions get them too."""
    project = projects.find(caller, name)
    await network.save(caller, project, request.hosts)
    return network.saved_in(project)


@router.delete("/projects/{name}/hosts")
@audit.revocation
async def revoke_project_hosts(
    caller: TheCaller, network: TheNetwork, projects: TheProjects, name: str, host: Named
) -> list[AllowedHost]:
    """Take hosts off the project's allowlist. For the project's owner."""
    project = projects.owned(caller, name)
    await network.forget(project, host)
    return network.saved_in(project)


@router.get("/sessions/{session}/forwards")
@audit.read
async def list_forwards(forwards: TheForwards, found: TheSession) -> list[Forward]:
    """List the ports that are forwarded between the host and the session."""
    return forwards.of(found)


@router.post("/sessions/{session}/forwards", status_code=201)
@audit.change
async def add_forward(
    caller: TheCaller, forwards: TheForwards, found: TheSession, request: AddForward
) -> Forward:
    """Forward a TCP port from the host to the session, or from the session to the host."""
    return await forwards.add(caller, found, request)


@router.delete("/sessions/{session}/forwards/{direction}/{port}")
@audit.revocation
async def remove_forward(
    forwards: TheForwards, found: TheSession, direction: Direction, port: int
) -> list[Forward]:
    """Close the forwards that lead to this port, and cut their connections."""
    return await forwards.remove(found, direction, port)
