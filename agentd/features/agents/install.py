"""`agent list`, `install`, `check` and `remove`."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio
import anyio.abc
import structlog

from agentd.agents.catalog import Catalog
from agentd.agents.managed import ManagedInstall, ManagedInstalls
from agentd.agents.profile import Profile
from agentd.errors import AgentdError, Conflict, Invalid, NotFound
from agentd.features.agents.binaries import own_installs
from agentd.features.agents.check import AgentChecker
from agentd.features.agents.download import Downloader
from agentd.features.agents.state import AgentNotes
from agentd.kernel.folders import remove_tree
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.protocol.agents import AgentInfo, Checked, InstallAgent
from agentd.sessions.events import Events
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session

log = structlog.get_logger()

# A version or a tag. npm would also take a path, an address or another package's name.
_VERSION = re.compile(r"[A-Za-z0-9][A-Za-z0-9.+-]{0,63}(?<!\.tgz)(?<!\.tar)(?<!\.gz)")


@dataclass(frozen=True)
class AgentInstaller(SessionHooks, Service):
    catalog: Catalog
    copies: ManagedInstalls
    downloader: Downloader
    checker: AgentChecker
    homes: Homes
    sessions: Sessions
    events: Events
    tasks: anyio.abc.TaskGroup
    _changing: anyio.Lock = field(default_factory=anyio.Lock)
    _update_failures: dict[str, str] = field(default_factory=dict)

    def describe(self, caller: Caller, search_path: tuple[str, ...]) -> list[AgentInfo]:
        return [self._describe(profile, caller, search_path) for profile in self.catalog.all()]

    async def check(self, caller: Caller, name: str, search_path: tuple[str, ...]) -> Checked:
        profile = self.catalog.get(name)
        return await self.checker.check(caller, profile, search_path)

    async def install(self, caller: Caller, name: str, request: InstallAgent) -> Checked:
        """Fetch a copy and check it. It becomes the current one only if it passes."""
        caller.require_admin("install an agent for everybody")
        profile = self.catalog.get(name)
        if not profile.install.package:
            cause = f"{name} is not distributed through npm"
            raise Invalid("cannot_install", cause, "install it yourself, and put it on your PATH")
        if not _VERSION.fullmatch(request.version):
            cause = f"{request.version[:80]!r} is neither a version nor a tag"
            raise Invalid("bad_version", cause, f"write {name}@1.2.3, or {name} for the latest")
        self.checker.require_namespaces()
        # Use agentd's own slot, so that no person's session can tamper with what everybody runs.
        caller = replace(caller, person=self.checker.people.own_slot())
        async with self._changing:
            return await self._replace(caller, profile, request)

    async def update(self, caller: Caller, name: str, search_path: tuple[str, ...]) -> None:
        """Install what the copy's tag stands for today, if that is another version."""
        caller = replace(caller, person=self.checker.people.own_slot())
        async with self._changing:
            profile, copy = self.catalog.get(name), self.copies.current(name)
            if not (copy and copy.follows):
                return
            self.copies.note_look(name)
            request = InstallAgent(copy.follows, search_path)
            try:
                if await self.downloader.newest(caller, profile, request) != copy.version:
                    await self._replace(caller, profile, request)
                self._update_failures.pop(name, None)
            except AgentdError as error:
                self._update_failures[name] = error.cause
                self.events.publish("agent.update_failed", agent=name, cause=error.cause)
                raise

    async def _replace(self, caller: Caller, profile: Profile, request: InstallAgent) -> Checked:
        name = profile.name
        try:
            copy = await self.downloader.fetch(caller, profile, request)
            checked = await self._check_copy(caller, profile, copy)
            is_exact = request.version.removeprefix("v") == copy.version
            self.copies.switch_to(
                name, copy if is_exact else replace(copy, follows=request.version)
            )
        finally:
            with anyio.CancelScope(shield=True):
                await self._sweep()
        self._update_failures.pop(name, None)
        self.events.publish("agent.installed", actor=caller.actor, agent=name, version=copy.version)
        return checked

    async def remove(self, caller: Caller, name: str) -> None:
        caller.require_admin("remove an agent's managed copy")
        async with self._changing:
            if self.copies.current(self.catalog.get(name).name) is None:
                cause = f"there is no managed copy of {name}"
                raise NotFound("agent_not_installed", cause, "see `agentctl agent list`")
            self.copies.forget(name)
            await self._sweep()
        self.events.publish("agent.removed", actor=caller.actor, agent=name)

    async def recovered(self, live: list[Session]) -> None:
        self.tasks.start_soon(self._tidy, self.checker.left_over_homes())

    async def ended(self, session: Session) -> None:
        folder = AgentNotes.of(session.record).copy
        current = self.copies.current(session.record.request.agent)
        if folder and not (current and current.folder == folder):
            self.tasks.start_soon(self._tidy, [], session)

    async def _tidy(self, homes: list[Path], after: Session | None = None) -> None:
        """Remove unused copies. It runs in the background, since each has thousands of files."""
        if after:
            await after.ended()
        try:
            for home in homes:
                await anyio.to_thread.run_sync(remove_tree, home)
            async with self._changing:
                await self._sweep()
        except (OSError, ValueError) as error:
            log.warning("an unused copy could not be removed", cause=str(error))

    async def _sweep(self) -> None:
        live = self.sessions.live.values()
        in_use = {AgentNotes.of(session.record).copy or "" for session in live}
        for folder in self.copies.unused(in_use):
            await anyio.to_thread.run_sync(self.copies.remove, folder)

    async def _check_copy(self, caller: Caller, profile: Profile, copy: ManagedInstall) -> Checked:
        checked = await self.checker.check(caller, profile, (), copy)
        if checked.passed:
            return replace(checked, version=copy.version)
        failed = [finding for finding in checked.findings if finding.passed is False]
        faults = "; ".join(f"{finding.check} {finding.detail}".strip() for finding in failed)
        current = self.copies.current(profile.name)
        kept = f"{current.version} stays in use" if current else "nothing was installed"
        cause = f"{profile.name} {copy.version} failed its check, so {kept}: {faults}"
        raise Conflict("check_failed", cause, "choose another version, or correct the profile")

    def _describe(self, profile: Profile, caller: Caller, search: tuple[str, ...]) -> AgentInfo:
        home = self.homes.path(caller.person) if caller.person else None
        found = own_installs(profile, caller, search, home) if profile.command else ()
        others = [install.command for install in found]
        copy = self.copies.current(profile.name)
        path = str(self.copies.path(copy.folder)) if copy else others.pop(0) if others else None
        warnings = [] if profile.verified else ["not verified against the real CLI"]
        chosen = "the managed copy" if copy else path
        warnings += [f"{other} is another copy; agentd runs {chosen}" for other in others]
        if copy and (failure := self._update_failures.get(profile.name)):
            warnings.append(f"the last update failed: {failure}")
        return AgentInfo(
            name=profile.name,
            description=profile.description,
            verified=profile.verified,
            managed=copy is not None,
            version=copy.version if copy else None,
            path=path,
            warnings=tuple(warnings),
            follows=copy.follows if copy else None,
        )
