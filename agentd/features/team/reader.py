"""The team that the daemon has now, in the terms of the file.

The tables are built without validation: what is stored has to be told, whatever it is.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from agentd.agents.accounts import Account
from agentd.features.admin.people import PeopleService
from agentd.features.admin.projects import ProjectService
from agentd.features.budgets.service import Budgets
from agentd.features.defaults.service import ProjectDefaults
from agentd.features.logins.accounts import SharedAccounts
from agentd.features.network.egress import Egress
from agentd.features.team.schema import (
    AccountTable,
    Amounts,
    BudgetTable,
    DefaultsTable,
    GroupTable,
    LimitsTable,
    ModeTable,
    PersonTable,
    ProjectTable,
    Table,
    Team,
)
from agentd.gateway.vault import Holder
from agentd.people.slots import Person
from agentd.projects.registry import Project
from agentd.protocol import options
from agentd.protocol.budgets import Unit
from agentd.protocol.defaults import Defaults
from agentd.protocol.projects import Role
from agentd.protocol.secrets import Scope
from agentd.protocol.sharing import Mode

T = TypeVar("T", bound=Table)


@dataclass(frozen=True)
class TeamParts:
    """The services of the single commands."""

    people: PeopleService
    projects: ProjectService
    accounts: SharedAccounts
    egress: Egress
    defaults: ProjectDefaults
    budgets: Budgets


class TeamReader:
    """Knows the people, the projects and the budgets as they were when it was made."""

    def __init__(self, parts: TeamParts) -> None:
        self._parts = parts
        self.people = {person.uid: person for person in parts.people.people.all()}
        self.projects = {project.name: project for project in parts.projects.projects.all()}
        self._budgets = defaultdict[Holder, dict[str, dict[str, float]]](dict)
        for each in parts.budgets.store.all():
            limit = int(each.limit) if each.unit is Unit.TOKENS else each.limit
            self._budgets[each.holder].setdefault(each.period.value, {})[each.unit.value] = limit

    def team(self) -> Team:
        parts = self._parts
        groups = {
            group.name: _table(
                GroupTable,
                members=self._names(group.members),
                limits=_table(LimitsTable, **vars(group.limits)),
            )
            for group in parts.people.groups.all()
        }
        return _table(
            Team,
            default_account=parts.accounts.defaults.of_daemon(),
            people={person.name: self._person(person) for person in self.people.values()},
            groups=groups,
            accounts={each.name: self._account(each) for each in parts.accounts.accounts.all()},
            projects={name: self._project(each) for name, each in self.projects.items()},
        )

    def roles_in(self, project: Project) -> dict[str, Role]:
        """By person, and by group as `@name`."""
        own = {self.people[uid].name: role for uid, role in project.own_roles.items()}
        return own | {f"@{name}": held.role for name, held in project.group_roles.items()}

    def defaults_in(self, project: Project) -> ProjectTable:
        """A table with nothing else. What reaches only the person who saved it is left out."""
        saved = self._parts.defaults.store.of(project.id)
        by_person = {
            person.name: shared
            for person in (self.people[uid] for uid in saved if uid in self.people)
            if person.admin or person.uid == project.owner
            if (shared := _shared(saved[person.uid])) != DefaultsTable()
        }
        roots = _shared(saved[None]) if None in saved else None
        return _table(ProjectTable, defaults=roots, defaults_by=by_person)

    def _person(self, person: Person) -> PersonTable:
        return _table(
            PersonTable,
            login=person.login or "",
            admin=person.admin,
            suspended=person.suspended,
            git_name=person.git_name,
            git_email=person.git_email,
            email=self._parts.people.identities.of(person.uid).email,
            account=self._parts.accounts.defaults.of_person(person.uid),
            limits=_table(LimitsTable, **vars(self._parts.people.limits.own(person.uid))),
            budget=self._budget(Scope.PERSON, person.uid),
        )

    def _account(self, account: Account) -> AccountTable:
        members = account.members
        return _table(
            AccountTable,
            agent=account.agent,
            managers=self._names(members.managers),
            users=self._names(members.users) | {f"@{name}" for name in members.groups},
            everyone=members.everyone,
            budget=self._budget(Scope.ACCOUNT, account.id),
        )

    def _project(self, project: Project) -> ProjectTable:
        settings = self._parts.projects.projects.settings.of(project.id)
        roles, saved = self.roles_in(project), self.defaults_in(project)

        def of_mode(mode: str) -> dict[str, Any]:
            skills = settings.skills.get(mode)
            return {"prompt": settings.prompts.get(mode), "skills": skills and skills.path}

        return _table(
            ProjectTable,
            path=project.path,
            owner=self.people[project.owner].name,
            kind=project.kind,
            editors=_holders(roles, Role.EDITOR),
            readers=_holders(roles, Role.READER),
            hosts=frozenset(self._parts.egress.host_store.saved(project.id)),
            protect=frozenset(settings.protect),
            unprotect=frozenset(settings.unprotect),
            hide=frozenset(settings.hide),
            owner_reads=settings.owner_reads,
            instructions=settings.instructions,
            **of_mode(""),
            builder=_table(ModeTable, **of_mode(Mode.BUILDER)),
            run=_table(ModeTable, **of_mode(Mode.RUN)),
            defaults=saved.defaults,
            defaults_by=saved.defaults_by,
            budget=self._budget(Scope.PROJECT, project.id),
        )

    def _budget(self, scope: Scope, number: int) -> BudgetTable:
        periods = self._budgets[Holder(scope, number)].items()
        return _table(BudgetTable, **{period: _table(Amounts, **most) for period, most in periods})

    def _names(self, uids: Iterable[int]) -> frozenset[str]:
        return frozenset(self.people[uid].name for uid in uids if uid in self.people)


def _table(kind: type[T], /, **values: Any) -> T:
    given = {name: value for name, value in values.items() if value is not None}
    return kind.blank().model_copy(update=given) if given else kind.blank()


def _holders(roles: Mapping[str, Role], wanted: Role) -> frozenset[str]:
    return frozenset(holder for holder, role in roles.items() if role is wanted)


def _shared(saved: Defaults) -> DefaultsTable:
    given = (option for option in options.given(saved) if not options.is_personal(option))
    values = {
        name: frozenset(value) if isinstance(value, tuple) else value
        for name, value in vars(options.added(Defaults(), given)).items()
        if name in DefaultsTable.model_fields
    }
    return _table(DefaultsTable, **values)
