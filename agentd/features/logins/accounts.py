"""Shared provider accounts: who may use and manage them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from agentd.agents.accounts import Account, Accounts, Members
from agentd.agents.catalog import Catalog
from agentd.agents.credentials import login_of
from agentd.agents.default_accounts import DefaultAccounts
from agentd.agents.profile import Profile
from agentd.errors import Conflict, Forbidden, Invalid, NotFound
from agentd.features.admin.rights import Revoker
from agentd.people.callers import Caller
from agentd.people.groups import Groups
from agentd.people.slots import People, Person
from agentd.projects.defaults import DefaultsStore
from agentd.protocol.logins import AccountInfo, AddAccount, ChangeAccount
from agentd.sessions.events import Events
from agentd.sessions.registry import Sessions
from agentd.sessions.start import StartContext


@dataclass(frozen=True)
class SharedAccounts:
    accounts: Accounts
    catalog: Catalog
    people: People
    sessions: Sessions
    events: Events
    defaults: DefaultAccounts
    groups: Groups
    revoker: Revoker
    saved_options: DefaultsStore

    def visible_to(self, caller: Caller) -> list[Account]:
        return [a for a in self.accounts.all() if caller.admin or a.members.admit(caller.uid)]

    def find(self, caller: Caller, name: str) -> Account:
        account = self.accounts.named(name)
        if account and (caller.admin or account.members.admit(caller.uid)):
            return account
        cause = f"there is no account {name!r} that is shared with you"
        raise NotFound("no_such_account", cause, "see `agentctl account list`")

    def to_manage(self, caller: Caller, name: str) -> Account:
        account = self.find(caller, name)
        if not _manages(caller, account):
            managers = ", ".join(self._names(account.members.managers)) or "an administrator"
            cause = f"only a manager of {name} or an administrator may do that"
            raise Forbidden("not_manager", cause, f"ask {managers}")
        return account

    def profile_of(self, account: Account) -> Profile:
        if account.agent is None:
            cause = f"{account.name} holds only providers' keys, and has no subscription"
            raise Conflict("no_login", cause, "add another account, with --agent")
        return self.catalog.get(account.agent)

    def keeper_of(self, account: Account) -> Person:
        """The manager whose install of the CLI is trusted with the whole credential.

        While all are suspended it is agentd's own slot, which has only the host's copies.
        """
        uids = sorted(account.members.managers, key=lambda uid: uid != account.keeper)
        if managers := [person for person in map(self.people.by_uid, uids) if person]:
            return next((each for each in managers if not each.suspended), None) or (
                self.people.own_slot()
            )
        remedy = f"an administrator names one with `agentctl account set {account.name} --manager`"
        raise Conflict("no_manager", f"{account.name} has no manager left", remedy)

    def search_path_of(self, account: Account) -> tuple[str, ...]:
        """The keeper can write these folders, so they are used only while the keeper manages."""
        return account.search_path if self.keeper_of(account).uid == account.keeper else ()

    def describe(self, caller: Caller, account: Account) -> AccountInfo:
        managed, chosen_by = _manages(caller, account), self.defaults.people_with(account.name)
        members = account.members
        return AccountInfo(
            name=account.name,
            agent=account.agent,
            managers=self._names(members.managers),
            users=self._names((members.users | members.in_groups) - members.managers),
            everyone=members.everyone,
            signed_in=self.accounts.is_signed_in(account),
            sessions=sum(s.record.request.account == account.name for s in self.sessions.listed()),
            managed=managed,
            default=self.defaults.of_daemon() == account.name,
            default_for=self._names(uid for uid in chosen_by if managed or uid == caller.uid),
            groups=tuple(sorted(members.groups)),
        )

    def add(self, caller: Caller, request: AddAccount) -> AccountInfo:
        account = self.store_new(caller, request)
        self.events.publish("account.added", account=account.name)
        return self.describe(caller, account)

    async def change(self, caller: Caller, name: str, request: ChangeAccount) -> AccountInfo:
        account = self.to_manage(caller, name)
        async with self.revoker.changing_rights():
            changed = self.store_change(caller, account, request)
        self.events.publish("account.changed", account=name)
        return self.describe(caller, changed)

    def store_new(self, caller: Caller, request: AddAccount) -> Account:
        caller.require_admin("add a shared account")
        if request.agent is not None:
            login_of(self.catalog.get(request.agent))
        managers = self._uids(request.managers or ([caller.person.name] if caller.person else []))
        members = self._with_users(Members(managers, frozenset(), not request.users), request.users)
        account = self.accounts.add(request.name, request.agent, _checked(members))
        if request.default:
            self.defaults.set_for_daemon(account.name)
        return account

    def store_change(self, caller: Caller, account: Account, request: ChangeAccount) -> Account:
        """Call it inside `Revoker.changing_rights`, for an account that the caller manages."""
        if request.default is not None:
            caller.require_admin("choose the daemon's default account")
        members = account.members
        if request.managers is not None:
            members = replace(members, managers=self._uids(request.managers))
        if request.users is not None:
            members = self._with_users(replace(members, everyone=False), request.users)
        if request.everyone is not None:
            members = replace(members, everyone=request.everyone)
        self.accounts.set_members(account, _checked(members))
        if request.default:
            self.defaults.set_for_daemon(account.name)
        elif request.default is False and self.defaults.of_daemon() == account.name:
            self.defaults.set_for_daemon(None)
        changed = self.accounts.by_id(account.id)
        assert changed
        return changed

    async def remove(self, caller: Caller, name: str) -> AccountInfo:
        account = self.to_manage(caller, name)
        async with self.revoker.changing_rights():
            self.accounts.remove(account)
            self.saved_options.forget_account(name)
        self.events.publish("account.removed", account=name)
        return self.describe(caller, account)

    def _with_users(self, members: Members, users: Sequence[str]) -> Members:
        groups = frozenset(self.groups.get(name).name for name in users if name.startswith("@"))
        people = self._uids(name for name in users if not name.startswith("@"))
        return replace(members, users=people, groups=groups)

    def _uids(self, names: Iterable[str]) -> frozenset[int]:
        return frozenset(self.people.get(name).uid for name in names)

    def _names(self, uids: Iterable[int]) -> tuple[str, ...]:
        return tuple(sorted(person.name for person in map(self.people.by_uid, uids) if person))


@dataclass(frozen=True)
class AccountHolders:
    """The accounts, as holders of providers' keys."""

    shared: SharedAccounts

    def managed(self, caller: Caller, name: str) -> int:
        return self.shared.to_manage(caller, name).id

    def visible(self, caller: Caller | None) -> dict[int, str]:
        found = self.shared.visible_to(caller) if caller else self.shared.accounts.all()
        return {account.id: account.name for account in found}

    def serving(self, ctx: StartContext) -> int | None:
        name = ctx.request.account
        return None if name is None else self.shared.find(ctx.caller, name).id


def _manages(caller: Caller, account: Account) -> bool:
    return caller.admin or caller.uid in account.members.managers


def _checked(members: Members) -> Members:
    if not members.managers:
        raise Invalid("no_manager", "an account needs a manager", "name one with --manager PERSON")
    return replace(members, users=members.users - members.managers)
