"""Who keeps secrets: who may change them, who may list them, and whose sessions they serve."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from agentd.errors import Forbidden
from agentd.gateway.vault import Holder
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.projects.registry import Projects
from agentd.protocol.secrets import Scope
from agentd.sessions.start import StartContext

_PRECEDENCE = (Scope.ACCOUNT, Scope.PERSON, Scope.PROJECT)


class Holders(Protocol):
    """The people, the projects or the accounts. Each is known by a number that is never reused."""

    def managed(self, caller: Caller, name: str) -> int:
        """The one with this name, if the caller may change its secrets."""

    def visible(self, caller: Caller | None) -> dict[int, str]:
        """The names of those whose secrets the caller may list, or of all."""

    def serving(self, ctx: StartContext) -> int | None:
        """The one whose secrets this session may draw on."""


def serving(holders: Mapping[Scope, Holders], ctx: StartContext) -> list[Holder]:
    """Those whose secrets the session may draw on, in order of precedence."""
    numbers = ((scope, holders[scope].serving(ctx)) for scope in _PRECEDENCE)
    return [Holder(scope, number) for scope, number in numbers if number is not None]


@dataclass(frozen=True)
class PersonHolders:
    people: People

    def managed(self, caller: Caller, name: str) -> int:
        if caller.person is None or caller.person.name != name:
            caller.require_admin("change another person's secrets")
        return self.people.get(name).uid

    def visible(self, caller: Caller | None) -> dict[int, str]:
        sees_all = caller is None or caller.admin
        own = caller and caller.uid
        return {p.uid: p.name for p in self.people.all() if sees_all or p.uid == own}

    def serving(self, ctx: StartContext) -> int | None:
        return ctx.person.uid


@dataclass(frozen=True)
class ProjectHolders:
    projects: Projects

    def managed(self, caller: Caller, name: str) -> int:
        project = self.projects.find(caller, name)
        if not (caller.admin or project.owner == caller.uid):
            cause = f"only the owner of {name} or an administrator may change its secrets"
            raise Forbidden("not_owner", cause, "leave out --project to keep one of your own")
        return project.id

    def visible(self, caller: Caller | None) -> dict[int, str]:
        projects = self.projects.visible_to(caller) if caller else self.projects.all()
        return {project.id: project.name for project in projects}

    def serving(self, ctx: StartContext) -> int | None:
        if ctx.project is None or ctx.caller.guest_in:
            return None
        return ctx.project.id
