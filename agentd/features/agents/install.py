"""`agent list`, `install`, `check` and `remove`."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anyio
import anyio.abc
import structlog

from agentd.agents import adapters
from agentd.agents.catalog import Catalog
from agentd.agents.managed import ManagedInstall, ManagedInstalls
from agentd.agents.profile import Profile
from agentd.errors import AgentdError, Conflict, Invalid, NotFound
from agentd.features.agents.binaries import own_installs
from agentd.features.agents.check import AgentChecker, Scope
from agentd.features.agents.download import Downloader
from agentd.features.agents.state import AgentNotes
from agentd.kernel.folders import remove_tree
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.protocol.agents import AdapterInfo, AgentFinding, AgentInfo, Checked, InstallAgent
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
        part = _adapter_of(profile) if request.adapter else profile
        if not part.install.package:
            cause = f"{adapters.label(part)} is not distributed through npm"
            raise Invalid("cannot_install", cause, "install it yourself, and put it on your PATH")
        if not _VERSION.fullmatch(request.version):
            cause = f"{request.version[:80]!r} is neither a version nor a tag"
            raise Invalid("bad_version", cause, f"write {name}@1.2.3, or {name} for the latest")
        self.checker.require_namespaces()
        # Use agentd's own slot, so that no person's session can tamper with what everybody runs.
        caller = replace(caller, person=self.checker.people.own_slot())
        async with self._changing:
            if request.adapter:
                return await self._replace(caller, profile, part, request, Scope.CONVERSATION)
            checked = await self._replace(caller, profile, part, request, Scope.HEADLESS)
            if not profile.acp:
                return checked
            return await self._add_conversations(caller, profile, request.search_path, checked)

    async def _add_conversations(
        self, caller: Caller, profile: Profile, search_path: tuple[str, ...], checked: Checked
    ) -> Checked:
        """Bring the adapter of a new copy. Whatever fails here, `run` and `ask` keep that copy."""
        adapter = adapters.of(profile)
        current = self.copies.current(adapter.name) if adapter else None
        try:
            if adapter and adapter.install.package and (current is None or current.follows):
                request = InstallAgent((current and current.follows) or "latest", search_path)
                more = await self._replace(caller, profile, adapter, request, Scope.CONVERSATION)
            else:
                more = await self.checker.check(caller, profile, search_path, Scope.CONVERSATION)
        except AgentdError as error:
            failure = AgentFinding("adapter", False, f"{error.cause}; {error.remedy}")
            return replace(checked, findings=(*checked.findings, failure))
        findings = checked.findings + more.findings
        return replace(checked, findings=findings, adapter_version=more.adapter_version)

    async def update(
        self, caller: Caller, profile: Profile, part: Profile, search_path: tuple[str, ...]
    ) -> None:
        """Install what the tag of the CLI's or the adapter's copy stands for today, if it is new.

        Nobody is watching, so it must break nothing, and must really have been tried.
        """
        caller, name = replace(caller, person=self.checker.people.own_slot()), part.name
        async with self._changing:
            copy = self.copies.current(name)
            if not (copy and copy.follows):
                return
            self.copies.note_look(name)
            request = InstallAgent(copy.follows, search_path)
            try:
                if await self.downloader.newest(caller, part, request) != copy.version:
                    self.checker.binaries.find(profile, caller, search_path, None)
                    scope = Scope.ALL if part is profile else Scope.CONVERSATION
                    await self._replace(caller, profile, part, request, scope)
                self._update_failures.pop(name, None)
            except AgentdError as error:
                self._update_failures[name] = error.cause
                self.events.publish("agent.update_failed", cause=error.cause, **_subject(part))
                raise

    async def _replace(
        self, caller: Caller, profile: Profile, part: Profile, request: InstallAgent, scope: Scope
    ) -> Checked:
        """`part` is the profile itself, or its adapter."""
        try:
            copy = await self.downloader.fetch(caller, part, request)
            checked = await self.checker.check(caller, profile, request.search_path, scope, copy)
            self._require_passed(checked, part, copy)
            is_exact = request.version.removeprefix("v") == copy.version
            self.copies.switch_to(
                part.name, copy if is_exact else replace(copy, follows=request.version)
            )
            self._update_failures.pop(part.name, None)
        finally:
            with anyio.CancelScope(shield=True):
                await self._sweep()
        self.events.publish(
            "agent.installed", actor=caller.actor, version=copy.version, **_subject(part)
        )
        if part is profile:
            return replace(checked, version=copy.version)
        return replace(checked, adapter_version=copy.version)

    async def remove(self, caller: Caller, name: str, *, only_adapter: bool) -> None:
        caller.require_admin("remove an agent's managed copy")
        profile = self.catalog.get(name)
        parts = [_adapter_of(profile)] if only_adapter else [profile, adapters.of(profile)]
        async with self._changing:
            present = [part for part in parts if part and self.copies.current(part.name)]
            if not present:
                code = "adapter_not_installed" if only_adapter else "agent_not_installed"
                cause = f"there is no managed copy of {name}" + "'s adapter" * only_adapter
                raise NotFound(code, cause, "see `agentctl agent list`")
            for part in present:
                self.copies.forget(part.name)
            await self._sweep()
        for part in present:
            self.events.publish("agent.removed", actor=caller.actor, **_subject(part))

    async def recovered(self, live: list[Session]) -> None:
        self.checker.forget_left_over_agents()
        self.tasks.start_soon(self._tidy, self.checker.left_over_homes())

    async def ended(self, session: Session) -> None:
        if not all(map(self.copies.is_current, AgentNotes.of(session.record).copies)):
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
        in_use = {folder for session in live for folder in AgentNotes.of(session.record).copies}
        for folder in self.copies.unused(in_use):
            await anyio.to_thread.run_sync(self.copies.remove, folder)

    def _require_passed(self, checked: Checked, part: Profile, copy: ManagedInstall) -> None:
        if checked.passed:
            return
        failed = [finding for finding in checked.findings if finding.passed is False]
        faults = "; ".join(f"{finding.check} {finding.detail}".strip() for finding in failed)
        current = self.copies.current(part.name)
        kept = f"{current.version} stays in use" if current else "nothing was installed"
        cause = f"{adapters.label(part)} {copy.version} failed its check, so {kept}: {faults}"
        raise Conflict("check_failed", cause, "choose another version, or correct the profile")

    def _describe(self, profile: Profile, caller: Caller, search: tuple[str, ...]) -> AgentInfo:
        warnings = [] if profile.verified else ["not verified against the real CLI"]
        cli = self._locate(profile, caller, search, warnings)
        its_adapter = adapters.of(profile)
        adapter = self._locate(its_adapter, caller, search, warnings) if its_adapter else None
        return AgentInfo(
            name=profile.name,
            description=profile.description,
            verified=profile.verified,
            managed=cli.managed,
            version=cli.version,
            path=cli.path,
            warnings=tuple(warnings),
            follows=cli.follows,
            conversations=profile.acp is not None,
            adapter=adapter,
        )

    def _locate(
        self, part: Profile, caller: Caller, search: tuple[str, ...], warnings: list[str]
    ) -> AdapterInfo:
        """The copy of a CLI or an adapter that would run. Adds to `warnings`."""
        home = self.homes.path(caller.person) if caller.person else None
        found = own_installs(part, caller, search, home) if part.command else ()
        others = [install.command for install in found]
        copy = self.copies.current(part.name)
        path = str(self.copies.path(copy.folder)) if copy else others.pop(0) if others else None
        chosen = "the managed copy" if copy else path
        warnings += [f"{other} is another copy; agentd runs {chosen}" for other in others]
        if copy and (failure := self._update_failures.get(part.name)):
            whose = "adapter's " if adapters.is_adapter(part.name) else ""
            warnings.append(f"the {whose}last update failed: {failure}")
        version, follows = (copy.version, copy.follows) if copy else (None, None)
        return AdapterInfo(part.command or "", copy is not None, version, path, follows)


def _adapter_of(profile: Profile) -> Profile:
    if adapter := adapters.of(profile):
        return adapter
    raise Invalid("no_adapter", f"the profile {profile.name} has no adapter", "leave out --adapter")


def _subject(part: Profile) -> dict[str, Any]:
    return {"agent": adapters.agent_of(part.name), "adapter": adapters.is_adapter(part.name)}
