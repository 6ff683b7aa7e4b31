"""Adding, changing, suspending and removing people, with their homes, sessions and access.

A change has two halves. A `store_` method checks it and writes to the database, and does nothing
else, so it can be part of a transaction. `settle` does the rest once that is committed.
"""

import sqlite3
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import structlog

from agentd.agents.default_accounts import DefaultAccounts
from agentd.confine.plan import Access
from agentd.errors import AgentdError, Conflict, Forbidden, TooMany
from agentd.people.callers import Caller
from agentd.people.groups import Groups
from agentd.people.homes import Homes
from agentd.people.limits import PersonLimits, amended
from agentd.people.slots import People, Person
from agentd.projects.registry import Projects
from agentd.protocol.groups import LimitInfo
from agentd.protocol.people import AddPerson, ChangePerson, PersonInfo, RemovedPerson
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.registry import Sessions
from agentd.settings import Config
from agentd.terminal.servers import TmuxServers

log = structlog.get_logger()

MAX_TOOLCHAINS = 32
SUSPENDED = "person_suspended"


@dataclass(frozen=True)
class PeopleService:
    config: Config
    people: People
    homes: Homes
    projects: Projects
    grants: Grants
    sessions: Sessions
    servers: TmuxServers
    events: Events
    default_accounts: DefaultAccounts
    groups: Groups
    limits: PersonLimits

    def converge(self) -> None:
        """Create everybody's folders, or reset their owners and modes."""
        if self.config.private:
            self.people.add_daemon_user()
        for person in self.people.all():
            try:
                self.homes.prepare(person)
                folder = self.homes.socket_folder(person.user)
            except OSError as error:  # their next start reports it; keep serving the others
                log.error("cannot prepare a home", person=person.name, cause=str(error))
                continue
            if any(folder.iterdir()):
                self.servers.of(person.user, folder)  # adopt an earlier daemon's tmux server

    def describe(self, person: Person) -> PersonInfo:
        return PersonInfo(
            name=person.name,
            uid=person.uid,
            login=person.login,
            admin=person.admin,
            home=str(self.homes.path(person)),
            git_name=person.git_name,
            git_email=person.git_email,
            toolchains=person.toolchains,
            account=self.default_accounts.of_person(person.uid),
            suspended=person.suspended,
            groups=self.groups.names_for(person.uid),
            limits={
                name: LimitInfo(limit.value, limit.holder)
                for name, limit in self.limits.all_of(person.uid).items()
                if limit.value
            },
        )

    async def add(self, caller: Caller, request: AddPerson) -> Person:
        return await self.settle(None, self.store_new(caller, request))

    async def change(self, caller: Caller, person: Person, request: ChangePerson) -> Person:
        return await self.settle(person, self.store_change(caller, person, request))

    async def set_suspended(self, caller: Caller, person: Person, suspended: bool) -> Person:
        try:
            changed = self.store_suspended(caller, person, suspended)
        except sqlite3.OperationalError:  # what runs must end even if nothing can be written
            if suspended:
                await self._end_access(person, SUSPENDED)
            raise
        return await self.settle(person, changed)

    def store_new(self, caller: Caller, request: AddPerson) -> Person:
        caller.require_admin("add a person")
        return self.people.add(request)

    def store_suspended(self, caller: Caller, person: Person, suspended: bool) -> Person:
        caller.require_admin("suspend or unsuspend a person")
        if suspended:
            self._require_another_way_in(caller, person)
        return self.people.set_suspended(person, suspended)

    def store_change(self, caller: Caller, person: Person, request: ChangePerson) -> Person:
        changes_rights = request.login is not None or request.admin is not None
        if changes_rights or caller.uid != person.uid:
            caller.require_admin("change a Unix account, rights, or another person")
        if changes_rights:
            self._require_root_daemon(person)
        if request.toolchains:
            request = replace(
                request, toolchains=self._check_toolchains(person, request.toolchains)
            )
        if request.account:
            self.default_accounts.check(request.account, person.uid, admin=person.admin)
        if request.limits:
            caller.require_admin("change a person's limits")
        limits = amended(request.limits or {}, self.limits.own(person.uid))
        changed = self.people.change(person, replace(request, account=None, limits=None))
        if request.limits:
            self.limits.set_own(person.uid, limits)
        if request.account is not None:
            self.default_accounts.set_for_person(person.uid, request.account or None)
        return changed

    async def settle(self, before: Person | None, after: Person) -> Person:
        """Bring the homes, the listeners and the sessions in line with what has been stored."""
        if before is None:
            self.homes.prepare(after)
            self.homes.socket_folder(after.user)
            self.events.publish("person.added", person=after.name, uid=after.uid)
            return after
        type = "person.changed"
        if after.suspended != before.suspended:
            type = "person.suspended" if after.suspended else "person.unsuspended"
        self.events.publish(type, person=after.name)
        lost_login = before.login_uid not in (None, after.login_uid)
        if after.suspended and not before.suspended:
            await self._end_access(before, SUSPENDED)
        elif lost_login or (before.admin and not after.admin):
            await self._end_access(before, "access_revoked")
        if (after.git_name, after.git_email) != (before.git_name, before.git_email):
            self.homes.write_git_identity(after)
        return after

    async def _end_access(self, person: Person, reason: str) -> None:
        """End all that was opened with rights that the person no longer has."""
        await self.sessions.stop_all(reason, uid=person.uid)
        # An administrator may be attached to any session. Other viewers can attach again.
        for session in self.sessions.listed() if person.admin else ():
            if session.pane:
                with suppress(AgentdError):
                    await session.pane.detach_viewers()

    async def remove(self, caller: Caller, person: Person) -> RemovedPerson:
        caller.require_admin("remove a person")
        self._require_root_daemon(person)
        if owned := [
            project.name for project in self.projects.all() if project.owner == person.uid
        ]:
            raise Conflict(
                "owns_projects",
                f"{person.name} still owns {', '.join(owned)}",
                "hand each over with `agentctl project set NAME --owner PERSON`, or remove it",
            )
        try:
            self.people.remove(person)
        finally:  # on a full disk too
            await self._end_access(person, "person_removed")
        await self.servers.end(person.uid)
        archive = self.homes.archive(person)
        self.events.publish("person.removed", person=person.name, uid=person.uid)
        return RemovedPerson(person.name, person.uid, str(archive) if archive else None)

    def _require_another_way_in(self, caller: Caller, person: Person) -> None:
        self._require_root_daemon(person)
        if person.login_uid == 0:
            cause = f"{person.name} calls as root, and root cannot be locked out"
            remedy = f"first run `agentctl person set {person.name} --login USER`, or --login ''"
            raise Conflict("last_way_in", cause, remedy)
        if person.uid == caller.uid:
            cause = "you would lock yourself out"
            raise Conflict("last_way_in", cause, "have root or another administrator do it")

    def _require_root_daemon(self, person: Person) -> None:
        if self.config.rootless:
            cause = f"{person.name} is the one person whom this daemon can serve"
            raise Forbidden("needs_root", cause, "install agentd as a service to share it")

    def _check_toolchains(self, person: Person, paths: tuple[str, ...]) -> tuple[str, ...]:
        if len(paths) > MAX_TOOLCHAINS:
            cause = f"a person may have {MAX_TOOLCHAINS} toolchains"
            raise TooMany("too_many_grants", cause, "name one common folder instead of many")
        with ExitStack() as opened:
            for path in paths:
                self.grants.check(Caller.of(person), path, Access.READ, "a toolchain", opened)
        return tuple(dict.fromkeys(paths))
