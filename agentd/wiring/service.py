"""What an administrator needs: doctor, reload, backups and metrics."""

from agentd import logs
from agentd.api import service
from agentd.features.admin.backups import Backups
from agentd.features.admin.metrics import Metrics
from agentd.features.admin.reload import Reloader
from agentd.features.admin.userdb import SlotNames
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.doctor import Doctor
from agentd.gateway.usage_store import UsageStore
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    config = core.config
    programs = assembly.get(AgentBinaries)
    assembly.add(Doctor(config, core.people, core.projects, core.launcher, core.starter, programs))
    assembly.add(Backups(config, core.sessions, core.events))
    ledger = UsageStore(core.database)
    metrics = assembly.add(Metrics(config, core.people, core.projects, core.sessions, ledger))
    core.events.observers.append(metrics.count)
    reloader = Reloader(config, core.catalog, core.supervisor, core.events, logs.configure)
    core.tasks.start_soon(assembly.add(reloader).obey_hangups)
    if folder := config.settings.userdb_dir:
        assembly.add(SlotNames(folder, core.people, core.events, core.tasks))
    assembly.routers.append(service.router)
