"""Adding, changing and removing groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from agentd.agents.accounts import Account, Accounts
from agentd.errors import Invalid
from agentd.features.admin.projects import ProjectService, editor_warning
from agentd.features.admin.rights import Revoker, stop_notice
from agentd.people import limits
from agentd.people.callers import Caller
from agentd.people.groups import Group, Groups
from agentd.people.slots import People
from agentd.projects.registry import Project
from agentd.protocol.groups import AddGroup, ChangeGroup, GroupInfo
from agentd.protocol.projects import Role
from agentd.sessions.events import Events


@dataclass(frozen=True)
class GroupService:
    groups: Groups
    people: People
    project_service: ProjectService
    accounts: Accounts
    revoker: Revoker
    events: Events

    def listing(self, caller: Caller, groups: Iterable[Group]) -> list[GroupInfo]:
        """Everybody may see who is in a group, in order to share with it."""
        projects = self.project_service.visible_to(caller)
        accounts = [a for a in self.accounts.all() if caller.admin or a.members.admit(caller.uid)]
        return [self._describe(caller, group, projects, accounts) for group in groups]

    def add(self, caller: Caller, request: AddGroup) -> GroupInfo:
        caller.require_admin("add a group")
        members = self._uids(request.members)
        group = self.groups.add(request.name, members, limits.amended(request.limits))
        self.events.publish("group.added", group=group.name, members=self._names(members))
        return self.listing(caller, [group])[0]

    async def change(self, caller: Caller, name: str, request: ChangeGroup) -> GroupInfo:
        caller.require_admin("change a group")
        group = self.groups.get(name)
        for both in set(request.add) & set(request.remove):
            cause = f"{both[:80]} is both to be added and to be removed"
            raise Invalid("bad_members", cause, "name them once")
        members = group.members if request.members is None else self._uids(request.members)
        members = (members | self._uids(request.add)) - self._uids(request.remove)
        amended = limits.amended(request.limits or {}, group.limits)
        async with self.revoker.changing_rights() as losing_a_right:
            changed = self.groups.change(group, members, amended)
            self.events.publish("group.changed", group=group.name, members=self._names(members))
            notices = self._announce(group, members, self._projects_of(group))
            notices += stop_notice(losing_a_right())
        return replace(self.listing(caller, [changed])[0], notices=tuple(notices))

    async def remove(self, caller: Caller, name: str) -> GroupInfo:
        caller.require_admin("remove a group")
        group = self.groups.get(name)
        [info], had_roles_in = self.listing(caller, [group]), self._projects_of(group)
        async with self.revoker.changing_rights() as losing_a_right:
            self.groups.remove(group)
            self.events.publish("group.removed", group=group.name)
            now = (self.project_service.find(caller, project.name) for project in had_roles_in)
            notices = self._announce(group, frozenset(), list(now))
            notices += stop_notice(losing_a_right())
        return replace(info, notices=tuple(notices))

    def _announce(
        self, group: Group, members: frozenset[int], projects: Sequence[Project]
    ) -> list[str]:
        """Tell those who have joined or left of their roles. Returns the caller's notices."""
        joined, left, notices = members - group.members, group.members - members, []
        editors = {}
        for project in projects:
            self.project_service.publish_role_of(project, joined | left)
            notices += self.project_service.kept_roles(project, left)
            if _role_in(project, group) is Role.EDITOR:
                editors[project.name] = self._names(joined - {project.owner})
        return [*editor_warning(editors), *notices]

    def _describe(
        self, caller: Caller, group: Group, projects: Sequence[Project], accounts: Sequence[Account]
    ) -> GroupInfo:
        sees_limits = caller.admin or caller.uid in group.members
        return GroupInfo(
            name=group.name,
            members=self._names(group.members),
            roles={each.name: role for each in projects if (role := _role_in(each, group))},
            accounts=tuple(each.name for each in accounts if group.name in each.members.groups),
            limits=limits.values_of(group.limits) if sees_limits else None,
        )

    def _projects_of(self, group: Group) -> list[Project]:
        return [each for each in self.project_service.projects.all() if _role_in(each, group)]

    def _uids(self, names: Iterable[str]) -> frozenset[int]:
        return frozenset(self.people.get(name).uid for name in set(names))

    def _names(self, uids: Iterable[int]) -> tuple[str, ...]:
        return tuple(sorted(person.name for person in map(self.people.by_uid, uids) if person))


def _role_in(project: Project, group: Group) -> Role | None:
    held = project.group_roles.get(group.name)
    return held.role if held else None
