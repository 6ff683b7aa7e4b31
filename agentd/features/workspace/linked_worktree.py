"""Git in a linked worktree needs the repository that it belongs to, but not the main checkout."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from agentd.confine.plan import Access, Bind, Guard, Step
from agentd.errors import AgentdError, Conflict, Forbidden
from agentd.kernel.beneath import closing, openat2
from agentd.people.callers import Caller
from agentd.projects import linked, tree
from agentd.projects.folders import Opened, within
from agentd.projects.git import named_paths
from agentd.projects.git_config import Configs
from agentd.projects.registry import Project, Projects
from agentd.protocol.projects import Kind, Role
from agentd.sessions.grants import LENDER, Grants
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

CAN_NAME_COMMANDS = ("hooks", "config", "config.worktree", "commondir", "modules")
"""What in a git folder can make git run a command, later and unconfined."""

_WHY = "the repository of this worktree"
_OF_OTHER_CHECKOUTS = ("HEAD", "index", "worktrees")


@dataclass(frozen=True)
class LinkedWorktrees:
    grants: Grants
    projects: Projects
    id_mapped: bool

    def add_repository(self, ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
        if (points_to := linked.pointer(ws.folder)) is None:
            return
        granted = (bind.target for bind in spec.grants)
        if any(within(points_to, path) for path in (ws.folder.path, *granted)):
            return
        if (link := linked.find(ws.folder)) is None:
            spec.notices.append(
                f"git will not work: .git points to {points_to}, which does not name this folder as"
                " its worktree; run `git worktree repair`, or grant that folder with --write"
            )
            return
        try:
            common, lender = self.mount(
                ctx.caller, link.common, spec.resources, write=not ctx.read_only
            )
            if ctx.live and lender:
                LENDER.set(ctx.live.session.record, lender.id)
            spec.steps += _steps(ctx, spec, link, common)
        except AgentdError as error:
            spec.notices.append(
                f"git will not work in this linked worktree: {error.cause}; have the main checkout"
                " shared with you as a project too"
            )

    def mount(
        self, caller: Caller, common: str, until: ExitStack, *, write: bool
    ) -> tuple[Bind, Project | None]:
        """The repository, if the caller may grant it or has it through a project; and that project.

        Sessions may have written both ends of the link, so it may lead only to a git folder.
        """
        access, uid = Access.WRITE if write else Access.READ, caller.require_person().uid
        for project in self.projects.holding(common)[:1]:
            may_use = caller.reaches(project.id) and _may_use(project, uid, not write)
            if not (self._lends(project, common) and may_use):
                raise _not_available(common)
            top = project.open(until)
            source, owner = _beneath(until, top, common).source, top.owner
            return Bind(common, source, access, _WHY, owner if self.id_mapped else None), project
        if not common.endswith((".git", "/.bare")):
            raise _not_available(common)
        opened, bind = self.grants.check(caller, common, access, _WHY, until)
        if opened.path != common:
            raise _changed(common)
        return bind, None

    def _lends(self, project: Project, common: str) -> bool:
        """That project's --hide and --protect do not apply here, so neither may be in its .git."""
        settings = self.projects.settings.of(project.id)
        restricted = any(tree.under(path, ".git") for path in (*settings.hide, *settings.protect))
        return common == f"{project.path}/.git" and project.kind is Kind.CODE and not restricted


def _steps(
    ctx: StartContext, spec: SandboxSpec, link: linked.WorktreeLink, common: Bind
) -> list[Step]:
    if ctx.read_only or not ctx.namespaces:
        return [common]
    top = Opened.of(common.source.descriptor)
    source = _beneath(spec.resources, top, link.git_dir).source
    own = replace(common, target=link.git_dir, source=source)
    return [common, own, *_guards(link), *_named_by_config(link, top)]


def _may_use(project: Project, uid: int, read_only: bool) -> bool:
    role = project.role_of(uid)
    return role is not None and (read_only or role is not Role.READER)


def _not_available(common: str) -> Forbidden:
    cause = f"{common} is not a git folder that you may use"
    return Forbidden("not_your_folder", cause, "ask the owner of the main checkout")


def _guards(link: linked.WorktreeLink) -> Iterator[Guard]:
    for folder in (link.common, link.git_dir):
        for name in CAN_NAME_COMMANDS:
            if (folder, name) != (link.git_dir, "modules"):
                yield Guard(f"{folder}/{name}", "git takes commands from here")
    # The other worktrees are out of view, so `git gc` would take them for gone and prune them.
    for name in _OF_OTHER_CHECKOUTS:
        yield Guard(f"{link.common}/{name}", "it belongs to another checkout")
    yield Guard(f"{link.git_dir}/gitdir", "it ties the worktree to its repository")


def _named_by_config(link: linked.WorktreeLink, common: Opened) -> Iterator[Guard]:
    """Includes and hooks folders that lie in the repository's own folder."""
    configs, own = Configs(common.descriptor), os.path.relpath(link.git_dir, link.common)
    for config in ("config", "config.worktree", f"{own}/config.worktree"):
        for one in named_paths.named_by(configs, config, configs.read(config), None):
            path = one.name and tree.resolve(common.descriptor, one.name).path
            if path and path.partition("/")[0] not in CAN_NAME_COMMANDS:
                yield Guard(f"{link.common}/{path}", "git takes commands from here")


def _beneath(until: ExitStack, top: Opened, path: str) -> Opened:
    with suppress(OSError):
        handle = openat2(top.descriptor, os.path.relpath(path, top.path), os.O_PATH)
        return Opened.of(until.enter_context(closing(handle)))
    raise _changed(path)


def _changed(path: str) -> Conflict:
    return Conflict("folder_changed", f"{path} was replaced during the start", "try again")
