"""Registering and sharing projects.

A `store_` method checks a change and writes it to the database, and does nothing else, so several
can make one transaction. Call one that can take a role away inside `Revoker.changing_rights`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

from agentd.confine.plan import Access
from agentd.errors import Conflict, Forbidden, Invalid
from agentd.features.admin.rights import MAX_NAMED, Revoker, stop_notice
from agentd.people.callers import Caller
from agentd.people.groups import Groups
from agentd.people.slots import People
from agentd.projects import guards
from agentd.projects.folders import FolderRules
from agentd.projects.registry import Project, Projects
from agentd.projects.settings import ProjectSettings, checked_prompt
from agentd.projects.skills import Skills
from agentd.protocol.projects import (
    AddProject,
    ChangeProject,
    Kind,
    Member,
    ProjectInfo,
    Role,
    SetProjectSettings,
)
from agentd.protocol.sharing import Mode
from agentd.protocol.text import listed
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.registry import Sessions
from agentd.sessions.rights import Right
from agentd.sessions.session import Session
from agentd.settings import Config

T = TypeVar("T")

Roles = Mapping[str, Role | None]
"""By person, or by group as `@name`. None takes a role away."""

_OWNERSHIP_NOTICE = "what sessions write belongs to uid {}, the folder's owner"


@dataclass(frozen=True)
class ProjectService:
    config: Config
    people: People
    projects: Projects
    rules: FolderRules
    sessions: Sessions
    events: Events
    groups: Groups
    revoker: Revoker

    def visible_to(self, caller: Caller) -> list[Project]:
        return self.projects.visible_to(caller)

    def find(self, caller: Caller, name: str) -> Project:
        return self.projects.find(caller, name)

    def owned(self, caller: Caller, name: str) -> Project:
        """The project, if the caller may change it."""
        project = self.find(caller, name)
        if not (caller.admin or project.owner == caller.uid):
            cause = f"only the owner of {name} or an administrator may do that"
            raise Forbidden("not_owner", cause, f"ask {self._name(project.owner)}")
        if project.clone_of:
            cause = f"{name} is a job's clone, which goes with the job"
            raise Conflict("project_busy", cause, "`agentctl job cancel` ends that")
        return project

    def describe(self, project: Project, *notices: str) -> ProjectInfo:
        members = sorted(
            (
                Member(
                    self._name(uid), role, project.own_roles.get(uid), (*project.groups_of(uid),)
                )
                for uid, role in project.members.items()
            ),
            key=lambda member: member.person,
        )
        settings = self.projects.settings.of(project.id)
        return ProjectInfo(
            name=project.name,
            path=project.path,
            kind=project.kind,
            owner=self._name(project.owner),
            editors=tuple(member.person for member in members if member.role is Role.EDITOR),
            readers=tuple(member.person for member in members if member.role is Role.READER),
            sessions=self.sessions.counts()[project.id],
            notices=notices,
            instructions=settings.route(private_daemon=self.config.private),
            prompts=settings.prompts,
            skills={mode: skills.path for mode, skills in settings.skills.items()},
            protect=settings.protect,
            unprotect=settings.unprotect,
            hide=settings.hide,
            owner_reads=settings.owner_reads,
            groups={name: held.role for name, held in project.group_roles.items()},
            members=tuple(members),
        )

    def describe_for(self, caller: Caller, project: Project) -> ProjectInfo:
        """A reader sees only the prompt and skills that their own sessions get."""
        info = self.describe(project)
        if caller.admin or project.role_of(caller.uid) is not Role.READER:
            return info
        return replace(info, prompts=_for_run(info.prompts), skills=_for_run(info.skills))

    async def add(self, caller: Caller, request: AddProject) -> ProjectInfo:
        roles = roles_of(request.editors, request.readers)
        async with self.revoker.changing_rights():  # a repeated request may name other roles
            project = self.store_roles(self.store_new(caller, request), roles)
        notices = [] if self.config.rootless else [_OWNERSHIP_NOTICE.format(project.folder_uid)]
        self.events.publish("project.added", person=self._name(project.owner), project=project.name)
        self.publish_roles(project, roles)
        return self.describe(project, *notices, *self._role_notices(project, roles))

    async def change(self, caller: Caller, name: str, request: ChangeProject) -> ProjectInfo:
        project = self.owned(caller, name)
        async with self.revoker.changing_rights() as losing_a_right:
            changed = self.store_change(caller, project, request)
            stopped = self._stop_notice(caller, losing_a_right())
        self.events.publish("project.changed", person=self._name(project.owner), project=name)
        return self.describe(changed, *self.kept_roles(changed, [project.owner]), *stopped)

    async def set_roles(self, caller: Caller, name: str, roles: Roles) -> ProjectInfo:
        project = self.owned(caller, name)
        async with self.revoker.changing_rights() as losing_a_right:
            project = self.store_roles(project, roles)
            stopped = self._stop_notice(caller, losing_a_right())
        self.publish_roles(project, roles)
        return self.describe(project, *self._role_notices(project, roles), *stopped)

    def store_new(self, caller: Caller, request: AddProject) -> Project:
        """But for its editors and readers, which are for `store_roles`."""
        if request.owner is None and caller.person is None:
            raise Invalid("no_owner", "a project needs an owner", "name one with --owner PERSON")
        owner = self.people.get(request.owner) if request.owner else caller.require_person()
        if owner.uid != caller.uid:
            caller.require_admin("register a project for another person")
        with ExitStack() as opened:
            folder = self.rules.open(request.path, caller, write=True, until=opened)
            project = self.projects.add(request.name, request.kind, owner.uid, folder)
        self._save_settings(caller, project, request)
        return project

    def store_change(self, caller: Caller, project: Project, request: ChangeProject) -> Project:
        owner = project.owner if request.owner is None else self.people.get(request.owner).uid
        if owner != project.owner:
            caller.require_admin("hand a project to another person")
        self._save_settings(caller, project, request)
        if request.path is not None:
            self._require_idle(project)
            with ExitStack() as opened:
                folder = self.rules.open(request.path, caller, write=True, until=opened)
                self.projects.move(project, folder)
        if owner != project.owner:
            self.projects.hand_over(project, owner)
        return self.projects.get(project.name, None, admin=True)

    def store_roles(self, project: Project, roles: Roles) -> Project:
        """Check first that the caller may change the project."""
        for holder, role in roles.items():
            uid = None if holder.startswith("@") else self.people.get(holder).uid
            if role is Role.OWNER or uid == project.owner:
                cause = "the owner's role is not given or taken by sharing"
                remedy = f"use `agentctl project set {project.name} --owner PERSON`"
                raise Invalid("bad_role", cause, remedy)
            if uid is None:
                self.projects.set_group_role(project, self.groups.get(holder).id, role)
            else:
                self.projects.set_role(project, uid, role)
        return self.projects.get(project.name, None, admin=True)

    def _uids(self, holder: str) -> frozenset[int]:
        if holder.startswith("@"):
            return self.groups.get(holder).members
        return frozenset([self.people.get(holder).uid])

    def publish_roles(self, project: Project, holders: Iterable[str]) -> None:
        for holder in (holder for holder in holders if holder.startswith("@")):
            held = project.group_roles.get(holder[1:])
            role = held and held.role.value
            self.events.publish("project.shared", project=project.name, group=holder[1:], role=role)
        self.publish_role_of(project, {uid for holder in holders for uid in self._uids(holder)})

    def publish_role_of(self, project: Project, uids: Iterable[int]) -> None:
        """Tell each of these people which role they have now."""
        for uid in sorted({*uids} - {project.owner}):
            role = project.role_of(uid)
            self.events.publish(
                "project.shared",
                person=self._name(uid),
                project=project.name,
                role=role and role.value,
            )

    def _role_notices(self, project: Project, roles: Roles) -> list[str]:
        keeping = {
            uid
            for holder, given in roles.items()
            for uid in self._uids(holder)
            if (has := project.role_of(uid)) and (given is None or given.strength < has.strength)
        }
        editors = [holder for holder, role in roles.items() if role is Role.EDITOR]
        return [*editor_warning({project.name: editors}), *self.kept_roles(project, keeping)]

    def _stop_notice(self, caller: Caller, ending: Iterable[Session]) -> list[str]:
        """Some may be in other projects, of which an owner is not to know."""
        known = (each for each in ending if self.sessions.right(caller, each.record) > Right.NONE)
        return stop_notice(known)

    def kept_roles(self, project: Project, uids: Iterable[int]) -> list[str]:
        """Notices about those of these people who have a role in spite of a change."""
        alike = defaultdict[tuple[Role, str], list[str]](list)
        for uid in {*uids} - {project.owner}:
            if role := project.role_of(uid):
                groups = [f"@{name}" for name, its in project.groups_of(uid).items() if its is role]
                ways = ["by name"] if project.own_roles.get(uid) is role else []
                ways += [f"through {listed(groups)}"] if groups else []
                alike[role, listed(ways)].append(self._name(uid))
        return sorted(
            f"{listed(sorted(names))} still {'has' if len(names) == 1 else 'have'} the role"
            f" {role} in {project.name}, {ways}"
            for (role, ways), names in alike.items()
        )

    def set_prompt(self, project: Project, text: str, mode: Mode | None = None) -> None:
        """Replace the prompt for later sessions. Check first that the caller may write."""
        settings = self.projects.settings.of(project.id)
        prompts = _updated(project.kind, settings.prompts, {mode or "": checked_prompt(text)})
        self.projects.settings.save(project.id, replace(settings, prompts=prompts))
        self.events.publish(
            "project.changed", person=self._name(project.owner), project=project.name
        )

    async def remove(self, caller: Caller, name: str) -> ProjectInfo:
        """Unregister a project. Its folder is not touched."""
        project = self.owned(caller, name)
        self._require_idle(project)
        async with self.revoker.changing_rights():  # a linked worktree may have its repository
            self.projects.remove(project)
        self.events.publish("project.removed", person=self._name(project.owner), project=name)
        if project.kind is not Kind.CREW:
            return self.describe(project)
        homes = self.config.settings.state_dir / "homes" / "*" / f"crew-{project.id}-*"
        return self.describe(
            project, f"its people's homes stay, until an administrator removes: {homes}"
        )

    def _save_settings(self, caller: Caller, project: Project, request: SetProjectSettings) -> None:
        settings = self.projects.settings.of(project.id)
        if (amended := self._amended(caller, project.kind, settings, request)) != settings:
            self.projects.settings.save(project.id, amended)

    def _amended(
        self, caller: Caller, kind: Kind, settings: ProjectSettings, request: SetProjectSettings
    ) -> ProjectSettings:
        def paths(new: tuple[str, ...] | None, old: tuple[str, ...]) -> tuple[str, ...]:
            return old if new is None else guards.checked(new)

        prompts = {mode: checked_prompt(text) for mode, text in (request.prompts or {}).items()}
        skills = {mode: self._skills(caller, path) for mode, path in (request.skills or {}).items()}
        return ProjectSettings(
            prompts=_updated(kind, settings.prompts, prompts),
            skills=_updated(kind, settings.skills, skills),
            instructions=request.instructions or settings.instructions,
            protect=paths(request.protect, settings.protect),
            unprotect=paths(request.unprotect, settings.unprotect),
            hide=paths(request.hide, settings.hide),
            owner_reads=settings.owner_reads
            if request.owner_reads is None
            else request.owner_reads,
        )

    def _skills(self, caller: Caller, path: str) -> Skills | None:
        if not path:
            return None
        with ExitStack() as opened:
            folder, bind = self.grants.check(caller, path, Access.READ, "skills", opened)
        if not folder.is_folder:
            cause = f"{path} is not a folder"
            raise Invalid("bad_path", cause, "name a folder with one skill in each subfolder")
        return Skills(folder.path, folder.info.st_uid, id_mapped=bind.mapped_from is not None)

    @property
    def grants(self) -> Grants:
        return Grants(self.rules, self.projects)

    def _require_idle(self, project: Project) -> None:
        if count := self.sessions.counts()[project.id]:
            cause = f"{project.name} has {count} live session{'s' if count > 1 else ''}"
            remedy = f"stop them first; `agentctl ps -p {project.name}` lists them"
            raise Conflict("project_busy", cause, remedy)

    def _name(self, uid: int) -> str:
        person = self.people.by_uid(uid)
        return person.name if person else str(uid)


def editor_warning(new: Mapping[str, Collection[str]], *, dry_run: bool = False) -> list[str]:
    """One notice for the new editors of all these projects, or none if there are none."""
    if not (projects := [name for name, editors in new.items() if editors]):
        return []
    names = list(dict.fromkeys(chain.from_iterable(new.values())))
    all_in_each = all(len(new[name]) == len(names) for name in projects)
    where = f"{'' if all_in_each else 'one or more of '}{listed(projects, MAX_NAMED)}"
    return [
        f"{listed(names, MAX_NAMED)} {'could then' if dry_run else 'can now'} plant code in {where}"
        " (a Makefile, a test, a package script) that the owner may later run outside agentd, with"
        " all of their own rights"
    ]


def roles_of(editors: Sequence[str], readers: Sequence[str]) -> Roles:
    for both in set(editors) & set(readers):
        cause = f"{both[:80]} is named both as an editor and as a reader"
        raise Invalid("bad_role", cause, "choose one role")
    return dict.fromkeys(editors, Role.EDITOR) | dict.fromkeys(readers, Role.READER)


def _updated(kind: Kind, old: Mapping[str, T], new: Mapping[str, T | None]) -> dict[str, T]:
    """Merge values by mode. An empty new value removes the old one."""
    for mode in filter(None, new):
        if kind is not Kind.CREW:
            cause = f"only a Crew has modes such as {mode[:40]!r}"
            raise Invalid("bad_mode", cause, "leave MODE= out, or add it with --kind crew")
        if mode not in tuple(Mode):
            raise Invalid("bad_mode", f"there is no mode {mode[:40]!r}", "use builder or run")
    return {str(mode): value for mode, value in {**old, **new}.items() if value}


def _for_run(by_mode: Mapping[str, str]) -> dict[str, str]:
    mode = Mode.RUN.value if Mode.RUN in by_mode else ""
    return {mode: by_mode[mode]} if mode in by_mode else {}
