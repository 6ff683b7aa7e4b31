"""Registering and sharing projects, and ending the access that a change takes away."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TypeVar

from agentd.confine.plan import Access
from agentd.errors import Conflict, Forbidden, Invalid
from agentd.people.callers import Caller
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
    ProjectInfo,
    Role,
    SetProjectSettings,
)
from agentd.protocol.sharing import Mode
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.registry import Sessions
from agentd.settings import Config

T = TypeVar("T")

_OWNERSHIP_NOTICE = "what sessions write belongs to uid {}, the folder's owner"
_EDITOR_NOTICE = (
    "{} can now plant code here (a Makefile, a test, a package script) that the owner may later "
    "run outside agentd, with all of their own rights"
)


@dataclass(frozen=True)
class ProjectService:
    config: Config
    people: People
    projects: Projects
    rules: FolderRules
    sessions: Sessions
    events: Events

    def visible_to(self, caller: Caller) -> list[Project]:
        return [p for p in self.projects.all() if caller.admin or p.role_of(caller.uid)]

    def find(self, caller: Caller, name: str) -> Project:
        return self.projects.get(name, caller.uid, admin=caller.admin)

    def owned(self, caller: Caller, name: str) -> Project:
        """The project, if the caller may change it."""
        project = self.find(caller, name)
        if not (caller.admin or project.owner == caller.uid):
            cause = f"only the owner of {name} or an administrator may do that"
            raise Forbidden("not_owner", cause, f"ask {self._name(project.owner)}")
        return project

    def describe(self, project: Project, *notices: str) -> ProjectInfo:
        def holders(wanted: Role) -> tuple[str, ...]:
            uids = (uid for uid, role in project.members.items() if role is wanted)
            return tuple(sorted(map(self._name, uids)))

        settings = self.projects.settings.of(project.id)
        return ProjectInfo(
            name=project.name,
            path=project.path,
            kind=project.kind,
            owner=self._name(project.owner),
            editors=holders(Role.EDITOR),
            readers=holders(Role.READER),
            sessions=self.sessions.counts()[project.id],
            notices=notices,
            instructions=settings.route(private_daemon=self.config.private),
            prompts=settings.prompts,
            skills={mode: skills.path for mode, skills in settings.skills.items()},
            protect=settings.protect,
            unprotect=settings.unprotect,
            hide=settings.hide,
            owner_reads=settings.owner_reads,
        )

    def describe_for(self, caller: Caller, project: Project) -> ProjectInfo:
        """A reader sees only the prompt and skills that their own sessions get."""
        info = self.describe(project)
        if caller.admin or project.role_of(caller.uid) is not Role.READER:
            return info
        return replace(info, prompts=_for_run(info.prompts), skills=_for_run(info.skills))

    def add(self, caller: Caller, request: AddProject) -> ProjectInfo:
        if request.owner is None and caller.person is None:
            raise Invalid("no_owner", "a project needs an owner", "name one with --owner PERSON")
        owner = self.people.get(request.owner) if request.owner else caller.require_person()
        if owner.uid != caller.uid:
            caller.require_admin("register a project for another person")
        with ExitStack() as opened:
            folder = self.rules.open(request.path, caller, write=True, until=opened)
            self._amended(caller, request.kind, ProjectSettings(), request)  # validate first
            project = self.projects.add(request.name, request.kind, owner.uid, folder)
            self._save_settings(caller, project, request)
        notices = [] if self.config.rootless else [_OWNERSHIP_NOTICE.format(folder.info.st_uid)]
        self.events.publish("project.added", person=owner.name, project=project.name)
        return self.describe(project, *notices)

    async def change(self, caller: Caller, name: str, request: ChangeProject) -> ProjectInfo:
        project = self.owned(caller, name)
        new_owner = None if request.owner is None else self.people.get(request.owner)
        if new_owner and new_owner.uid != project.owner:
            caller.require_admin("hand a project to another person")
        self._amended(caller, project.kind, ProjectSettings(), request)  # validate first
        if request.path is not None:
            self._require_idle(project)
            with ExitStack() as opened:
                folder = self.rules.open(request.path, caller, write=True, until=opened)
                self.projects.move(project, folder)
        self._save_settings(caller, project, request)
        if new_owner and new_owner.uid != project.owner:
            self.projects.hand_over(project, new_owner.uid)
            await self.sessions.stop_all("access_revoked", uid=project.owner, project_id=project.id)
        self.events.publish("project.changed", person=self._name(project.owner), project=name)
        return self.describe(self.projects.get(name, None, admin=True))

    async def set_role(
        self, caller: Caller, name: str, whose: str, role: Role | None
    ) -> ProjectInfo:
        project = self.owned(caller, name)
        person = self.people.get(whose)
        before = project.role_of(person.uid)
        if Role.OWNER in (before, role):
            cause = "the owner's role is not given or taken by sharing"
            raise Invalid("bad_role", cause, f"use `agentctl project set {name} --owner PERSON`")
        try:
            self.projects.set_role(project, person.uid, role)
        finally:  # on a full disk too
            if role is None or (before, role) == (Role.EDITOR, Role.READER):
                await self.sessions.stop_all(
                    "access_revoked", uid=person.uid, project_id=project.id
                )
        self.events.publish("project.shared", person=whose, project=name, role=role and role.value)
        notices = [_EDITOR_NOTICE.format(whose)] if role is Role.EDITOR else []
        return self.describe(self.projects.get(name, None, admin=True), *notices)

    def set_prompt(self, project: Project, text: str, mode: Mode | None = None) -> None:
        """Replace the prompt for later sessions. Check first that the caller may write."""
        settings = self.projects.settings.of(project.id)
        prompts = _updated(project.kind, settings.prompts, {mode or "": checked_prompt(text)})
        self.projects.settings.save(project.id, replace(settings, prompts=prompts))
        self.events.publish(
            "project.changed", person=self._name(project.owner), project=project.name
        )

    def remove(self, caller: Caller, name: str) -> ProjectInfo:
        """Unregister a project. Its folder is not touched."""
        project = self.owned(caller, name)
        self._require_idle(project)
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
            raise Conflict("project_busy", cause, "stop them first; `agentctl ps` lists yours")

    def _name(self, uid: int) -> str:
        person = self.people.by_uid(uid)
        return person.name if person else str(uid)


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
