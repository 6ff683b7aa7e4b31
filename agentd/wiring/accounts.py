"""Logins, shared accounts and the bridge."""

from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    pass
