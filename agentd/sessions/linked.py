"""Git in a linked worktree needs the repository that it belongs to, but not the main checkout."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from agentd.confine.plan import Access, Bind, Guard, Step
from agentd.errors import AgentdError, Conflict
from agentd.kernel.beneath import closing, openat2
from agentd.projects import linked
from agentd.projects.folders import Opened, within
from agentd.projects.registry import Projects
from agentd.protocol.projects import Role
from agentd.sessions.grants import Grants
from agentd.sessions.start import Participant, Start

TAKES_ORDERS_FROM = ("hooks", "config", "config.worktree", "commondir", "modules")
"""What in a git folder can make git run a command, later and unconfined."""

_WHY = "the repository of this worktree"
_OF_OTHER_CHECKOUTS = ("HEAD", "index", "worktrees")


class LinkedWorktrees(Participant):
    def __init__(self, grants: Grants, projects: Projects, *, id_mapped: bool) -> None:
        self._grants = grants
        self._projects = projects
        self._id_mapped = id_mapped

    async def prepare(self, start: Start) -> None:
        if start.workplace is None or (points_to := linked.pointer(start.workplace.folder)) is None:
            return
        granted = (step.target for step in start.steps if isinstance(step, Bind))
        if any(within(points_to, path) for path in (start.workplace.folder.path, *granted)):
            return
        if (link := linked.find(start.workplace.folder)) is None:
            start.notices.append(
                f"git will not work: .git points to {points_to}, which does not name this folder as"
                " its worktree; run `git worktree repair`, or grant that folder with --write"
            )
            return
        try:
            start.steps += self._steps(start, link, self.mount(start, link))
        except AgentdError as error:
            start.notices.append(
                f"git will not work in this linked worktree: {error.cause}; have the main checkout"
                " shared with you as a project too"
            )

    def mount(self, start: Start, link: linked.Link) -> Bind:
        """The repository, if the caller has it through a project or may grant it."""
        access = Access.READ if start.read_only else Access.WRITE
        for project in self._projects.holding(link.common)[:1]:
            role = project.role_of(start.person.uid)
            if role and (start.read_only or role is not Role.READER):
                top = project.open(start.resources)
                common = _beneath(start, top, link.common)
                owner = top.owner if self._id_mapped else None
                return Bind(common.path, common.source, access, _WHY, owner)
        opened, bind = self._grants.check(start.caller, link.common, access, _WHY, start.resources)
        if opened.path != link.common:
            raise _changed(link.common)
        return bind

    def _steps(self, start: Start, link: linked.Link, common: Bind) -> list[Step]:
        if start.read_only or not start.namespaces:
            return [common]
        top = Opened.of(common.source.descriptor)
        own = replace(common, target=link.git_dir, source=_beneath(start, top, link.git_dir).source)
        return [common, own, *_guards(link)]


def _guards(link: linked.Link) -> Iterator[Guard]:
    for folder in (link.common, link.git_dir):
        for name in TAKES_ORDERS_FROM:
            if (folder, name) != (link.git_dir, "modules"):
                yield Guard(f"{folder}/{name}", "git takes commands from here")
    # The other worktrees are out of view, so `git gc` would take them for gone and prune them.
    for name in _OF_OTHER_CHECKOUTS:
        yield Guard(f"{link.common}/{name}", "it belongs to another checkout")
    yield Guard(f"{link.git_dir}/gitdir", "it ties the worktree to its repository")


def _beneath(start: Start, top: Opened, path: str) -> Opened:
    with suppress(OSError):
        handle = openat2(top.descriptor, os.path.relpath(path, top.path), os.O_PATH)
        return Opened.of(start.resources.enter_context(closing(handle)))
    raise _changed(path)


def _changed(path: str) -> Conflict:
    return Conflict("folder_changed", f"{path} was replaced during the start", "try again")
