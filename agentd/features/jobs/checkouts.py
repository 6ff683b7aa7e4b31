"""Where an attempt works: in a worktree or a clone of its own, or else in place.

Each method can be called again after a crash at any point, and goes on from what the journal says.
"""

import os
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

import anyio
from anyio.to_thread import run_sync

from agentd.errors import AgentdError, Conflict, NotFound
from agentd.features.jobs import commands
from agentd.features.jobs.clones import Clones
from agentd.features.jobs.journal import Attempt, Failure, OwnCheckout
from agentd.features.jobs.orders import Order
from agentd.features.jobs.remotes import Remote
from agentd.features.jobs.steps import CLONE, WORK, Steps, require_same_project
from agentd.features.workspace.checkout import Checkout
from agentd.features.worktrees.service import WorktreeService
from agentd.history import patches
from agentd.history.manifest import shown
from agentd.history.shell import Overflow
from agentd.history.worktrees import Worktree, folder_for, of_attempt
from agentd.people.slots import Person
from agentd.projects import tree
from agentd.projects.registry import Project
from agentd.protocol.jobs import Artifact, Fault
from agentd.protocol.projects import Kind, Role
from agentd.protocol.sessions import StartSession
from agentd.protocol.text import listed
from agentd.protocol.units import as_size

_MAX_NAMED = 5


@dataclass(frozen=True)
class Checkouts:
    steps: Steps
    worktrees: WorktreeService
    clones: Clones
    _locks: defaultdict[int, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))
    """For each project. Git that adds a worktree stumbles over one that is half there."""

    async def enter(self, attempt: Attempt) -> StartSession:
        """Returns the options for a session that works there."""
        order, options = attempt.order, attempt.order.spec.session
        if order.repo:
            return await self._enter_clone(attempt, Remote.parse(order.repo))
        request = replace(options, project=order.project)
        if WORK not in attempt.steps and (attempt.checkout or self._may_have_worktree(order)):
            await self._make_worktree(attempt)
        if checkout := attempt.checkout:
            return replace(request, worktree=checkout.name, checkpoint=bool(options.checkpoint))
        if order.spec.push:
            cause = f"it has no worktree of its own in {order.project}, and so nothing to push"
            remedy = "--push is for an editor, in a git repository that has a commit"
            raise Conflict("cannot_push", cause, remedy)
        if options.checkpoint is None:
            return replace(request, checkpoint=self.clones.config.settings.checkpoints.enabled)
        return request

    async def take_patch(self, attempt: Attempt) -> None:
        """Of the work alone, so call it before any later step. Raises Failure if there is none."""
        checkout, spec = attempt.checkout, attempt.order.spec
        if not checkout or checkout.commit or spec.session.plan or spec.channel:
            return
        if checkout.why_kept is None:
            try:
                await self._store_patch(attempt, checkout)
            except Overflow:
                checkout.why_kept = f"its patch would be over {as_size(patches.MAX_SIZE)}"
            except (AgentdError, OSError) as error:
                if self.steps.sessions.is_closing:
                    await anyio.sleep_forever()  # the next daemon goes on
                checkout.why_kept = f"no patch could be taken: {error}"
            self.steps.journal.save(attempt)
        if checkout.commit is None:
            fault = Fault("no_patch", str(checkout.why_kept), self._where_kept(attempt, checkout))
            raise Failure(fault, retryable=False)

    async def leave(self, attempt: Attempt) -> None:
        """Remove its own checkout, unless that has work which no patch has."""
        checkout, order = attempt.checkout, attempt.order
        assert checkout
        self.steps.journal.save(attempt)  # with its outcome, so that no step starts from now on
        if WORK in attempt.steps:
            with suppress(Failure):  # it has failed already
                await self.take_patch(attempt)
        if why := checkout.why_kept:
            attempt.notice(
                f"not all its work is in a patch, as {why}; {self._where_kept(attempt, checkout)}"
            )
        if order.repo:
            person = self.steps.people.by_uid(order.uid)
            await self.clones.remove(person, checkout.name, keep=bool(why))
        elif not why:
            project = self._project(order)
            async with self._locks[project.id]:
                await self.worktrees.delete(self._writer(order, project), project, checkout.name)

    def _may_have_worktree(self, order: Order) -> bool:
        """Not a job that only reads, nor one that is told to work in some other worktree."""
        with ExitStack() as opened, suppress(AgentdError):  # admission has the better message
            if not tree.status(self._project(order).open(opened).descriptor, ".git"):
                return False
        request = replace(order.spec.session, project=order.project, name=None)
        starter, caller = self.steps.asks.pipeline.starter, self.steps.caller(order)
        with starter.dry_run(caller, request, channel=order.spec.channel) as (ctx, _):
            require_same_project(order, ctx)
            assert ctx.project
            return (
                ctx.project.kind is Kind.CODE
                and not ctx.read_only
                and self.worktrees.follow_cwd(ctx).request.worktree is None
            )

    async def _make_worktree(self, attempt: Attempt) -> None:
        order, was_begun = attempt.order, attempt.checkout is not None
        checkout = self._note(attempt, of_attempt(*attempt.key))
        if checkout.base:
            return None
        project = self._project(order)
        person = self.steps.caller(order).require_person()
        async with self._locks[project.id]:
            if attempt.cancelled:
                raise Failure(attempt.cancelled, retryable=False)
            try:
                if was_begun:
                    await self.worktrees.delete(person, project, checkout.name)
                attempt.notice(*await self.worktrees.remake(person, project, checkout.name, None))
            except Conflict as error:
                if error.code != "no_repository":
                    raise
                attempt.checkout = None
                return attempt.notice(f"it worked in the project's own folder, as {error.cause}")
        await self._note_base(attempt, checkout, person)

    async def _enter_clone(self, attempt: Attempt, remote: Remote) -> StartSession:
        order = attempt.order
        checkout = self._note(attempt, _clone_name(order))
        request = replace(order.spec.session, project=checkout.name, cwd=None, checkpoint=False)
        if checkout.base is None:
            person = self.steps.caller(order).require_person()
            project = self.clones.register(person, checkout.name, remote)
            await self.steps.run(attempt, CLONE, commands.clone(request, remote))
            self.clones.move_down(person, project, remote)
            await self._note_base(attempt, checkout, person)
        return request

    def _note(self, attempt: Attempt, name: str) -> OwnCheckout:
        if attempt.checkout is None:
            attempt.checkout = OwnCheckout(name)
            self.steps.journal.save(attempt)
        return attempt.checkout

    async def _note_base(self, attempt: Attempt, checkout: OwnCheckout, person: Person) -> None:
        project = self._project(attempt.order)
        worktree = self._worktree(project, checkout)
        async with self.worktrees.repositories.inside(person, project, worktree) as repository:
            checkout.base = await patches.head(repository, worktree)
        if checkout.base is None:
            cause = f"{project.clone_of or project.name} has no commit on its default branch"
            raise Conflict("no_repository", cause, "push one, or name a branch as in URL#BRANCH")
        self.steps.journal.save(attempt)

    async def _store_patch(self, attempt: Attempt, checkout: OwnCheckout) -> None:
        assert checkout.base
        order, repositories = attempt.order, self.worktrees.repositories
        project = self._project(order)
        writer, worktree = self._writer(order, project), self._worktree(project, checkout)
        author = self.steps.people.by_uid(order.uid) or writer
        path = os.path.normpath(f"{project.path}/{worktree.folder}")
        with ExitStack() as opened:
            folder = Checkout(project.name, path).open(self.worktrees.projects, opened)
            hidden = repositories.hidden_in(author, project, folder, order.spec.session.hide)
        edits = await self.worktrees.held.edits(project.id, path)
        held = {e.name: (e.mine.content, e.mine.mode) if e.mine else None for e in edits}
        message = ": ".join(filter(None, (f"Job {order.job}", order.spec.session.name)))
        signature = patches.Signature(message, author.git_name, author.git_email)
        async with repositories.inside(writer, project, worktree) as repository:
            patch = await patches.take(repository, worktree, checkout.base, held, hidden, signature)
        await run_sync(self.steps.artifacts.write, *attempt.key, Artifact.PATCH, patch.text)
        await run_sync(self.steps.artifacts.sync, *attempt.key, Artifact.PATCH)
        if guarded := sorted({shown(os.fsencode(name)) for name in held} - {*patch.ignored}):
            attempt.notice(f"the patch changes guarded files, so read it first: {_some(guarded)}")
        if patch.ignored:
            attempt.notice(f"the patch leaves out what git ignores: {_some(patch.ignored)}")
        checkout.commit, checkout.files_changed = patch.commit, patch.files
        checkout.why_kept = patch.lacks

    def _project(self, order: Order) -> Project:
        if order.repo:
            project = self.clones.find(_clone_name(order))
        elif order.project_id is None:
            project = self.worktrees.projects.named(order.project or "")
        else:
            project = self.worktrees.projects.by_id(order.project_id)
        if project is None:
            remedy = "`git worktree list` shows what is left in its folder"
            raise NotFound("no_such_project", f"{order.project} has been removed", remedy)
        return project

    def _worktree(self, project: Project, checkout: OwnCheckout) -> Worktree:
        folder = "." if project.clone_of else folder_for(checkout.name)
        found = self.worktrees.worktrees.find(project.id, checkout.name)
        return found or Worktree(project.id, checkout.name, folder, made_branch=False)

    def _writer(self, order: Order, project: Project) -> Person:
        """Whose git clears up: the owner's, if the job's person has lost their role meanwhile."""
        may_write = project.role_of(order.uid) in (Role.OWNER, Role.EDITOR)
        if person := self.steps.people.by_uid(order.uid if may_write else project.owner):
            return person
        raise NotFound("no_such_person", "its person has been removed", "submit it as another")

    def _where_kept(self, attempt: Attempt, checkout: OwnCheckout) -> str:
        if attempt.order.repo:
            return f"the clone is kept as {self.clones.kept_at(checkout.name)}, in your sessions"
        where = f"-p {attempt.order.project}"
        return (
            f"the worktree is kept: `agentctl run {where} --worktree {checkout.name}` opens it, and"
            f" `agentctl worktree discard {where} {checkout.name}` removes it"
        )


def _clone_name(order: Order) -> str:
    assert order.repo
    return f"{Remote.parse(order.repo).name}-{of_attempt(order.job, order.attempt)}"


def _some(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return listed([*names[:_MAX_NAMED], *[f"{more} more"] * (more > 0)])
