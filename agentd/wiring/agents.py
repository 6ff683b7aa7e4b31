"""Launching and driving the agent CLIs."""

from agentd.agents.managed import ManagedInstalls
from agentd.api import agents, messages
from agentd.features.agents.approvals import Approvals
from agentd.features.agents.ask import AskService
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.check import AgentChecker
from agentd.features.agents.command import AgentCommand
from agentd.features.agents.download import Downloader
from agentd.features.agents.install import AgentInstaller
from agentd.features.agents.messages import MessageService
from agentd.features.agents.monitor import AgentMonitor
from agentd.features.agents.notify import Notifier
from agentd.features.agents.resume import ResumeService
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    copies = ManagedInstalls(core.config.settings.state_dir, core.config.parent_dir_mode)
    programs = assembly.add(AgentBinaries(copies, core.grants, core.starter))
    launching = assembly.add(AgentCommand(programs, core.sessions))
    watching = assembly.add(
        AgentMonitor(core.catalog, core.supervisor, core.terminals, core.records)
    )
    assembly.add(Notifier(core.config))
    assembly.add(MessageService(core.terminals, watching))
    assembly.add(Approvals(core.terminals, watching))
    assembly.add(AskService(core.catalog, core.starter, core.records, core.terminals))
    assembly.add(ResumeService(core.catalog, core.starter))
    checking = AgentChecker(core.people, core.homes, core.starter, core.launcher, launching)
    fetching = Downloader(copies, programs, checking, core.starter)
    assembly.add(
        AgentInstaller(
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
