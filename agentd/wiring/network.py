"""The gateway, secrets, budgets and the audit log."""

import os
from functools import partial

from agentd.api import audit, grants, network, secrets, usage
from agentd.features.audit.denials import Denials
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.limits.budgets import Budgets
from agentd.features.limits.idle import IdleMonitor
from agentd.features.limits.limits import SessionLimits
from agentd.features.network.egress import Egress
from agentd.features.network.forwards import Forwards
from agentd.features.network.gateway import GatewayService
from agentd.features.network.host_tools import ask_host_tool
from agentd.features.network.ssh_agent import SshAgent
from agentd.features.secrets.owners import PersonHolders, ProjectHolders
from agentd.features.secrets.service import Secrets
from agentd.features.workspace.live_grants import LiveGrants
from agentd.gateway.host_store import HostStore
from agentd.gateway.packages import Packages
from agentd.gateway.usage_store import UsageStore
from agentd.gateway.vault import Vault
from agentd.protocol.secrets import Scope
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    config, sessions, records = core.config, core.sessions, core.records
    vault, host_store = Vault(config.settings.state_dir), HostStore(core.database)
    packages = Packages(os.environ, partial(ask_host_tool, core.launcher))
    gate = GatewayService(config, core.launcher, sessions, records, core.tasks)
    egress = Egress(config, gate, host_store, packages, core.projects, sessions, records)
    keys = Secrets(config, vault, gate, sessions, records, core.events, core.tasks)

    # They prepare a start in this order, and hear of its end in reverse.
    auditing = assembly.add(AuditRecorder(config, keys))
    assembly.add(Denials(egress, auditing, core.events))
    assembly.add(egress)
    assembly.add(Forwards(config, gate, core.projects, records))
    assembly.add(SshAgent(gate, core.supervisor))
    assembly.add(keys)
    assembly.add(SessionLimits(config, sessions))
    assembly.add(Budgets(config, gate, UsageStore(core.database), sessions, records, core.tasks))
    assembly.add(IdleMonitor(gate, sessions, core.terminals))
    assembly.add(gate)
    assembly.add(LiveGrants(core.grants, core.launcher, core.projects, records))

    keys.holders[Scope.PERSON] = PersonHolders(core.people)
    keys.holders[Scope.PROJECT] = ProjectHolders(core.projects)
    core.terminals.masked = keys.masked
    assembly.routers += [network.router, grants.router, secrets.router, usage.router, audit.router]
    assembly.around_routes.append(audit.audited)
