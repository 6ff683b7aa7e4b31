"""The confined git that makes, inspects and removes a project's worktrees."""

from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from agentd.confine.plan import Access, Bind, Guard, Mask, Step
from agentd.errors import Conflict
from agentd.features.workspace import guard_rules
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.git_settings import GitSettings
from agentd.features.workspace.linked_worktree import CAN_NAME_COMMANDS, LinkedWorktrees
from agentd.features.workspace.sandbox_shell import SandboxShells
from agentd.features.worktrees import directory, own_git
from agentd.history import worktree_contents
from agentd.history.worktrees import FOLDER, Repository, Worktree, Worktrees
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects import guard_mounts, guards, linked, tree
from agentd.projects.folders import Opened
from agentd.projects.registry import Project
from agentd.sessions.grants import Grants


@dataclass(frozen=True)
class Repositories:
    worktrees: Worktrees
    shells: SandboxShells
    links: LinkedWorktrees
    grants: Grants
    git_settings: GitSettings

    @asynccontextmanager
    async def changing(
        self, person: Person, project: Project, branch: str
    ) -> AsyncIterator[Repository]:
        """An editor can make git run a filter here, so it gets no more than the session would."""
        with ExitStack() as opened:
            top = project.open(opened)
            common, _ = _git_dirs(project, top)
            directory.make(top)
        steps = self._guards(common)
        if self.shells.starter.config.namespaces:
            others = (other for other in self.worktrees.of(project.id) if other.branch != branch)
            steps += (Mask(f"{project.path}/{w.folder}", "another worktree") for w in others)
        async with self._open(person, project, FOLDER, steps, writes=True, commits=True) as opening:
            yield opening

    @asynccontextmanager
    async def inside(
        self, person: Person, project: Project, worktree: Worktree
    ) -> AsyncIterator[Repository]:
        """As `changing`, with only that worktree in view."""
        with ExitStack() as opened:
            steps = self._guards(_git_dirs(project, project.open(opened))[0])
        opening = self._open(person, project, worktree.folder, steps, writes=True, commits=True)
        async with opening as repository:
            yield repository

    @asynccontextmanager
    async def reading(
        self, person: Person, project: Project, timeout: float | None = None
    ) -> AsyncIterator[Repository]:
        async with self._open(
            person, project, FOLDER, [], writes=False, commits=False, timeout=timeout
        ) as opened:
            yield opened

    def hidden_in(
        self, person: Person, project: Project, checkout: Opened, hide: Sequence[str] = ()
    ) -> list[str]:
        """The paths there that the person may not see, in a session with that `--hide`."""
        rules = guard_rules.hidden_from(person.uid, self.shells.projects, project, checkout.path)
        rules = replace(rules, hide=(*rules.hide, *guards.checked(hide)))
        paths = guard_mounts.hidden_paths(checkout.descriptor, rules)
        return [path for path in paths if tree.status(checkout.descriptor, path)]

    async def copy_included(self, person: Person, project: Project, worktree: Worktree) -> bool:
        """Only the worktree is writable, as a link in it may lead anywhere.

        Returns whether the project names any files.
        """
        config = self.shells.starter.config
        with ExitStack() as opened:
            top = project.open(opened)
            if not tree.status(top.descriptor, worktree_contents.INCLUDE):
                return False
            hidden = self.hidden_in(person, project, top)
            owner = None if config.rootless else top.owner
            steps: list[Step] = [Bind(project.path, top.source, Access.READ, "to copy from", owner)]
            if config.namespaces:
                steps += (Mask(f"{project.path}/{path}", "hidden") for path in hidden)
            copying = self._open(
                person, project, worktree.folder, steps, writes=True, commits=False
            )
            async with copying as repository:
                await worktree_contents.copy_included(repository, worktree, hidden)
        return True

    def _guards(self, common: str) -> list[Step]:
        names = CAN_NAME_COMMANDS if self.shells.starter.config.namespaces else ()
        return [Guard(f"{common}/{name}", "git takes commands from here") for name in names]

    @asynccontextmanager
    async def _open(
        self,
        person: Person,
        project: Project,
        folder: str,
        steps: Sequence[Step],
        *,
        writes: bool,
        commits: bool,
        timeout: float | None = None,
    ) -> AsyncIterator[Repository]:
        """`writes` is about that folder of the project, and `commits` about the repository."""
        checkout = Checkout(project.name, f"{project.path}/{folder}")
        with ExitStack() as opened:
            common, git_dir = _git_dirs(project, project.open(opened))
            repository, _ = self.links.mount(Caller.of(person), common, opened, write=commits)
            host = await self.git_settings.of(person, project.path)
            tools, environment = own_git.mounts(person, host, self.grants, opened)
            steps = [repository, *steps, *tools]
            async with self.shells.open(
                person, checkout, steps, environment, writes=writes, timeout=timeout
            ) as shell:
                yield Repository(shell, project.path, git_dir)


def _git_dirs(project: Project, top: Opened) -> tuple[str, str]:
    """The repository's common folder, and that of the project's own checkout."""
    if link := linked.find(top):
        return link.common, link.git_dir
    if not tree.status(top.descriptor, ".git/HEAD"):
        cause = f"{project.name} is not a git repository"
        raise Conflict("no_repository", cause, "run `git init` there, and commit something")
    return f"{project.path}/.git", f"{project.path}/.git"
