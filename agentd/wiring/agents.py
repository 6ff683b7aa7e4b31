"""Launching and driving the agent CLIs."""

from agentd.agents.managed import Copies
from agentd.api import agents, messages
from agentd.operations.asking import Asking
from agentd.operations.checking import Checking
from agentd.operations.fetching import Fetching
from agentd.operations.managing import Managing
from agentd.operations.resuming import Resuming
from agentd.sessions.approvals import Approvals
from agentd.sessions.launching import Launching
from agentd.sessions.messaging import Messaging
from agentd.sessions.notifying import Notifying
from agentd.sessions.programs import Programs
from agentd.sessions.watching import Watching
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
