"""`--worktree`: a checkout of its own for a session, which goes once nothing in it can be lost."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import anyio

from agentd.confine.plan import Bind, Guard
from agentd.errors import AgentdError, Conflict, Forbidden, Invalid, NotFound
from agentd.history import worktrees
from agentd.history.worktrees import FOLDER, Repository, Worktree, Worktrees
from agentd.kernel.beneath import closing, make_folders, openat2, read_file, write_file
from agentd.operations.history.workbench import Workbenches, enter
from agentd.people.slots import People, Person
from agentd.projects import linked, tree
from agentd.projects.folders import Opened, within
from agentd.projects.registry import Project, Projects
from agentd.protocol.history import WorktreeInfo
from agentd.protocol.projects import Kind, Role
from agentd.sessions.capture import capture
from agentd.sessions.folder.places import Place
from agentd.sessions.linked import TAKES_ORDERS_FROM, LinkedWorktrees
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session
from agentd.sessions.start import Participant, Start
from agentd.sessions.table import Sessions

SETUP_PATIENCE = 1800.0
REMOVAL_PATIENCE = 60.0


@dataclass(frozen=True)
class OwnWorktrees(Participant):
    worktrees: Worktrees
    workbenches: Workbenches
    links: LinkedWorktrees
    people: People
    projects: Projects
    sessions: Sessions
    _locks: defaultdict[tuple[int, str], anyio.Lock] = field(
        default_factory=lambda: defaultdict(anyio.Lock)
    )

    async def prepare(self, start: Start) -> None:
        if start.workplace is None:
            return
        project, branch = start.workplace.project, start.request.worktree
        if branch is None:
            if start.namespaces and not start.read_only and self.worktrees.of(project.id):
                start.steps.append(Guard(f"{project.path}/{FOLDER}", "other sessions' worktrees"))
            return
        _check(start, project, branch)
        folder = worktrees.folder_for(branch)
        start.terms["worktree"] = (
            f"{branch}, in {folder}; the project's own checkout is out of view"
        )
        if start.session and "worktree" not in start.session.record.notes:
            start.session.record.notes["worktree"] = folder
            async with self._locks[project.id, branch]:
                await self._provide(start, project, branch)
        elif start.dry and not self._existing(project, branch):
            start.notices.append("the worktree is not made yet, so this shows the project's folder")
            return
        inside = os.path.relpath(start.cwd, start.workplace.target)
        enter(start, Place(project.name, f"{project.path}/{folder}"), self.projects)
        if tree.is_folder(start.workplace.folder.descriptor, inside):
            start.cwd = os.path.normpath(f"{start.cwd}/{inside}")

    async def ended(self, session: Session) -> None:
        record = session.record
        person = self.people.by_uid(record.uid)
        project = self.projects.by_id(record.project_id or 0)
        if not (person and project and record.request.worktree) or record.read_only:
            return
        worktree = self.worktrees.find(project.id, record.request.worktree)
        if worktree and not self._users(worktree):
            try:
                await self.remove(person, project, worktree.branch)
            except AgentdError as error:
                record.notices.append(f"{error.cause}; {error.remedy}")

    def listing(self, project: Project) -> list[WorktreeInfo]:
        return [
            WorktreeInfo(project.name, w.branch, f"{project.path}/{w.folder}", self._users(w))
            for w in self.worktrees.of(project.id)
        ]

    async def remove(self, person: Person, project: Project, branch: str) -> None:
        if project.role_of(person.uid) in (None, Role.READER):
            cause = f"{person.name} may not change {project.name}"
            raise Forbidden("not_an_editor", cause, "ask its owner or an editor")
        async with self._locks[project.id, branch]:
            if (worktree := self.worktrees.find(project.id, branch)) is None:
                cause = f"{project.name} has no worktree for {branch!r}"
                raise NotFound("no_such_worktree", cause, "see `agentctl worktree list`")
            if why := await self._try_removing(person, project, worktree):
                raise Conflict(
                    "worktree_kept",
                    f"the worktree {project.path}/{worktree.folder} is kept, as {why}",
                    f"once it is clean and merged, `agentctl worktree remove {branch}` removes it",
                )
            self.worktrees.drop(worktree)
            self._clear_nest(project)

    async def _try_removing(
        self, person: Person, project: Project, worktree: Worktree
    ) -> str | None:
        if self._users(worktree):
            return "a session is using it"
        with anyio.move_on_after(REMOVAL_PATIENCE):
            async with self._repository(person, project) as repository:
                if self._existing(project, worktree.branch):
                    return await repository.remove(worktree)
                await repository.forget(worktree)
                return None
        return f"git took over {REMOVAL_PATIENCE:g} s"

    async def _provide(self, start: Start, project: Project, branch: str) -> None:
        worktree = self._existing(project, branch)
        if start.read_only:
            if worktree is None:
                cause = f"there is no worktree for {branch}, and a read-only session makes none"
                raise Forbidden("read_only", cause, "leave out --worktree, or --plan")
            return
        worktree = worktree or await self._make(start.person, project, branch)
        if not worktree.ready:
            if command := self.worktrees.setup(project.id):
                await self._set_up(start, worktree, command)
            self.worktrees.save(replace(worktree, ready=True))

    async def _make(self, person: Person, project: Project, branch: str) -> Worktree:
        async with self._repository(person, project) as repository:
            await repository.check(branch)
            if lost := self.worktrees.find(project.id, branch):
                await repository.forget(lost)
            made_branch = not await repository.has_branch(branch)
            worktree = Worktree(
                project.id, branch, worktrees.folder_for(branch), made_branch, False
            )
            self.worktrees.save(worktree)  # first, so that a crash leaves nothing unaccounted for
            try:
                self._make_nest(project)
                await repository.add(worktree)
            except AgentdError:
                self.worktrees.drop(worktree)
                self._clear_nest(project)
                raise
        return worktree

    async def _set_up(self, start: Start, worktree: Worktree, command: str) -> None:
        """As a session like the one that is starting, with its guards, network and limits."""

        async def join(setup: Start) -> None:
            assert setup.session
            setup.session.record.notes["worktree"] = worktree.folder

        assert start.workplace
        request = replace(
            start.request,
            project=start.workplace.project.name,
            cwd=None,
            agent="shell",
            name=None,
            argv=("sh", "-c", f"exec 2>&1\n{command}"),
            terminal=False,
            timeout=SETUP_PATIENCE,
            account=None,
            checkpoint=False,
        )
        starter = self.workbenches.starter
        result = await capture(
            await starter.start(start.caller, request, Purpose.EXEC, before=join)
        )
        if result.exit_code:
            last_words = " | ".join(result.stdout.decode(errors="replace").splitlines()[-5:])
            cause = f"the set-up command exited with status {result.exit_code}: {last_words[-600:]}"
            remedy = "mend it with `agentctl worktree setup`; it has this session's --allow-host"
            raise Conflict("setup_failed", cause, remedy)

    @asynccontextmanager
    async def _repository(self, person: Person, project: Project) -> AsyncIterator[Repository]:
        async def furnish(start: Start) -> None:
            assert start.workplace
            common = f"{project.path}/.git"
            if link := linked.find(start.workplace.folder):
                start.steps.append(self.links.mount(start, link))
                common = link.common
            for name in TAKES_ORDERS_FROM if start.namespaces else ():
                start.steps.append(Guard(f"{common}/{name}", "git takes commands from here"))

        async with self.workbenches.open(
            person, Place(project.name), furnish, writes=True
        ) as shell:
            yield Repository(shell)

    def _existing(self, project: Project, branch: str) -> Worktree | None:
        worktree = self.worktrees.find(project.id, branch)
        with ExitStack() as opened:
            root = project.open(opened).descriptor
            return worktree if worktree and tree.status(root, worktree.folder) else None

    def _users(self, worktree: Worktree) -> int:
        return sum(
            session.pidfd is not None
            and session.record.project_id == worktree.project
            and session.record.notes.get("worktree") == worktree.folder
            for session in self.sessions.live.values()
        )

    def _make_nest(self, project: Project) -> None:
        with ExitStack() as opened:
            top = project.open(opened)
            try:
                _make_ignored_folder(top)
            except OSError as error:
                cause = f"cannot make {FOLDER} in the project: {error.strerror}"
                raise Conflict("cannot_add_worktree", cause, "clear its way") from error

    def _clear_nest(self, project: Project) -> None:
        if self.worktrees.of(project.id):
            return
        with ExitStack() as opened, suppress(OSError):
            root = project.open(opened).descriptor
            ignore = f"{FOLDER}/.gitignore"
            only_ours = tree.children(root, FOLDER) == [(ignore, False)]
            if only_ours and read_file(root, ignore, 1000) == worktrees.IGNORE:
                with closing(openat2(root, FOLDER, os.O_PATH)) as nest:
                    os.unlink(".gitignore", dir_fd=nest)
                os.rmdir(FOLDER, dir_fd=root)


def _make_ignored_folder(top: Opened) -> None:
    owner = top.owner.uid, top.owner.gid
    mode = top.info.st_mode & 0o2777
    with (
        closing(make_folders(top.descriptor, FOLDER, owner, mode)) as nest,
        suppress(FileExistsError),
    ):
        write_file(nest, ".gitignore", worktrees.IGNORE, owner, 0o644, replace=False)


def _check(start: Start, project: Project, branch: str) -> None:
    if project.kind is not Kind.CODE:
        cause = f"{project.name} is a Crew, in whose folder agentd makes nothing"
        raise Invalid("bad_worktree", cause, "leave out --worktree")
    if not branch.isprintable() or not 0 < len(branch) <= 200:
        cause = f"{branch[:80]!r} cannot be the name of a branch"
        raise Invalid("bad_branch", cause, "choose one like fix/login")
    # The session's guards are laid on the worktree, and would not hold in the project's checkout.
    for path in (step.source.path for step in start.steps if isinstance(step, Bind)):
        if within(path, project.path) or within(project.path, path):
            cause = (
                f"{path} would show the project's own checkout, which --worktree keeps out of view"
            )
            raise Forbidden("bad_grant", cause, "leave the grant out")
