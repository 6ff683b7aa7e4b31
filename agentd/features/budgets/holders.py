"""The people, projects and accounts that can have a budget, and who answers for each."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from agentd.features.logins.accounts import SharedAccounts
from agentd.gateway.vault import Holder
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.projects.registry import Projects
from agentd.protocol.secrets import Scope


@dataclass(frozen=True)
class BudgetHolder:
    name: str
    managers: Collection[int]
    """The person, the project's owner or the account's managers."""
    draws_on_it: Callable[[int | None], object]
    """Whether that person's sessions can."""


@dataclass(frozen=True)
class BudgetHolders:
    people: People
    projects: Projects
    accounts: SharedAccounts

    def find(self, caller: Caller, scope: Scope, name: str) -> Holder:
        if scope is not Scope.PROJECT:
            caller.require_all_projects("change a budget that is not a project's")
        match scope:
            case Scope.PERSON:
                return Holder(scope, self.people.get(name).uid)
            case Scope.PROJECT:
                return Holder(scope, self.projects.find(caller, name).id)
            case Scope.ACCOUNT:
                return Holder(scope, self.accounts.find(caller, name).id)

    def describe(self, holder: Holder) -> BudgetHolder | None:
        """None once it has been removed."""
        match holder.scope:
            case Scope.PERSON if person := self.people.by_uid(holder.number):
                return BudgetHolder(person.name, [person.uid], lambda uid: uid == holder.number)
            case Scope.PROJECT if project := self.projects.by_id(holder.number):
                return BudgetHolder(project.name, [project.owner], project.role_of)
            case Scope.ACCOUNT if account := self.accounts.accounts.by_id(holder.number):
                return BudgetHolder(account.name, account.members.managers, account.members.admit)
        return None

    def names(self, uids: Collection[int]) -> list[str]:
        return sorted(person.name for person in map(self.people.by_uid, uids) if person)
