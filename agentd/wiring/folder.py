"""Leases, guards, repository trust and Crew."""

from agentd.agents.managed import Copies
from agentd.api import folder
from agentd.features.workspace.config_alerts import Alarms
from agentd.features.workspace.crews import Crews
from agentd.features.workspace.git_filter import Gits
from agentd.features.workspace.git_runner import GitErrands
from agentd.features.workspace.guard_monitor import Upkeep
from agentd.features.workspace.guards import Guarding
from agentd.features.workspace.leases import Leasing
from agentd.features.workspace.prompts import Prompts
from agentd.features.workspace.trust import Oversight
from agentd.projects.leases import Journal
from agentd.projects.watching import Watcher
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    config, database, projects, sessions = core.config, core.database, core.projects, core.sessions
    journal = assembly.add(Journal(database))
    watcher = Watcher()
    core.tasks.start_soon(watcher.run)
    errands = GitErrands(core.starter, core.people, projects, config.settings.runtime_dir / "empty")
    gits = Gits(config, journal, projects, sessions)
    alarms = Alarms(core.catalog, core.people, projects, core.events)

    leasing = assembly.add(Leasing(journal, projects, sessions, errands, core.tasks))
    assembly.add(Crews(core.homes))
    assembly.add(Prompts(config, projects, core.catalog, leasing, gits, errands))
    upkeep = Upkeep(
        database=database,
        projects=projects,
        sessions=sessions,
        launcher=core.launcher,
        watcher=watcher,
        leasing=leasing,
        errands=errands,
        gits=gits,
        alarms=alarms,
        id_mapped=not config.rootless,
    )

    copies = Copies(config.settings.state_dir, config.corridor)
    assembly.add_last(
        Guarding(database, projects, core.catalog, copies, leasing, gits, alarms, upkeep)
    )
    assembly.add(Oversight(database, journal, core.catalog, core.starter.admission, core.sharing))
    assembly.routers.append(folder.router)
