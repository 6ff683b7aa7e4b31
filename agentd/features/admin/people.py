"""Adding, changing, suspending and removing people, with their homes, sessions and access.

A change has two halves. A `store_` method checks it and writes to the database, and does nothing
else, so it can be part of a transaction. `settle` does the rest once that is committed.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import structlog

from agentd.agents.default_accounts import DefaultAccounts
from agentd.confine.plan import Access
from agentd.errors import Conflict, Forbidden, Invalid, TooMany
from agentd.features.admin import project_files
from agentd.people.callers import Caller
from agentd.people.groups import Groups
from agentd.people.homes import Homes
from agentd.people.identities import Identities, Identity
from agentd.people.limits import PersonLimits, amended
from agentd.people.slots import People, Person
from agentd.people.tokens import Token, TokenStore
from agentd.projects.registry import Project, Projects
from agentd.protocol.groups import LimitInfo
from agentd.protocol.people import AddPerson, ChangePerson, PersonInfo, RemovedPerson
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.hooks import Service
from agentd.sessions.registry import Sessions
from agentd.sessions.revocation import ACCESS_REVOKED, REMOVED, SUSPENDED, end_access
from agentd.sessions.session import Session
from agentd.settings import Config
from agentd.terminal.servers import TmuxServers

log = structlog.get_logger()

MAX_TOOLCHAINS = 32


@dataclass(frozen=True)
class PeopleService(Service):
    config: Config
    database: sqlite3.Connection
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
    identities: Identities
    tokens: TokenStore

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
        identity = self.identities.of(person.uid)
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
            email=identity.email,
            subject=identity.subject,
        )

    async def add(self, caller: Caller, request: AddPerson) -> Person:
        return await self.settle(None, self.store_new(caller, request))

    async def change(self, caller: Caller, person: Person, request: ChangePerson) -> Person:
        subject = self.identities.of(person.uid).subject
        return await self.settle(person, self.store_change(caller, person, request), subject)

    async def set_suspended(self, caller: Caller, person: Person, suspended: bool) -> Person:
        try:
            changed = self.store_suspended(caller, person, suspended)
        except sqlite3.OperationalError:  # what runs must end even if nothing can be written
            if suspended:
                await end_access(self.sessions, person, SUSPENDED)
            raise
        return await self.settle(person, changed)

    def store_new(self, caller: Caller, request: AddPerson) -> Person:
        caller.require_admin("add a person")
        with self.database:
            person = self.people.add(request)
            self._store_identity(caller, person, request)
        return person

    def store_suspended(self, caller: Caller, person: Person, suspended: bool) -> Person:
        caller.require_admin("suspend or unsuspend a person")
        if suspended:
            self._require_another_way_in(caller, person)
        with self.database:
            self._revoke(self.tokens.made_by(person.uid) if suspended else ())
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
        in_slot = replace(request, account=None, limits=None, email=None, subject=None)
        with self.database:
            changed = self.people.change(person, in_slot)
            self._store_identity(caller, person, request)
            if person.login_uid not in (None, changed.login_uid):
                self._revoke(self.tokens.of(person.uid))
            if not changed.admin:
                self._revoke(self.tokens.made_by(person.uid))
        if request.limits:
            self.limits.set_own(person.uid, limits)
        if request.account is not None:
            self.default_accounts.set_for_person(person.uid, request.account or None)
        return changed

    def _store_identity(
        self, caller: Caller, person: Person, request: AddPerson | ChangePerson
    ) -> None:
        """Whoever was signed in as this person, and no longer could, loses their tokens."""
        if request.email is None and request.subject is None:
            return
        caller.require_admin("say who signs in as a person")
        before = after = self.identities.of(person.uid)
        if request.email is not None and request.email != (before.email or ""):
            after = Identity(request.email or None)
        if request.subject and request.subject != after.subject:
            if not (issuer := self.config.settings.oidc.issuer):
                cause = "a subject means nothing until the settings name its provider"
                raise Conflict("no_oidc", cause, "set oidc.issuer, and run `agentctl reload`")
            after = Identity(after.email, issuer, request.subject)
        elif request.subject == "":
            after = Identity(after.email)
        self.identities.set(person.uid, after)
        if before.subject not in (None, after.subject):
            self._revoke(self.tokens.of(person.uid))

    def _revoke(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            self.tokens.remove(token)

    async def settle(
        self, before: Person | None, after: Person, subject: str | None = None
    ) -> Person:
        """Bring the homes, the listeners and the sessions in line with what has been stored.

        `subject` is who signed in as them before, if that may have changed.
        """
        if before is None:
            self.homes.prepare(after)
            self.homes.socket_folder(after.user)
            self.events.publish("person.added", person=after.name, uid=after.uid)
            return after
        type = "person.changed"
        if after.suspended != before.suspended:
            type = "person.suspended" if after.suspended else "person.unsuspended"
        self.events.publish(type, person=after.name)
        lost_identity = subject not in (None, self.identities.of(after.uid).subject)
        if after.suspended and not before.suspended:
            await self._stop_suspended(before)
        elif lost_identity or loses_access(before, after):
            await end_access(self.sessions, before, ACCESS_REVOKED)
        if (after.git_name, after.git_email) != (before.git_name, before.git_email):
            self.homes.write_git_identity(after)
        return after

    async def recovered(self, live: list[Session]) -> None:
        """The last daemon may have died between storing a suspension and stopping the sessions."""
        running = {session.record.uid for session in live}
        for person in self.people.all():
            if person.suspended and person.uid in running:
                await self._stop_suspended(person)

    async def _stop_suspended(self, person: Person) -> None:
        await end_access(self.sessions, person, SUSPENDED)
        if (now := self.people.by_uid(person.uid)) and now.suspended:
            await self.servers.end(person.uid)

    async def remove(self, caller: Caller, person: Person, heir: Person | None) -> RemovedPerson:
        """`heir` gets the projects that they own."""
        caller.require_admin("remove a person")
        self._require_root_daemon(person)
        projects = self.projects.all()
        owned = [project for project in projects if project.owner == person.uid]
        _check_heir(person, heir, owned)
        try:
            with self.database:
                for project in owned:
                    assert heir
                    self.projects.hand_over(project, heir.uid)
                    self.events.publish("project.changed", person=heir.name, project=project.name)
                self._revoke(self.tokens.made_by(person.uid))
                self.people.remove(person)
                self.events.publish("person.removed", person=person.name, uid=person.uid)
        finally:  # on a full disk too
            await end_access(self.sessions, person, REMOVED)
        await self.servers.end(person.uid)
        archive = self.homes.archive(person)
        files = [
            project_files.after_removal(project, person, owner)
            for project in projects
            if project in owned or project.folder_uid == person.login_uid
            if (owner := heir if project in owned else self.people.by_uid(project.owner))
        ]
        return RemovedPerson(person.name, person.uid, str(archive) if archive else None, (*files,))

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


def _check_heir(person: Person, heir: Person | None, owned: Sequence[Project]) -> None:
    if heir and heir.uid == person.uid:
        cause = f"{person.name} is being removed, and cannot take over any project"
        raise Invalid("bad_transfer", cause, "name another person with --transfer-to")
    if heir and heir.suspended:
        cause = f"{heir.name} is suspended, and could not look after a project"
        remedy = f"name another person, or first run `agentctl person unsuspend {heir.name}`"
        raise Conflict("bad_transfer", cause, remedy)
    if owned and not heir:
        raise Conflict(
            "owns_projects",
            f"{person.name} still owns {', '.join(project.name for project in owned)}",
            f"hand them over with `agentctl person remove {person.name} --transfer-to PERSON`, "
            f"or leave them as they are with `agentctl person suspend {person.name}`",
        )


def loses_access(before: Person, after: Person) -> bool:
    """Whether this change ends all of the person's sessions."""
    lost_login = before.login_uid not in (None, after.login_uid)
    return lost_login or after.suspended > before.suspended or after.admin < before.admin
