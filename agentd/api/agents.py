"""The agent CLIs: which there are, and agentd's own copies of them."""

from typing import Annotated

from fastapi import APIRouter, Query

from agentd.api.peers import TheCaller, ThePeer, provided
from agentd.features.agents.install import AgentInstaller
from agentd.protocol.agents import AgentInfo, CheckAgent, Checked, InstallAgent

router = APIRouter(prefix="/agents", tags=["agents"])

TheManaging = Annotated[AgentInstaller, provided(AgentInstaller)]


@router.get("")
async def list_agents(
    caller: TheCaller, managing: TheManaging, search_path: Annotated[tuple[str, ...], Query()] = ()
) -> list[AgentInfo]:
    return managing.describe(caller, search_path)


@router.post("/{agent}/check")
async def check_agent(
    caller: TheCaller, peer: ThePeer, managing: TheManaging, agent: str, request: CheckAgent
) -> Checked:
    """Try the copy that the caller's sessions would run, against a mock provider."""
    async with peer.while_connected():
        return await managing.check(caller, agent, request.search_path)


@router.post("/{agent}/install")
async def install_agent(
    caller: TheCaller, peer: ThePeer, managing: TheManaging, agent: str, request: InstallAgent
) -> Checked:
    """Administrators: fetch a copy for everybody. It is switched to only if it passes its check."""
    async with peer.while_connected():
        return await managing.install(caller, agent, request)


@router.delete("/{agent}", status_code=204)
async def remove_agent(caller: TheCaller, managing: TheManaging, agent: str) -> None:
    """Administrators: remove the managed copy. Running sessions keep it until they end."""
    await managing.remove(caller, agent)
