"""Leases in the life of sessions: whatever one held goes back when it ends, or has ended."""

import sqlite3
from collections import defaultdict
from contextlib import ExitStack

import anyio
import anyio.abc
import structlog

from agentd.errors import AgentdError, Conflict, NotFound
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.git_runner import GitRunner
from agentd.projects.git import index
from agentd.projects.leases import Journal, LeaseKind, LeaseManager
from agentd.projects.registry import Projects
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import StartContext, Workspace

FIRST_RETRY, MAX_RETRY = 0.1, 30.0

log = structlog.get_logger()


class SessionLeases(SessionHooks, Service):
    def __init__(
        self,
        journal: Journal,
        projects: Projects,
        sessions: Sessions,
        git: GitRunner,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self.journal = journal
        self.locks: defaultdict[Checkout, anyio.Lock] = defaultdict(anyio.Lock)
        """Held from a change of the block until git has been told of it."""
        self._projects = projects
        self._sessions = sessions
        self._git = git
        self._tasks = tasks
        self._retrying: set[Checkout] = set()

    def of(self, ws: Workspace) -> LeaseManager:
        key = Checkout.of(ws).key
        return LeaseManager(self.journal, key, ws.folder.descriptor)

    def hold_folder(
        self, ctx: StartContext, ws: Workspace, path: str, kind: LeaseKind = LeaseKind.FOLDER
    ) -> None:
        """Have a folder at `path` for as long as the session lives."""
        if not ctx.live:
            return
        try:
            self.of(ws).acquire_folder(ctx.live.session.id, path, kind)
        except OSError as error:
            cause = f"cannot make the folder {path} in the project: {error.strerror}"
            raise Conflict("cannot_lease", cause, "make it yourself, or clear its way") from error

    async def ended(self, session: Session) -> None:
        # By the journal, not by the record: a crash in mid-start may have left that unsaved.
        for key in self.journal.projects_of(session.id):
            await self.settle(Checkout.called(key))

    async def recovered(self, live: list[Session]) -> None:
        for key in self.journal.projects():
            await self.settle(Checkout.called(key))

    async def settle(self, checkout: Checkout) -> None:
        """Release what dead sessions hold. What can't be cleared away yet is tried again."""
        if not await self._attempt(checkout) and checkout not in self._retrying:
            self._retrying.add(checkout)
            self._tasks.start_soon(self._retry, checkout)

    async def _retry(self, checkout: Checkout) -> None:
        pause = FIRST_RETRY
        await anyio.sleep(pause)
        while not await self._attempt(checkout):
            pause = min(2 * pause, MAX_RETRY)
            await anyio.sleep(pause)
        self._retrying.discard(checkout)

    async def _attempt(self, checkout: Checkout) -> bool:
        try:
            async with self.locks[checkout]:
                with ExitStack() as opened:
                    root = checkout.open(self._projects, opened).descriptor
                    leases = LeaseManager(self.journal, checkout.key, root)
                    before = {entry.path for entry in leases.block_entries()}
                    done = leases.recover(self._is_live)
                    released = before - {entry.path for entry in leases.block_entries()}
                for path in released:
                    await self._git.run(checkout, index.forget_size(path), writes=True)
            return done
        except sqlite3.OperationalError:
            return False
        except NotFound:
            self.journal.forget(checkout.key)
            return True
        except AgentdError as error:
            # The journal keeps the debt for the day that the folder is back.
            log.warning("leases are left as they are", project=checkout.project, cause=error.cause)
            return True

    def _is_live(self, session_id: str) -> bool:
        session = self._sessions.live.get(session_id)
        return session is not None and session.pidfd is not None
