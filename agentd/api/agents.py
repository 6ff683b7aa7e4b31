"""The agent CLIs: which there are, and agentd's own copies of them."""

from typing import Annotated

from fastapi import APIRouter, Query

from agentd.api import audit
from agentd.api.peers import TheCaller, ThePeer, provided
from agentd.features.agents.install import AgentInstaller
from agentd.protocol.agents import AgentInfo, CheckAgent, Checked, InstallAgent

router = APIRouter(prefix="/agents", tags=["agents"])

TheInstaller = Annotated[AgentInstaller, provided(AgentInstaller)]


@router.get("")
@audit.read
async def list_agents(
    caller: TheCaller,
    installer: TheInstaller,
    search_path: Annotated[tuple[str, ...], Query()] = (),
) -> list[AgentInfo]:
    """List the agent CLIs, with the copy of each that the caller's sessions would run."""
    return installer.describe(caller, search_path)


@router.post("/{agent}/check")
@audit.change
async def check_agent(
    caller: TheCaller, peer: ThePeer, installer: TheInstaller, agent: str, request: CheckAgent
) -> Checked:
    """Test the copy of the CLI that the caller's sessions would run, against a mock provider."""
    async with peer.while_connected():
        return await installer.check(caller, agent, request.search_path)


@router.post("/{agent}/install")
@audit.change
async def install_agent(
    caller: TheCaller, peer: ThePeer, installer: TheInstaller, agent: str, request: InstallAgent
) -> Checked:
    """Install a copy of the CLI for everybody, if it passes its check. For administrators.

    Its adapter comes too. If only that fails, or only a conversation does, a finding says so.
    """
    async with peer.while_connected():
        return await installer.install(caller, agent, request)


@router.delete("/{agent}", status_code=204)
@audit.revocation
async def remove_agent(
    caller: TheCaller, installer: TheInstaller, agent: str, *, adapter: bool = False
) -> None:
    """Remove the copy that agentd installed, and that of its adapter. For administrators.

    With `adapter`, only the adapter is removed. Running sessions keep their copies until they end.
    """
    await installer.remove(caller, agent, only_adapter=adapter)
