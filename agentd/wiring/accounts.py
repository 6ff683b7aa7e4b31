"""Logins, shared accounts and the bridge."""

from functools import partial

from agentd.agents.accounts import Accounts
from agentd.api import logins, suggestions
from agentd.features.agents.ask import AskService
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.command import AgentCommand
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.bridge.guests import Guests
from agentd.features.bridge.service import BridgeService
from agentd.features.bridge.suggestions import Suggestions
from agentd.features.limits.budgets import Budgets
from agentd.features.limits.limits import SessionLimits
from agentd.features.logins.account_usage import UsageViews
from agentd.features.logins.accounts import AccountHolders, SharedAccounts
from agentd.features.logins.cli_runner import LoginRunner
from agentd.features.logins.lending import LoginLender
from agentd.features.logins.sign_in import Logins
from agentd.features.logins.token_cache import TokenCache
from agentd.features.network.egress import Egress
from agentd.features.network.forwards import Forwards
from agentd.features.secrets.service import Secrets
from agentd.features.workspace.live_grants import LiveGrants
from agentd.projects.guests import GuestList
from agentd.projects.suggestions import SuggestionBox
from agentd.protocol.secrets import Scope
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core


def assemble(core: Core, assembly: Assembly) -> None:
    _assemble_logins(core, assembly)
    _assemble_bridge(core, assembly)


def _assemble_logins(core: Core, assembly: Assembly) -> None:
    settings, add = core.config.settings, assembly.add
    accounts = Accounts(core.database, settings.state_dir)
    shared = add(SharedAccounts(accounts, core.catalog, core.people, core.sessions, core.events))
    assembly.get(Secrets).holders[Scope.ACCOUNT] = AccountHolders(shared)
    # The agents' parts are made after ours, since they prepare a start after ours.
    programs, launching = partial(assembly.get, AgentBinaries), partial(assembly.get, AgentCommand)
    spare_homes = settings.state_dir / "spare-homes"
    errands = add(LoginRunner(spare_homes, core.starter, core.records, programs, launching))
    copies = TokenCache(settings.runtime_dir / "logins", errands, core.tasks)
    lending = add(LoginLender(shared, core.homes, copies))
    add(Logins(shared, core.homes, errands, copies, assembly.get(Forwards), core.tasks))
    add(UsageViews(shared, errands, lending, core.tasks))
    assembly.routers.append(logins.router)


def _assemble_bridge(core: Core, assembly: Assembly) -> None:
    config, sharing, add, get = core.config, core.sharing, assembly.add, assembly.get
    box = SuggestionBox(core.database)
    proposals = add(Suggestions(box, sharing, core.starter, get(Egress), get(LiveGrants)))
    walls = get(Budgets), get(SessionLimits), get(Egress)
    guests = add(
        Guests(config, GuestList(core.database), sharing, *walls, partial(get, AskService))
    )
    add(
        BridgeService(
            config, core.launcher, sharing, proposals, guests, get(AuditRecorder), core.tasks
        )
    )
    assembly.routers.append(suggestions.router)
