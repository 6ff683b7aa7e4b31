"""Writing the file's people, groups and accounts, through the code of the single commands."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentd.errors import AgentdError
from agentd.features.team.run import Run
from agentd.features.team.schema import AccountTable, GroupTable, PersonTable
from agentd.people import accounts, limits
from agentd.people.slots import Person
from agentd.protocol.logins import AddAccount, ChangeAccount
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.secrets import Scope
from agentd.protocol.text import check_name


def store_people(run: Run) -> None:
    """But for suspending them, and for their default accounts, which come later."""
    service = run.parts.people
    changed = _changed_people(run)
    # Logins are given up first, so that one can pass from any person to any other.
    moving = {name for name in changed if name in run.present.people and _release_login(run, name)}
    for name, table in changed.items():
        key = "people", name
        old = run.present.people.get(name)
        if old is None:
            _add_person(run, name, table)
            if key in run.mistakes:
                continue
            old = table.model_copy(update={"limits": PersonTable.blank().limits, "email": ""})

        def store(values: dict[str, Any], name: str = name) -> None:
            service.store_change(run.caller, service.people.get(name), ChangePerson(**values))

        values = table.changes_from(old, "admin", "git_name", "git_email", "email")
        if values := values | ({"login": table.login} if name in moving else {}):
            run.store_each(key, values, store)
        if values := table.limits.changes_from(old.limits):
            run.store_each((*key, "limits"), values, lambda some: store({"limits": some}))
        if old.suspended and not table.suspended:
            service.store_suspended(run.caller, service.people.get(name), False)
        before = run.present.people.get(name, PersonTable.blank())
        run.store_budgets(Scope.PERSON, key, before.budget, table.budget)


def store_groups(run: Run) -> None:
    groups, people = run.parts.people.groups, run.parts.people.people
    for name in run.present.groups.keys() - run.target.groups.keys():
        groups.remove(groups.get(name))
    uids = {person.name: person.uid for person in people.all()}
    for name, table in run.target.groups.items():
        if table == (old := run.present.groups.get(name)):
            continue
        key = "groups", name
        members = [uids[member] for member in run.known((*key, "members"), table.members)]
        if old is None:
            with run.at(key):
                groups.add(check_name(name, "group"), (), limits.amended({}))
        if key in run.mistakes:
            continue

        def store(values: dict[str, Any], name: str = name, members: list[int] = members) -> None:
            group = groups.get(name)
            groups.change(group, members, limits.amended(values, group.limits))

        values = table.limits.changes_from((old or GroupTable.blank()).limits)
        run.store_each((*key, "limits"), values, store)


def store_accounts(run: Run) -> None:
    for name, table in run.target.accounts.items():
        key, old = ("accounts", name), run.present.accounts.get(name)
        users = tuple(run.known((*key, "users"), table.users, groups=True))
        if table != old:
            _store_account(run, name, table, users)


def store_default_accounts(run: Run) -> None:
    if (name := run.target.default_account) != run.present.default_account:
        with run.at(("default_account",)):
            run.parts.accounts.defaults.set_for_daemon(name or None)
    service = run.parts.people
    for name, table in _changed_people(run).items():
        if table.account != run.present.people.get(name, PersonTable.blank()).account:
            with run.at(("people", name, "account")):
                request = ChangePerson(account=table.account)
                service.store_change(run.caller, service.people.get(name), request)


def store_suspensions(run: Run) -> None:
    """Last, so that what is set in a person's name is checked with all of their rights."""
    service = run.parts.people
    for name, table in _changed_people(run).items():
        if table.suspended and not (person := service.people.get(name)).suspended:
            with run.at(("people", name, "suspended")):
                service.store_suspended(run.caller, person, True)
                service.people.note_suspended_by_file(person)
    if (me := run.caller.person) and run.caller.login_uid != 0:
        _require_way_in(run, me, service.people.get(me.name))


def _changed_people(run: Run) -> dict[str, PersonTable]:
    return {
        name: table
        for name, table in run.target.people.items()
        if table != run.present.people.get(name) and ("people", name) not in run.mistakes
    }


def _release_login(run: Run, name: str) -> bool:
    """Returns whether the person is to have another. A name and its uid are the same login."""
    login, service = run.target.people[name].login, run.parts.people
    if login != run.present.people[name].login:
        with run.at(("people", name, "login")):
            person, account = service.people.get(name), accounts.choose(name, login)
            if (account and account.uid) != person.login_uid:
                service.store_change(run.caller, person, ChangePerson(login=""))
                return True
    return False


def _add_person(run: Run, name: str, table: PersonTable) -> None:
    request = AddPerson(name, table.login, table.admin, table.git_name, table.git_email)
    with suppress(AgentdError):
        run.parts.people.store_new(run.caller, request)
        return
    # If only the login is wrong, the person's other keys and their roles can still be checked.
    with run.at(("people", name)):
        person = run.parts.people.store_new(run.caller, replace(request, login=""))
        with run.at(("people", name, "login")):
            login = name if table.login is None else table.login
            run.parts.people.store_change(run.caller, person, ChangePerson(login=login))


def _store_account(run: Run, name: str, table: AccountTable, users: tuple[str, ...]) -> None:
    service, key, old = run.parts.accounts, ("accounts", name), run.present.accounts.get(name)
    managers = tuple(run.known((*key, "managers"), table.managers))
    if table.managers and not managers:
        return
    with run.at(key):
        if old is None:
            service.store_new(run.caller, AddAccount(name, table.agent, managers))
            if not (users or table.everyone):
                run.notices.append(f"only its managers may use {name}: set users, or everyone")
        else:
            run.require_same((*key, "agent"), old.agent, table.agent)
        request = ChangeAccount(managers or None, users, table.everyone)
        service.store_change(run.caller, service.find(run.caller, name), request)
        run.store_budgets(Scope.ACCOUNT, key, (old or AccountTable.blank()).budget, table.budget)


def _require_way_in(run: Run, before: Person, after: Person) -> None:
    lost_login = before.login_uid not in (None, after.login_uid)
    for name, is_lost in (("admin", not after.admin), ("login", lost_login)):
        if is_lost:
            cause = "you would lock yourself out; have root or another administrator do it"
            run.mistakes.add(("people", before.name, name), cause)
