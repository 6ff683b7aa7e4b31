"""Writing the file's projects, through the code of the single commands."""

import os
from contextlib import ExitStack
from typing import Any

from agentd.errors import Conflict, Invalid
from agentd.features.admin.projects import roles_of
from agentd.features.defaults.service import ROOT
from agentd.features.team.merging import merged
from agentd.features.team.mistakes import dotted
from agentd.features.team.reader import TeamReader
from agentd.features.team.run import Run
from agentd.features.team.schema import DefaultsTable, Key, ProjectTable
from agentd.kernel import paths
from agentd.people.callers import Caller
from agentd.projects.registry import Project
from agentd.protocol import options
from agentd.protocol.defaults import Defaults
from agentd.protocol.projects import AddProject, ChangeProject
from agentd.protocol.secrets import Scope
from agentd.protocol.text import check_name

_SETTINGS = ("protect", "unprotect", "hide", "owner_reads", "instructions")


def store_projects(run: Run) -> None:
    reader = TeamReader(run.parts)
    # Those that exist come first, as a new one may take a folder that another gives up.
    for name in sorted(run.target.projects, key=lambda name: name not in run.present.projects):
        key, table = ("projects", name), run.target.projects[name]
        old = run.present.projects.get(name, ProjectTable.blank())
        editors = run.known((*key, "editors"), table.editors, groups=True)
        readers = run.known((*key, "readers"), table.readers, groups=True)
        if project := (_change if name in run.present.projects else _add)(run, key, table):
            _store_settings(run, project, old, table)
            if (*key, "owner") not in run.mistakes:
                _store_roles(run, reader, project, editors, readers)
            _store_hosts(run, project, old, table)
            _store_defaults(run, reader, project)
            run.store_budgets(Scope.PROJECT, key, old.budget, table.budget)


def _add(run: Run, key: Key, table: ProjectTable) -> Project | None:
    for name in ("path", "owner"):
        if getattr(table, name) is None and (*key, name) not in run.mistakes:
            run.mistakes.add((*key, name), "it is missing, and a new project needs it")
    owners = [] if table.owner is None else run.known((*key, "owner"), [table.owner])
    with run.at(key):
        check_name(key[-1], "project")
    if table.path is not None:
        with run.at((*key, "path")), ExitStack() as opened:
            if owners and key not in run.mistakes:
                request = AddProject(key[-1], table.path, table.owner, table.kind)
                project = run.parts.projects.store_new(run.caller, request)
                _require_no_link(table.path, project.path)
                return project
            run.parts.projects.rules.open(table.path, run.caller, write=True, until=opened)
    return None


def _change(run: Run, key: Key, table: ProjectTable) -> Project:
    service, old = run.parts.projects, run.present.projects[key[-1]]
    project = service.find(run.caller, key[-1])
    run.require_same((*key, "kind"), old.kind, table.kind)
    if table.owner != old.owner and run.known((*key, "owner"), [table.owner or ""]):
        project = service.store_change(run.caller, project, ChangeProject(owner=table.owner))
    if not _is_same_folder(path := table.path or "", project.path):
        with run.at((*key, "path")):
            _require_same_project(project.name, old, run.file.projects[project.name])
            moved = service.store_change(run.caller, project, ChangeProject(path=path))
            _require_no_link(path, moved.path)
            return moved
    return project


def _require_same_project(name: str, present: ProjectTable, stated: ProjectTable) -> None:
    """Anybody can register a name first, and they and their editors would get the folder."""
    if stated.owner != present.owner:
        raise Conflict(
            "project_exists",
            f"{name} is {present.owner}'s project in {present.path}, which may be another one",
            f'choose another name, or to move that project, first state owner = "{present.owner}"',
        )


def _require_no_link(given: str, opened: str) -> None:
    """A file is applied again and again, and meanwhile people can put a link in a path's way."""
    if os.path.normpath(given) != opened:
        cause = f"{given} leads through a link to {opened}"
        raise Invalid("bad_path", cause, "if that is the folder that you mean, write its own path")


def _is_same_folder(given: str, stored: str) -> bool:
    return given == stored or (given.startswith("/") and paths.real(given) == stored)


def _store_settings(run: Run, project: Project, old: ProjectTable, new: ProjectTable) -> None:
    key = "projects", project.name

    def store(values: dict[str, Any]) -> None:
        run.parts.projects.store_change(run.caller, project, ChangeProject(**values))

    if values := new.changes_from(old, *_SETTINGS):
        run.store_each(key, values, store)
    for (mode, before), after in zip(old.modes().items(), new.modes().values(), strict=True):
        of_mode = (*key, mode) if mode else key
        if after.prompt != before.prompt:
            with run.at((*of_mode, "prompt")):
                store({"prompts": {mode: after.prompt}})
        if not _is_same_folder(after.skills, before.skills):
            with run.at((*of_mode, "skills")):
                store({"skills": {mode: after.skills}})
                if skills := run.parts.projects.projects.settings.of(project.id).skills.get(mode):
                    _require_no_link(after.skills, skills.path)


def _store_roles(
    run: Run, reader: TeamReader, project: Project, editors: list[str], readers: list[str]
) -> None:
    held, key = reader.roles_in(project), ("projects", project.name)
    with run.at((*key, "readers"), remedy="choose one role"):
        wanted = dict.fromkeys(held) | dict(roles_of(editors, readers))
        changes = {holder: role for holder, role in wanted.items() if role is not held.get(holder)}
        for name, holders in (("editors", editors), ("readers", changes.keys() - editors)):
            if some := {holder: changes[holder] for holder in holders if holder in changes}:
                with run.at((*key, name), remedy="leave the owner out of this list"):
                    run.parts.projects.store_roles(project, some)


def _store_hosts(run: Run, project: Project, old: ProjectTable, new: ProjectTable) -> None:
    if old.hosts != new.hosts:
        with run.at(("projects", project.name, "hosts")):
            run.parts.egress.host_store.forget(project.id, old.hosts - new.hosts)
            run.parts.egress.store(run.caller, project, sorted(new.hosts - old.hosts))


def _store_defaults(run: Run, reader: TeamReader, project: Project) -> None:
    """They are read again: whose defaults reach colleagues depends on what was just written."""
    key, blank = ("projects", project.name), DefaultsTable.blank()
    old = reader.defaults_in(project)
    new = merged(old, run.file.projects.get(project.name, ProjectTable.blank()), prune=run.prune)
    _save(run, (*key, "defaults"), ROOT, project, old.defaults, new.defaults)
    for name in run.known((*key, "defaults_by"), {*old.defaults_by, *new.defaults_by}):
        at, person = (*key, "defaults_by", name), run.parts.people.people.get(name)
        if person.admin or person.uid == project.owner:
            before, after = old.defaults_by.get(name, blank), new.defaults_by.get(name, blank)
            _save(run, at, Caller.of(person), project, before, after)
        else:
            cause = f"{name} is neither the owner nor an administrator, so these would reach nobody"
            run.mistakes.add(at, f"{cause}; move them to [{dotted((*key, 'defaults'))}]")


def _save(
    run: Run, key: Key, saver: Caller, project: Project, old: DefaultsTable, new: DefaultsTable
) -> None:
    defaults = run.parts.defaults
    for name in sorted(new.keep_env - new.env.keys()):
        run.notices.append(
            f"{dotted((*key, 'keep_env'))}: {name} has no value here, and is not set"
        )
    for option in filter(options.is_personal, options.given(Defaults(env=new.env))):
        cause = "this variable can steer programs, so it reaches only the person who saves it"
        run.mistakes.add((*key, "env", option.value[0]), f"{cause}; use `project defaults`")

    def store(values: dict[str, Any]) -> None:
        saved = defaults.store.of(project.id).get(saver.uid, Defaults())
        personal = filter(options.is_personal, options.given(saved))
        stated = options.given(Defaults(**values))
        defaults.save(
            saver, project, options.added(options.without(saved, values), [*personal, *stated])
        )

    values = new.changes_from(old)
    values.pop("keep_env", None)
    if values:
        run.store_each(key, values, store)
