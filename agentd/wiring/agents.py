"""Launching and driving the agent CLIs."""

from agentd.api import messages
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    assembly.routers.append(messages.router)
