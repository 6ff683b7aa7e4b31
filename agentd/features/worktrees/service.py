"""`--worktree`: a checkout of its own for a session, which goes once nothing in it can be lost."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

import anyio

from agentd.confine.plan import Guard, Mask, Step
from agentd.errors import AgentdError, Conflict, Forbidden, Invalid, NotFound, Unavailable
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.git_settings import GitSettings
from agentd.features.workspace.held_changes import HeldChanges
from agentd.features.workspace.linked_worktree import CAN_NAME_COMMANDS, LinkedWorktrees
from agentd.features.workspace.sandbox_shell import SandboxShells
from agentd.features.worktrees import directory, own_git, setup
from agentd.history import worktrees
from agentd.history.worktrees import FOLDER, Repository, Worktree, Worktrees
from agentd.people.callers import Caller
from agentd.people.slots import People, Person
from agentd.projects import linked, tree
from agentd.projects.folders import within
from agentd.projects.held.entries import Blob
from agentd.projects.held.folders import HeldEdit
from agentd.projects.registry import Project, Projects
from agentd.protocol.history import WorktreeInfo
from agentd.protocol.projects import Kind, Role
from agentd.sessions.grants import Grants
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Note
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

_FOLDER = Note("worktree", str)

_HELD = "it has held changes that are not committed, which `agentctl trust` applies or discards"


@dataclass(frozen=True)
class WorktreeService(SessionHooks):
    worktrees: Worktrees
    shells: SandboxShells
    links: LinkedWorktrees
    grants: Grants
    git_settings: GitSettings
    people: People
    projects: Projects
    sessions: Sessions
    held: HeldChanges
    _locks: defaultdict[tuple[int, str], anyio.Lock] = field(
        default_factory=lambda: defaultdict(anyio.Lock)
    )

    def verify(self, ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
        if (branch := ctx.request.worktree) is None:
            return
        if ws.project.kind is not Kind.CODE:
            cause = f"{ws.project.name} is a Crew, in whose folder agentd makes nothing"
            raise Invalid("bad_worktree", cause, "leave out --worktree")
        if not branch.isprintable() or not 0 < len(branch) <= 200:
            cause = f"{branch[:80]!r} cannot be the name of a branch"
            raise Invalid("bad_branch", cause, "choose one like fix/login")
        # The session's guards are on the worktree, and would not hold in the project's checkout.
        for path in (bind.source.path for bind in spec.grants):
            if within(path, ws.project.path) or within(ws.project.path, path):
                shows = "the project's own checkout, which --worktree keeps out of view"
                remedy = "leave the grant out, or install the agent outside the project"
                raise Forbidden("bad_grant", f"{path} would show {shows}", remedy)

    async def enter(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec, run_setup: setup.Runner
    ) -> Workspace:
        """With --worktree, move into that one, making it first if need be."""
        project, branch = ws.project, ctx.request.worktree
        if branch is None:
            if ctx.namespaces and project.kind is Kind.CODE and self.worktrees.of(project.id):
                spec.steps.append(Mask(f"{project.path}/{FOLDER}", "other sessions' worktrees"))
            return ws
        name = worktrees.folder_for(branch)
        note = f"{branch}, in {name}; the project's own checkout is out of view"
        spec.policy_notes["worktree"] = note
        if ctx.live:
            _FOLDER.set(ctx.live.session.record, name)
            if not ctx.live.session.parent:  # who holds the lock, and is waiting for us
                async with self._locks[project.id, branch]:
                    await self._provide(ctx, ws, branch, run_setup)
        elif not self._existing(project, branch):
            spec.notices.append("the worktree is not made yet, so this shows the project's folder")
            return ws
        checkout = Checkout(project.name, f"{project.path}/{name}")
        folder = checkout.open_to_mount(self.projects, spec.resources)
        inside = os.path.relpath(ws.cwd, ws.target)
        inside = inside if tree.is_folder(folder.descriptor, inside) else "."
        cwd = os.path.normpath(f"{folder.path}/{inside}")
        return replace(ws, folder=folder, target=folder.path, cwd=cwd)

    async def ended(self, session: Session) -> None:
        record = session.record
        was_refused = session.failed_to_start and not _FOLDER.get(record)
        if record.request.worktree is None or record.read_only or was_refused:
            return
        person = self.people.by_uid(record.uid)
        project = self.projects.by_id(record.project_id or 0)
        if not (person and project):
            return
        worktree = self.worktrees.find(project.id, record.request.worktree)
        if worktree and not self._users(worktree):
            try:
                await self.remove(person, project, worktree.branch, with_ignored=False)
            except AgentdError as error:
                record.notices.append(f"{error.cause}; {error.remedy}")

    def listing(self, project: Project) -> list[WorktreeInfo]:
        return [
            WorktreeInfo(project.name, w.branch, f"{project.path}/{w.folder}", self._users(w))
            for w in self.worktrees.of(project.id)
        ]

    async def remove(
        self, person: Person, project: Project, branch: str, *, with_ignored: bool = True
    ) -> None:
        if project.role_of(person.uid) in (None, Role.READER):
            cause = f"{person.name} may not change {project.name}"
            raise Forbidden("not_an_editor", cause, "ask its owner or an editor")
        async with self._locks[project.id, branch]:
            if (worktree := self.worktrees.find(project.id, branch)) is None:
                cause = f"{project.name} has no worktree for {branch!r}"
                raise NotFound("no_such_worktree", cause, "see `agentctl worktree list`")
            if why := await self._try_removing(person, project, worktree, with_ignored):
                raise Conflict(
                    "worktree_kept",
                    f"the worktree {project.path}/{worktree.folder} is kept, as {why}",
                    f"once it is clean and merged, `agentctl worktree remove {branch}` removes it",
                )
            self.worktrees.drop(worktree)
            directory.clear(project, self.worktrees)
            await self.held.forget(project.id, f"{project.path}/{worktree.folder}")

    async def remake(
        self, person: Person, project: Project, branch: str, commit: str | None
    ) -> None:
        """For an undo. The next session in it runs the set-up command."""
        async with self._locks[project.id, branch]:
            if not self._existing(project, branch):
                await self._make(person, project, branch, commit)

    async def _try_removing(
        self, person: Person, project: Project, worktree: Worktree, with_ignored: bool
    ) -> str | None:
        if self._users(worktree):
            return "a session is using it"
        path = f"{project.path}/{worktree.folder}"
        async with self._repository(person, project, worktree.branch) as repository:
            if not self._existing(project, worktree.branch):
                await repository.forget(worktree)
                return None
            try:
                held = await self.held.edits(project.id, path)
                for edit in held:
                    if not await _is_in_history(repository, worktree, edit):
                        return _HELD
            except (OSError, Unavailable):
                return _HELD
            stale = {edit.name for edit in held}
            if why := await repository.remove(worktree, stale, with_ignored=with_ignored):
                return why
        await self.held.forget(project.id, path, with_changes=True)
        return None

    async def _provide(
        self, ctx: StartContext, ws: Workspace, branch: str, run_setup: setup.Runner
    ) -> None:
        project = ws.project
        worktree = self._existing(project, branch)
        if ctx.read_only:
            if worktree is None:
                cause = f"there is no worktree for {branch}, and a read-only session makes none"
                raise Forbidden("read_only", cause, "leave out --worktree, or --plan")
            return
        worktree = worktree or await self._make(ctx.person, project, branch)
        if worktree.set_up is None:
            left = b""
            if command := self.worktrees.setup(project.id):
                await run_setup(ctx, ws, command)
                async with self._repository(ctx.person, project, branch) as repository:
                    left = await repository.ignored(worktree)
            self.worktrees.save(replace(worktree, set_up=left))

    async def _make(
        self, person: Person, project: Project, branch: str, commit: str | None = None
    ) -> Worktree:
        lost = self.worktrees.find(project.id, branch)
        worktree = Worktree(project.id, branch, worktrees.folder_for(branch), made_branch=False)
        self.worktrees.save(worktree)  # first, so that a crash leaves nothing unaccounted for
        try:
            async with self._repository(person, project, branch) as repository:
                await repository.check(branch)
                if lost:
                    await repository.forget(lost)
                worktree = replace(worktree, made_branch=not await repository.has_branch(branch))
                await repository.add(worktree, commit)
        except AgentdError:
            self.worktrees.drop(worktree)
            directory.clear(project, self.worktrees)
            raise
        self.worktrees.save(worktree)
        return worktree

    @asynccontextmanager
    async def _repository(
        self, person: Person, project: Project, branch: str
    ) -> AsyncIterator[Repository]:
        """An editor can make git run a filter here, so it gets no more than the session would."""
        with ExitStack() as opened:
            top = project.open(opened)
            link = linked.find(top)
            if not (link or tree.status(top.descriptor, ".git/HEAD")):
                cause = f"{project.name} is not a git repository"
                raise Conflict("no_repository", cause, "run `git init` there, and commit something")
            directory.make(top)
        own = f"{project.path}/.git"
        common, git_dir = (link.common, link.git_dir) if link else (own, own)

        steps: list[Step] = []
        if self.shells.starter.config.namespaces:
            why = "git takes commands from here"
            steps += (Guard(f"{common}/{name}", why) for name in CAN_NAME_COMMANDS)
            others = (other for other in self.worktrees.of(project.id) if other.branch != branch)
            steps += (Mask(f"{project.path}/{w.folder}", "another worktree") for w in others)
        checkout = Checkout(project.name, f"{project.path}/{FOLDER}")
        with ExitStack() as opened:
            repository, _ = self.links.mount(Caller.of(person), common, opened, write=True)
            host = await self.git_settings.of(person, project.path)
            tools, environment = own_git.mounts(person, host, self.grants, opened)
            steps = [repository, *steps, *tools]
            async with self.shells.open(person, checkout, steps, environment, writes=True) as shell:
                yield Repository(shell, project.path, git_dir)

    def _existing(self, project: Project, branch: str) -> Worktree | None:
        worktree = self.worktrees.find(project.id, branch)
        with ExitStack() as opened:
            root = project.open(opened).descriptor
            return worktree if worktree and tree.status(root, worktree.folder) else None

    def _users(self, worktree: Worktree) -> int:
        return sum(
            session.pidfd is not None
            and session.record.project_id == worktree.project
            and _FOLDER.get(session.record) == worktree.folder
            for session in self.sessions.live.values()
        )


async def _is_in_history(repository: Repository, worktree: Worktree, edit: HeldEdit) -> bool:
    """Whether HEAD has the held version, and some commit has the file that it would replace."""
    committed = await repository.committed(worktree, edit.name)
    if edit.is_superseded or edit.mine != (committed and Blob(*committed)):
        return False
    return edit.theirs is None or await repository.was_committed(worktree, edit.name)
