"""Adding, changing and removing people, with all that hangs on a person."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from agentd.confine.plan import Access
from agentd.errors import Conflict, Forbidden
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.people.slots import People, Person
from agentd.projects.registry import Projects
from agentd.protocol.people import AddPerson, ChangePerson, PersonInfo, RemovedPerson
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.table import Sessions
from agentd.settings import Config
from agentd.terminal.servers import Servers


@dataclass(frozen=True)
class Staffing:
    config: Config
    people: People
    homes: Homes
    projects: Projects
    grants: Grants
    sessions: Sessions
    servers: Servers
    events: Events

    def converge(self) -> None:
        """Heal everybody's folders."""
        if self.config.private:
            self.people.enrol_starter()
        for person in self.people.all():
            self.homes.prepare(person)
            folder = self.homes.socket_folder(person.user)
            if any(folder.iterdir()):
                self.servers.of(person.user, folder)  # an earlier daemon's, and ours to end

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
        )

    def add(self, caller: Caller, request: AddPerson) -> Person:
        caller.require_admin("add a person")
        person = self.people.add(request)
        self.homes.prepare(person)
        self.homes.socket_folder(person.user)
        self.events.publish("person.added", person=person.name, uid=person.uid)
        return person

    def change(self, caller: Caller, person: Person, request: ChangePerson) -> Person:
        changes_rights = request.login is not None or request.admin is not None
        if changes_rights or caller.uid != person.uid:
            caller.require_admin("change a login, rights, or another person")
        if changes_rights:
            self._require_dispensable(person)
        if request.toolchains:
            request = replace(
                request, toolchains=self._check_toolchains(person, request.toolchains)
            )
        changed = self.people.change(person, request)
        if (changed.git_name, changed.git_email) != (person.git_name, person.git_email):
            self.homes.write_git_identity(changed)
        self.events.publish("person.changed", person=person.name)
        if changes_rights:
            self.events.hang_up_on(person.name)
        return changed

    async def remove(self, caller: Caller, person: Person) -> RemovedPerson:
        caller.require_admin("remove a person")
        self._require_dispensable(person)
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
            self.events.hang_up_on(person.name)
            await self.sessions.stop_all("person_removed", uid=person.uid)
        await self.servers.end(person.uid)
        archive = self.homes.archive(person)
        self.events.publish("person.removed", person=person.name, uid=person.uid)
        return RemovedPerson(person.name, person.uid, str(archive) if archive else None)

    def _require_dispensable(self, person: Person) -> None:
        if self.config.rootless:
            cause = f"{person.name} is the one person whom this daemon can serve"
            raise Forbidden("needs_root", cause, "install agentd as a service to share it")

    def _check_toolchains(self, person: Person, paths: tuple[str, ...]) -> tuple[str, ...]:
        with ExitStack() as opened:
            for path in paths:
                self.grants.check(Caller.of(person), path, Access.READ, "a toolchain", opened)
        return tuple(dict.fromkeys(paths))
