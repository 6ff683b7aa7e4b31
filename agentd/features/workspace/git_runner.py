"""Running git for our own purposes: confined, with nobody's home, and with the files read-only."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from agentd.confine.plan import Access, Bind, File
from agentd.errors import AgentdError, NotFound
from agentd.features.workspace.checkout import Checkout
from agentd.kernel.beneath import closing, openat2
from agentd.kernel.folders import converge
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.projects.folders import Opened
from agentd.projects.git import layout
from agentd.projects.git.guarded import is_repository
from agentd.projects.registry import Projects
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import capture
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command, SandboxSpec
from agentd.sessions.starter import Starter

TIMEOUT = 20.0

_COMMON = "/agent/repository"
_WHY = "the repository, for agentd's own git"

log = structlog.get_logger()


@dataclass(frozen=True)
class GitRunner:
    starter: Starter
    people: People
    projects: Projects
    empty_home: Path

    async def run(
        self, checkout: Checkout, argv: tuple[str, ...], *, writes: bool = False
    ) -> bytes:
        """What it printed: nothing where there is no repository, or no git.

        With `writes` it may change the index.
        """
        try:
            with ExitStack() as opened:
                if not is_repository(checkout.open(self.projects, opened).descriptor):
                    return b""
            if (owner := self.people.by_uid(checkout.registered(self.projects).owner)) is None:
                return b""
            request = StartSession(
                project=checkout.project, terminal=False, plan=True, timeout=TIMEOUT
            )
            caller = Caller.for_housekeeping(owner)
            starting = self.starter.starting(caller, request, Purpose.INTERNAL)
            async with starting as (ctx, spec):
                folder = checkout.open_to_mount(self.projects, spec.resources)
                self._show_repository(spec, folder, writes)
                home = converge(self.empty_home, 0o555)
                started = await self.starter.launch_internal(
                    ctx, spec, Command(argv), home=home, folder=folder
                )
            return (await capture(started)).stdout
        except AgentdError as error:
            log.warning("git could not be asked", project=checkout.project, cause=error.cause)
            return b""

    def _show_repository(self, spec: SandboxSpec, folder: Opened, writes: bool) -> None:
        """Git gets the repository's data, under settings of our own.

        An editor may have written the real ones, and this runs as the owner with nothing hidden.
        Without settings there is no filter, hook or helper for git to run.
        """
        if (found := layout.find(folder, spec.resources)) is None:
            raise NotFound("no_repository", "its .git leads to no repository", "run `git status`")
        mapped_from = None if self.starter.config.rootless else folder.owner

        def show(name: str, target: str, access: Access) -> None:
            with suppress(OSError):
                handle = openat2(found.common.descriptor, name, os.O_PATH)
                source = Opened.of(spec.resources.enter_context(closing(handle))).source
                spec.steps.append(Bind(target, source, access, _WHY, mapped_from))

        own = os.path.relpath(found.git_dir, found.common.path)
        show(own, found.git_dir, Access.WRITE if writes else Access.READ)
        for name in ("objects", "refs", "packed-refs", "info"):
            show(name, f"{_COMMON}/{name}", Access.READ)
        spec.steps.append(File(f"{_COMMON}/config", layout.plain_config(found), _WHY))
        spec.environment |= {
            "GIT_DIR": found.git_dir,
            "GIT_COMMON_DIR": _COMMON,
            "GIT_WORK_TREE": folder.path,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": "/dev/null",
        }
