"""Shared provider accounts: who may use and manage them, and ending the use that is taken away."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import anyio

from agentd.agents.accounts import Account, Accounts, Members
from agentd.agents.catalog import Catalog
from agentd.agents.credentials import login_of
from agentd.agents.default_accounts import DefaultAccounts
from agentd.agents.profile import Profile
from agentd.errors import Conflict, Forbidden, Invalid, NotFound
from agentd.people.callers import Caller
from agentd.people.slots import People, Person
from agentd.protocol.logins import AccountInfo, AddAccount, ChangeAccount
from agentd.sessions.events import Events
from agentd.sessions.records import Purpose
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import StartContext


@dataclass(frozen=True)
class SharedAccounts:
    accounts: Accounts
    catalog: Catalog
    people: People
    sessions: Sessions
    events: Events
    defaults: DefaultAccounts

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
        """The manager whose install of the CLI is trusted with the whole credential."""
        for uid in sorted(account.members.managers, key=lambda uid: uid != account.keeper):
            if person := self.people.by_uid(uid):
                return person
        remedy = f"an administrator names one with `agentctl account set {account.name} --manager`"
        raise Conflict("no_manager", f"{account.name} has no manager left", remedy)

    def search_path_of(self, account: Account) -> tuple[str, ...]:
        """The keeper can write these folders, so they are used only while the keeper manages."""
        return account.search_path if self.keeper_of(account).uid == account.keeper else ()

    def describe(self, caller: Caller, account: Account) -> AccountInfo:
        managed, chosen_by = _manages(caller, account), self.defaults.people_with(account.name)
        return AccountInfo(
            name=account.name,
            agent=account.agent,
            managers=self._names(account.members.managers),
            users=self._names(account.members.users),
            everyone=account.members.everyone,
            signed_in=self.accounts.is_signed_in(account),
            sessions=sum(s.record.request.account == account.name for s in self.sessions.listed()),
            managed=managed,
            default=self.defaults.of_daemon() == account.name,
            default_for=self._names(uid for uid in chosen_by if managed or uid == caller.uid),
        )

    def add(self, caller: Caller, request: AddAccount) -> AccountInfo:
        caller.require_admin("add a shared account")
        if request.agent is not None:
            login_of(self.catalog.get(request.agent))
        managers = self._uids(request.managers or ([caller.person.name] if caller.person else []))
        members = _checked(Members(managers, self._uids(request.users), not request.users))
        account = self.accounts.add(request.name, request.agent, members)
        if request.default:
            self.defaults.set_for_daemon(account.name)
        self.events.publish("account.added", account=account.name)
        return self.describe(caller, account)

    async def change(self, caller: Caller, name: str, request: ChangeAccount) -> AccountInfo:
        account = self.to_manage(caller, name)
        if request.default is not None:
            caller.require_admin("choose the daemon's default account")
        members = account.members
        if request.managers is not None:
            members = replace(members, managers=self._uids(request.managers))
        if request.users is not None:
            members = replace(members, users=self._uids(request.users), everyone=False)
        if request.everyone is not None:
            members = replace(members, everyone=request.everyone)
        members = _checked(members)
        try:
            self.accounts.set_members(account, members)
        finally:  # on a full disk too
            demoted = account.members.managers - members.managers
            await self._stop(s for s in self._using(account) if _has_lost(s, members, demoted))
        if request.default:
            self.defaults.set_for_daemon(name)
        elif request.default is False and self.defaults.of_daemon() == name:
            self.defaults.set_for_daemon(None)
        self.events.publish("account.changed", account=name)
        return self.describe(caller, replace(account, members=members))

    async def remove(self, caller: Caller, name: str) -> AccountInfo:
        account = self.to_manage(caller, name)
        try:
            self.accounts.remove(account)
        finally:
            await self._stop(self._using(account))
        self.events.publish("account.removed", account=name)
        return self.describe(caller, account)

    def _using(self, account: Account) -> list[Session]:
        return [s for s in self.sessions.live.values() if s.record.request.account == account.name]

    async def _stop(self, sessions: Iterable[Session]) -> None:
        async with anyio.create_task_group() as tasks:
            for session in sessions:
                tasks.start_soon(self.sessions.stop, session, "access_revoked")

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


def _has_lost(session: Session, members: Members, demoted: frozenset[int]) -> bool:
    record = session.record
    # A usage terminal runs as the keeper, whichever manager is looking at it.
    is_usage_terminal = record.purpose is Purpose.INTERNAL and record.request.terminal
    return not members.admit(record.uid) or (is_usage_terminal and bool(demoted))


def _checked(members: Members) -> Members:
    if not members.managers:
        raise Invalid("no_manager", "an account needs a manager", "name one with --manager PERSON")
    return replace(members, users=members.users - members.managers)
