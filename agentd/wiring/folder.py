"""Leases, guards, repository trust and Crew."""

from agentd.agents.managed import ManagedInstalls
from agentd.api import folder
from agentd.features.workspace.config_alerts import ConfigAlerts
from agentd.features.workspace.crews import Crews
from agentd.features.workspace.git_filter import GitFilter
from agentd.features.workspace.git_runner import GitRunner
from agentd.features.workspace.guard_monitor import GuardMonitor
from agentd.features.workspace.guards import Guards
from agentd.features.workspace.leases import SessionLeases
from agentd.features.workspace.prompts import Prompts
from agentd.features.workspace.trust import TrustService
from agentd.projects.leases import Journal
from agentd.projects.watching import Watcher
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    config, database, projects, sessions = core.config, core.database, core.projects, core.sessions
    journal = assembly.add(Journal(database))
    watcher = Watcher()
    core.tasks.start_soon(watcher.run)
    errands = GitRunner(core.starter, core.people, projects, config.settings.runtime_dir / "empty")
    gits = GitFilter(config, journal, projects, sessions)
    alarms = ConfigAlerts(core.catalog, core.people, projects, core.events)

    leasing = assembly.add(SessionLeases(journal, projects, sessions, errands, core.tasks))
    assembly.add(Crews(core.homes))
    assembly.add(Prompts(config, projects, core.catalog, leasing, gits, errands))
    upkeep = GuardMonitor(
        database=database,
        projects=projects,
        sessions=sessions,
        launcher=core.launcher,
        watcher=watcher,
        leases=leasing,
        errands=errands,
        git_filter=gits,
        alerts=alarms,
        id_mapped=not config.rootless,
    )

    copies = ManagedInstalls(config.settings.state_dir, config.parent_dir_mode)
    assembly.add_last(
        Guards(database, projects, core.catalog, copies, leasing, gits, alarms, upkeep)
    )
    assembly.add(
        TrustService(database, journal, core.catalog, core.starter.admission, core.sharing)
    )
    assembly.routers.append(folder.router)
