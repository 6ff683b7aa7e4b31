"""Leases, guards, repository trust and Crew."""

from agentd.agents.managed import Copies
from agentd.api import folder
from agentd.operations.oversight import Oversight
from agentd.projects.leases import Journal
from agentd.projects.watching import Watcher
from agentd.sessions.folder.alarms import Alarms
from agentd.sessions.folder.crews import Crews
from agentd.sessions.folder.errands import GitErrands
from agentd.sessions.folder.gits import Gits
from agentd.sessions.folder.guarding import Guarding
from agentd.sessions.folder.leasing import Leasing
from agentd.sessions.folder.prompts import Prompts
from agentd.sessions.folder.upkeep import Upkeep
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
