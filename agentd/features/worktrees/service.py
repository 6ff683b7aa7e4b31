"""`--worktree`: a checkout of its own for a session, which goes once nothing in it can be lost."""

import os
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import anyio

from agentd.confine.plan import Mask
from agentd.errors import AgentdError, Conflict, Forbidden, Invalid, NotFound, Unavailable
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.held_changes import HeldChanges
from agentd.features.worktrees import directory, setup
from agentd.features.worktrees.repositories import Repositories
from agentd.history import worktree_contents, worktrees
from agentd.history.worktrees import FOLDER, Repository, Worktree, Worktrees
from agentd.people.callers import Caller
from agentd.people.slots import People, Person
from agentd.projects import tree
from agentd.projects.folders import within
from agentd.projects.held.entries import Blob
from agentd.projects.held.folders import HeldEdit
from agentd.projects.registry import Project, Projects
from agentd.protocol.history import WorktreeDiscarded, WorktreeInfo
from agentd.protocol.projects import Kind, Role
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Note
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

STATE_TIMEOUT = 5.0
"""For a whole listing. What one person leaves in a worktree can make git wait for ever."""

_FOLDER = Note("worktree", str)

_HELD = "it has held changes that are not committed, which `agentctl trust` applies or discards"
_DIRTY = "it has changes that are not committed"


class _Kept(Exception):
    def __init__(self, why: str, remedy: str | None = None) -> None:
        super().__init__(why)
        self.remedy = remedy


def _keep_if(reason: str | None) -> None:
    if reason:
        raise _Kept(reason)


@dataclass(frozen=True)
class WorktreeService(SessionHooks):
    worktrees: Worktrees
    repositories: Repositories
    people: People
    projects: Projects
    sessions: Sessions
    held: HeldChanges
    _locks: defaultdict[tuple[int, str], anyio.Lock] = field(
        default_factory=lambda: defaultdict(anyio.Lock)
    )

    def follow_cwd(self, ctx: StartContext) -> StartContext:
        """A start from within a worktree's folder works in that worktree."""
        assert ctx.project
        request, top = ctx.request, ctx.project.path
        cwd = os.path.normpath(request.cwd or top)
        if not within(cwd, f"{top}/{FOLDER}"):
            return ctx
        made = self.worktrees.of(ctx.project.id)
        here = next((w for w in made if within(cwd, f"{top}/{w.folder}")), None)
        branch = here.branch if here and request.worktree is None else request.worktree
        cwd = top + cwd.removeprefix(f"{top}/{here.folder}") if here else top
        request = replace(request, worktree=branch, cwd=cwd)
        if ctx.live:
            ctx.live.session.record.request = request
        return replace(ctx, request=request)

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
                    await self._provide(ctx, ws, spec, branch, run_setup)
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
        if worktrees.is_of_attempt(record.request.worktree):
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

    async def listing(
        self, caller: Caller, projects: Iterable[Project], *, with_state: bool, only_used: bool
    ) -> list[WorktreeInfo]:
        found, deadline = [], anyio.current_time() + (STATE_TIMEOUT if with_state else 0)
        for project in projects:
            found += await self._listing(caller, project, deadline, only_used=only_used)
        return found

    async def _listing(
        self, caller: Caller, project: Project, deadline: float, *, only_used: bool
    ) -> list[WorktreeInfo]:
        """With the state of those that git has answered for by the deadline."""
        wanted = [w for w in self.worktrees.of(project.id) if self._users(w) or not only_used]
        found = {each.branch: self._info(project, each) for each in wanted}
        person = caller.person if project.role_of(caller.uid) else self.people.by_uid(project.owner)
        if person and wanted and (left := deadline - anyio.current_time()) > 0:
            with suppress(AgentdError):
                async with self.repositories.reading(person, project, left) as repository:
                    for each in wanted:
                        with suppress(Unavailable, OSError):
                            stale = await self._stale(repository, project, each)
                            dirty = stale is None or await repository.is_dirty(each, stale)
                            ahead = await repository.ahead(each)
                            found[each.branch] = replace(
                                found[each.branch], dirty=dirty, ahead=ahead
                            )
        return list(found.values())

    async def why_unfinished(self, person: Person, project: Project, branch: str) -> str | None:
        """What a merge of the branch would leave behind."""
        worktree = self._to_change(person, project, branch)
        if not self._existing(project, branch):
            return None
        async with self.repositories.reading(person, project) as repository:
            if (stale := await self._stale(repository, project, worktree)) is None:
                return _HELD
            if await repository.is_dirty(worktree, stale):
                return _DIRTY
            is_elsewhere = len(await repository.tips(worktree)) > 1
            return "its worktree has another commit checked out" if is_elsewhere else None

    async def remove(
        self, person: Person, project: Project, branch: str, *, with_ignored: bool = True
    ) -> None:
        """Only if it is clean and merged."""
        name = shlex.quote(branch)
        remedy = f"`agentctl worktree merge {name}` brings it in, and `discard` drops it"
        async with self._removing(person, project, branch, remedy) as (repository, worktree):
            if self._existing(project, branch):
                stale = await self._stale(repository, project, worktree)
                if stale is None:
                    raise _Kept(_HELD)
                if await repository.ahead(worktree):
                    raise _Kept("it has commits that the project's own checkout has not merged")
                if await repository.is_dirty(worktree, stale):
                    raise _Kept(_DIRTY)
                _keep_if(await repository.unsaved_in_submodules(worktree))
                if not with_ignored and (why := await repository.unsaved_ignored(worktree)):
                    raise _Kept(why, f"`agentctl worktree remove {name}` removes it with them")

    async def discard(
        self, person: Person, project: Project, branch: str, *, force: bool
    ) -> WorktreeDiscarded:
        """Whatever git can hold of it goes under a ref. Only with `force` is anything else lost."""
        remedy = f"save that, or let it go with `agentctl worktree discard --force {branch}`"
        async with self._removing(person, project, branch, remedy) as (repository, worktree):
            if not self._existing(project, branch):
                return WorktreeDiscarded(None)
            stale = await self._stale(repository, project, worktree)
            checkout = Checkout(project.name, f"{project.path}/{worktree.folder}")
            with ExitStack() as opened:
                folder = checkout.open(self.projects, opened)
                hidden = self.repositories.hidden_in(person, project, folder)
            if not force:
                for path in hidden:  # under a ref, any session could read it
                    if await repository.has_changes_in(worktree, path):
                        raise _Kept(f"the changes to {path}, which is hidden, would be lost")
                _keep_if(_HELD if stale is None else None)
                _keep_if(await repository.unsaved_in_submodules(worktree))
                _keep_if(await repository.unsaved_ignored(worktree))
                for nested in await worktree_contents.nested_repositories(repository, worktree):
                    raise _Kept(f"the repository {nested} in it would be lost")
            held = [edit.name for edit in await self.held.edits(project.id, folder.path)]
            ref = await worktree_contents.save(repository, worktree, [*held, *hidden])
            return WorktreeDiscarded(ref)

    async def remake(
        self, person: Person, project: Project, branch: str, commit: str | None
    ) -> list[str]:
        """For an undo or a job. The next session runs the set-up command. Returns notices."""
        notices: list[str] = []
        async with self._locks[project.id, branch]:
            if not self._existing(project, branch):
                await self._make(person, project, branch, commit, notices)
        return notices

    async def delete(self, person: Person, project: Project, name: str) -> None:
        """A job's own, with all that is in it, however much of it a crash has left."""
        worktree = Worktree(project.id, name, worktrees.folder_for(name), made_branch=False)
        async with self._locks[project.id, name]:
            if self._users(worktree):
                raise Conflict("worktree_kept", "a session is using it", "stop that")
            async with self.repositories.changing(person, project, name) as repository:
                await repository.delete(worktree)
            await self.held.forget(project.id, repository.path(worktree), with_changes=True)
            self.worktrees.drop(worktree)
            directory.clear(project, self.worktrees)

    @asynccontextmanager
    async def _removing(
        self, person: Person, project: Project, branch: str, remedy: str
    ) -> AsyncIterator[tuple[Repository, Worktree]]:
        """The worktree is removed after the block, unless that raises."""
        async with self._locks[project.id, branch]:
            worktree = self._to_change(person, project, branch)
            path = f"{project.path}/{worktree.folder}"
            try:
                if self._users(worktree):
                    raise _Kept("a session is using it", "stop it; `agentctl ps` shows yours")
                async with self.repositories.changing(person, project, branch) as repository:
                    yield repository, worktree
                    if was_there := bool(self._existing(project, branch)):
                        _keep_if(await repository.remove(worktree))
                    else:
                        await repository.forget(worktree)
            except _Kept as kept:
                cause = f"the worktree {path} is kept, as {kept}"
                raise Conflict("worktree_kept", cause, kept.remedy or remedy) from None
            except (Unavailable, OSError) as error:
                cause = f"the worktree {path} is kept, as git could not check it ({error})"
                raise Conflict("worktree_kept", cause, "mend that there, and try again") from None
            self.worktrees.drop(worktree)
            directory.clear(project, self.worktrees)
            await self.held.forget(project.id, path, with_changes=was_there)

    def _to_change(self, person: Person, project: Project, branch: str) -> Worktree:
        if project.role_of(person.uid) in (None, Role.READER):
            cause = f"{person.name} may not change {project.name}"
            raise Forbidden("not_an_editor", cause, "ask its owner or an editor")
        if (worktree := self.worktrees.find(project.id, branch)) is None:
            cause = f"{project.name} has no worktree for {branch!r}"
            raise NotFound("no_such_worktree", cause, "see `agentctl worktree list`")
        return worktree

    async def _stale(
        self, repository: Repository, project: Project, worktree: Worktree
    ) -> set[str] | None:
        """The files with held changes, or None unless each of those is committed."""
        with suppress(OSError, Unavailable):
            held = await self.held.edits(project.id, f"{project.path}/{worktree.folder}")
            if all([await _is_in_history(repository, worktree, edit) for edit in held]):
                return {edit.name for edit in held}
        return None

    async def _provide(
        self,
        ctx: StartContext,
        ws: Workspace,
        spec: SandboxSpec,
        branch: str,
        run_setup: setup.Runner,
    ) -> None:
        project, person = ws.project, ctx.person
        worktree = self._existing(project, branch)
        if ctx.read_only:
            if worktree is None:
                cause = f"there is no worktree for {branch}, and a read-only session makes none"
                raise Forbidden("read_only", cause, "leave out --worktree, or --plan")
            return
        worktree = worktree or await self._make(person, project, branch, None, spec.notices)
        if worktree.set_up is None:
            left, has_more = b"", True
            try:
                has_more = await self.repositories.copy_included(person, project, worktree)
            except Unavailable as error:
                included = worktree_contents.INCLUDE
                spec.notices.append(f"not all that {included} names is copied: {error.cause}")
            if command := self.worktrees.setup(project.id):
                await run_setup(ctx, ws, command)
            if has_more or command:
                async with self.repositories.changing(person, project, branch) as repository:
                    left = await repository.finish_setup(worktree)
            self.worktrees.save(replace(worktree, set_up=left))

    async def _make(
        self, person: Person, project: Project, branch: str, commit: str | None, notices: list[str]
    ) -> Worktree:
        lost = self.worktrees.find(project.id, branch)
        worktree = Worktree(project.id, branch, worktrees.folder_for(branch), made_branch=False)
        self.worktrees.save(worktree)  # first, so that a crash leaves nothing unaccounted for
        try:
            async with self.repositories.changing(person, project, branch) as repository:
                await repository.check(branch)
                if lost:
                    await repository.forget(lost)
                if not (worktrees.is_of_attempt(branch) or await repository.has_branch(branch)):
                    worktree = replace(worktree, made_branch=True)
                await repository.add(worktree, commit)
        except AgentdError:
            self.worktrees.drop(worktree)
            directory.clear(project, self.worktrees)
            raise
        self.worktrees.save(worktree)
        with ExitStack() as opened:
            root = project.open(opened).descriptor
            has_submodules = tree.status(root, f"{worktree.folder}/.gitmodules")
        if has_submodules:
            async with self.repositories.changing(person, project, branch) as repository:
                notices += await worktree_contents.clone_submodules(repository, worktree)
        return worktree

    def _info(self, project: Project, worktree: Worktree) -> WorktreeInfo:
        path = f"{project.path}/{worktree.folder}"
        return WorktreeInfo(project.name, worktree.branch, path, self._users(worktree))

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
