"""Launching and driving the agent CLIs."""

from agentd.agents.managed import Copies
from agentd.api import agents, messages
from agentd.features.agents.approvals import Approvals
from agentd.features.agents.ask import Asking
from agentd.features.agents.binaries import Programs
from agentd.features.agents.check import Checking
from agentd.features.agents.command import Launching
from agentd.features.agents.download import Fetching
from agentd.features.agents.install import Managing
from agentd.features.agents.messages import Messaging
from agentd.features.agents.monitor import Watching
from agentd.features.agents.notify import Notifying
from agentd.features.agents.resume import Resuming
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    copies = Copies(core.config.settings.state_dir, core.config.corridor)
    programs = assembly.add(Programs(copies, core.grants, core.starter))
    launching = assembly.add(Launching(programs, core.sessions))
    watching = assembly.add(Watching(core.catalog, core.keeper, core.terminals, core.records))
    assembly.add(Notifying(core.config))
    assembly.add(Messaging(core.terminals, watching))
    assembly.add(Approvals(core.terminals, watching))
    assembly.add(Asking(core.catalog, core.starter, core.records, core.terminals))
    assembly.add(Resuming(core.catalog, core.starter))
    checking = Checking(core.people, core.homes, core.starter, core.launcher, launching)
    fetching = Fetching(copies, programs, checking, core.starter)
    assembly.add(
        Managing(
            core.catalog,
            copies,
            programs,
            fetching,
            checking,
            core.homes,
            core.sessions,
            core.events,
            core.tasks,
        )
    )
    assembly.routers += [messages.router, agents.router]
