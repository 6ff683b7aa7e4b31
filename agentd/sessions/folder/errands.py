"""Running git for our own purposes: confined, with nobody's home, and with the files read-only."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import structlog

from agentd.confine.plan import Access, Bind, Guard
from agentd.errors import AgentdError
from agentd.kernel.folders import converge
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.projects import guards
from agentd.projects.git import layout
from agentd.projects.registry import Projects
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import capture
from agentd.sessions.folder.places import Place
from agentd.sessions.records import Purpose
from agentd.sessions.start import Start
from agentd.sessions.starter import Starter

PATIENCE = 20.0

log = structlog.get_logger()


@dataclass(frozen=True)
class GitErrands:
    starter: Starter
    people: People
    projects: Projects
    empty_home: Path

    async def run(self, place: Place, argv: tuple[str, ...], *, writes: bool = False) -> bytes:
        """What it printed: nothing where there is no repository, or no git.

        With `writes` it may change the index.
        """

        async def adjust(start: Start) -> None:
            assert start.workplace
            start.workplace.folder = place.open(self.projects, start.resources)
            start.cwd = start.workplace.target = start.workplace.folder.path
            start.home = converge(self.empty_home, 0o555)
            start.environment["GIT_CONFIG_NOSYSTEM"] = "1"
            self._show_repository(start, writes)

        try:
            with ExitStack() as opened:
                if not guards.is_repository(place.open(self.projects, opened).descriptor):
                    return b""
            if (owner := self.people.by_uid(place.registered(self.projects).owner)) is None:
                return b""
            request = StartSession(
                project=place.project, argv=argv, terminal=False, plan=True, timeout=PATIENCE
            )
            started = await self.starter.start(
                Caller.of(owner), request, Purpose.ERRAND, before=adjust
            )
            return (await capture(started)).stdout
        except AgentdError as error:
            log.warning("git could not be asked", project=place.project, cause=error.cause)
            return b""

    def _show_repository(self, start: Start, writes: bool) -> None:
        assert start.workplace
        folder = start.workplace.folder
        if (found := layout.find(folder, start.resources)) is None:
            return
        mapped_from = None if self.starter.config.rootless else folder.owner
        access = Access.WRITE if writes else Access.READ
        start.steps.append(Bind(found.common.path, found.common.source, access, "git", mapped_from))
        if not start.namespaces:
            return
        for path in (*guards.of_git_dir(found.common.path), f"{found.git_dir}/config.worktree"):
            start.steps.append(Guard(path.rstrip("/"), "git's hooks and config"))
