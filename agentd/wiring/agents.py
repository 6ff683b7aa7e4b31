"""Launching and driving the agent CLIs."""

from agentd.agents.managed import Copies
from agentd.api import agents, messages
from agentd.operations.agents.asking import Asking
from agentd.operations.agents.checking import Checking
from agentd.operations.agents.fetching import Fetching
from agentd.operations.agents.managing import Managing
from agentd.operations.agents.resuming import Resuming
from agentd.sessions.driving.approvals import Approvals
from agentd.sessions.driving.launching import Launching
from agentd.sessions.driving.messaging import Messaging
from agentd.sessions.driving.notifying import Notifying
from agentd.sessions.driving.programs import Programs
from agentd.sessions.driving.watching import Watching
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
