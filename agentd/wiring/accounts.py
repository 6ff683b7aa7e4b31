"""Logins, shared accounts and the bridge."""

from functools import partial

from agentd.agents.accounts import Accounts
from agentd.api import logins, suggestions
from agentd.operations.agents.asking import Asking
from agentd.operations.bridge.bridging import Bridging
from agentd.operations.bridge.guests import Guests
from agentd.operations.bridge.suggestions import Suggestions
from agentd.operations.logins.account_usage import UsageViews
from agentd.operations.logins.accounts import AccountHolders, SharedAccounts
from agentd.operations.logins.copies import Copies
from agentd.operations.logins.errands import LoginErrands
from agentd.operations.logins.lending import Lending
from agentd.operations.logins.signing_in import Logins
from agentd.projects.guests import GuestList
from agentd.projects.suggestions import SuggestionBox
from agentd.protocol.secrets import Scope
from agentd.sessions.driving.launching import Launching
from agentd.sessions.driving.programs import Programs
from agentd.sessions.governing.auditing import Auditing
from agentd.sessions.governing.budgets import Budgets
from agentd.sessions.governing.forwards import Forwards
from agentd.sessions.governing.limits import Limiting
from agentd.sessions.governing.live_grants import LiveGrants
from agentd.sessions.governing.network import Network
from agentd.sessions.governing.secrets import Secrets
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
    programs, launching = partial(assembly.get, Programs), partial(assembly.get, Launching)
    spare_homes = settings.state_dir / "spare-homes"
    errands = add(LoginErrands(spare_homes, core.starter, core.records, programs, launching))
    copies = Copies(settings.runtime_dir / "logins", errands, core.tasks)
    lending = add(Lending(shared, core.homes, copies))
    add(Logins(shared, core.homes, errands, copies, assembly.get(Forwards), core.tasks))
    add(UsageViews(shared, errands, lending, core.tasks))
    assembly.routers.append(logins.router)


def _assemble_bridge(core: Core, assembly: Assembly) -> None:
    config, sharing, add, get = core.config, core.sharing, assembly.add, assembly.get
    box = SuggestionBox(core.database)
    proposals = add(Suggestions(box, sharing, core.starter, get(Network), get(LiveGrants)))
    walls = get(Budgets), get(Limiting), get(Network)
    guests = add(Guests(config, GuestList(core.database), sharing, *walls, partial(get, Asking)))
    add(Bridging(config, core.launcher, sharing, proposals, guests, get(Auditing), core.tasks))
    assembly.routers.append(suggestions.router)
