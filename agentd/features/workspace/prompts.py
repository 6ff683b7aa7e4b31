"""The project's prompt: which one a session gets, and whether AGENTS.md carries it."""

import errno
from dataclasses import replace

from agentd.agents.catalog import Catalog
from agentd.agents.instructions import Prompt
from agentd.errors import Invalid
from agentd.features.workspace import crews, guard_rules
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.git_filter import GitFilter
from agentd.features.workspace.git_runner import GitRunner
from agentd.features.workspace.leases import SessionLeases
from agentd.projects import guard_mounts, tree
from agentd.projects.git import index
from agentd.projects.leases import LeaseManager, blocks
from agentd.projects.registry import Projects
from agentd.projects.settings import MAX_PROMPT, checked_prompt
from agentd.protocol.sharing import Mode, Route
from agentd.sessions.records import Purpose
from agentd.sessions.start import SandboxSpec, StartContext, Workspace
from agentd.settings import Config

_WHERE = (
    "The project is in `project/`. This folder is your own scratch space, and nobody else sees it."
)
_ORIENTATION = {
    Mode.BUILDER: f"{_WHERE} You are in Builder mode: make your changes in `project/`.",
    Mode.RUN: f"{_WHERE} You are in Run mode: `project/` is read-only.",
}
_CREWS_OWN = "What follows is `project/AGENTS.md`. Its paths are relative to `project/`."


class Prompts:
    def __init__(
        self,
        config: Config,
        projects: Projects,
        catalog: Catalog,
        leases: SessionLeases,
        git_filter: GitFilter,
        git: GitRunner,
    ) -> None:
        self._config = config
        self._projects = projects
        self._catalog = catalog
        self._leases = leases
        self._git_filter = git_filter
        self._git = git

    async def provide(self, ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> Prompt:
        settings = self._projects.settings.of(ws.project.id)
        if mode := crews.mode_of(ctx):
            text = f"{settings.prompt_for(mode)}\n\n{_ORIENTATION[mode]}".lstrip()
            try:
                if own := self._crews_own(ctx, ws, room=MAX_PROMPT - len(text.encode())):
                    text += f"\n\n{_CREWS_OWN}\n\n{own}"
            except OSError as error:
                spec.notices.append(f"the Crew's {blocks.NAME} is left out: {error.strerror}")
            return Prompt(text, in_file=True)
        if ctx.purpose is Purpose.EXEC or not (text := settings.prompt_for(None)):
            return Prompt()
        if settings.route(private_daemon=self._config.private) is Route.PRIVATE:
            spec.policy_notes["prompt"] = "sent privately; nothing is written"
            return Prompt(text)
        if not ctx.live:
            spec.policy_notes["prompt"] = "a leased block in AGENTS.md"
            return Prompt(text)
        # Guarding AGENTS.md itself is meant against agents, not against the owner's prompt.
        protected = (path for path in settings.protect if path != blocks.NAME)
        hidden = guard_rules.hidden_in_session(ctx, ws, self._projects)
        closed = (*protected, *hidden.hide, *hidden.inner_projects)
        if obstacle := await self._lease(ws, ctx.live.session.id, text, closed):
            spec.notices.append(f"the prompt goes the private way, not in AGENTS.md: {obstacle}")
        return Prompt(text, in_file=not obstacle)

    def _crews_own(self, ctx: StartContext, ws: Workspace, room: int) -> str:
        """The folder's AGENTS.md, which lies below the working folder, where no CLI looks."""
        root = ws.folder.descriptor
        if not tree.status(root, blocks.NAME):
            return ""
        path = tree.resolve(root, blocks.NAME).path
        # A link must not show a guest what the session itself could not read.
        if path is None or not path.lower().endswith(".md") or ".env." in path:
            raise OSError(errno.EPERM, "it links to something other than Markdown in the project")
        hidden = replace(guard_rules.hidden_in_session(ctx, ws, self._projects), hide_secrets=False)
        if any(tree.under(path, real) for real in guard_mounts.hidden_paths(root, hidden)):
            raise OSError(errno.EPERM, "it is hidden in this session")
        try:
            return checked_prompt(tree.read(root, path, max(room, 0)).decode("utf-8-sig"))
        except (UnicodeDecodeError, Invalid):
            raise OSError(errno.EILSEQ, "it is not UTF-8 text") from None

    async def _lease(
        self, ws: Workspace, session: str, text: str, closed: tuple[str, ...]
    ) -> str | None:
        """Take the block lease, or say what is in the way."""
        checkout, root = Checkout.of(ws), ws.folder.descriptor
        leases = self._leases.of(ws)
        declared = (path for profile in self._catalog.all() for path in profile.project.guard)
        off_limits = [tree.resolve(root, path).path for path in (".git", *declared, *closed)]

        def may_write(path: str) -> bool:
            return not any(tree.under(path, other) for other in off_limits if other)

        async with self._leases.locks[checkout]:
            before = _inodes(leases, root)
            try:
                token = leases.acquire_block(
                    session,
                    text,
                    may_write,
                    lambda entry: self._git_filter.refresh(checkout, entry),
                )
            except OSError as error:
                return str(error.strerror)
            self._git_filter.refresh(checkout)
            for path, _ in _inodes(leases, root) - before:
                said = await self._git.run(checkout, index.forget_size(path), writes=True)
                if index.has_own_filter(said):
                    leases.release(token)
                    self._git_filter.refresh(checkout)
                    return "the repository has a git filter for it, which would commit the block"
        return None


def _inodes(leases: LeaseManager, root: int) -> set[tuple[str, int]]:
    """Each write of ours makes a new file."""
    found = ((entry.path, tree.status(root, entry.path)) for entry in leases.block_entries())
    return {(path, info.st_ino) for path, info in found if info}
