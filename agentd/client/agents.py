"""Calls about the agent CLIs."""

from agentd.client.connection import Calls, route
from agentd.protocol.agents import AgentInfo, CheckAgent, Checked, InstallAgent


class AgentCalls(Calls):
    def all(self, search_path: tuple[str, ...] = ()) -> list[AgentInfo]:
        return self._call(list[AgentInfo], "GET", route("agents"), search_path=search_path)

    def check(self, agent: str, search_path: tuple[str, ...] = ()) -> Checked:
        return self._call(Checked, "POST", route("agents", agent, "check"), CheckAgent(search_path))

    def install(self, agent: str, request: InstallAgent) -> Checked:
        return self._call(Checked, "POST", route("agents", agent, "install"), request)

    def remove(self, agent: str, *, adapter: bool = False) -> None:
        """With `adapter`, only that."""
        self._call(type(None), "DELETE", route("agents", agent), adapter=adapter or None)
