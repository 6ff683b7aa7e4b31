"""`agentctl doctor`: tests whether agentd's guarantees hold on this host."""

import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from agentd.confine.launcher import Launcher
from agentd.confine.plan import Access, Bind
from agentd.errors import AgentdError
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.doctor import agents, escape, files, host
from agentd.features.doctor.findings import fail, ok
from agentd.people.callers import Caller
from agentd.people.slots import People
from agentd.people.uid_range import UidRange
from agentd.projects.registry import Project, Projects
from agentd.protocol.service import Finding, Report, Verdict
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import capture
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command
from agentd.sessions.starter import Starter
from agentd.settings import Config
from agentd.terminal.options import OLDEST_TMUX


@dataclass(frozen=True)
class Doctor:
    config: Config
    people: People
    uids: UidRange
    projects: Projects
    launcher: Launcher
    starter: Starter
    binaries: AgentBinaries
    examine_cluster: Callable[[], Awaitable[list[Finding]]]

    async def examine(self, caller: Caller) -> Report:
        config = self.config
        findings = [
            *host.kernel(),
            *host.isolation(config),
            host.apparmor(needs_user_namespaces=config.rootless and config.namespaces),
            *host.control_groups(config, self.launcher.groups),
            host.oom_scores(config),
            host.ptys(config),
            *host.upstream_proxy(config),
            await host.program("programs.tmux", config.settings.terminal.tmux, "-V", OLDEST_TMUX),
            await host.program("programs.git", "git", "--version", "2.31"),
            *files.folders(config),
            files.space(config),
            *files.slots(config, self.people.all()),
            *files.other_daemons(self.uids),
        ]
        findings += await _tried("slots.bridge", self._bridge_slot())
        for project in self.projects.all():
            findings += await _tried(f"projects.{project.name}", self._mount(caller, project))
        if config.namespaces:
            findings += await _tried("network", host.transparent_route(self.starter.pool))
        findings += await _tried("agents", self._agents(caller))
        findings += await _tried("walls", self._escape(caller))
        findings += await _tried("cluster", self.examine_cluster())
        healthy = all(finding.verdict is not Verdict.FAIL for finding in findings)
        return Report(healthy, host.describe(config), tuple(findings))

    def _slot(self, caller: Caller) -> Caller:
        """The daemon's own slot, so that a host can be examined before anybody has been added."""
        return Caller.of(self.people.own_slot(), caller.actor)

    async def _bridge_slot(self) -> list[Finding]:
        """It is taken at its first use, by when the range may be used up."""
        self.people.bridge_slot()
        return []

    def _home(self, slot: Caller) -> Path:
        return self.starter.homes.path(slot.require_person())

    async def _escape(self, caller: Caller) -> list[Finding]:
        slot = self._slot(caller)
        return await escape.try_to_escape(self.starter, self.launcher, slot, self._home(slot))

    async def _agents(self, caller: Caller) -> list[Finding]:
        slot = self._slot(caller)
        profiles, home = self.starter.admission.catalog.all(), self._home(slot)
        return await agents.versions(profiles, self.binaries, slot, home)

    async def _mount(self, caller: Caller, project: Project) -> list[Finding]:
        """Mount the folder as a session would get it. Nothing in it is read or run."""
        check = f"projects.{project.name}"
        with ExitStack() as opened:
            folder = project.open(opened)
            if not self.config.namespaces:
                return [ok(check, f"{project.path} is the folder that was registered")]
            owner = None if self.config.rootless else folder.owner
            command = Command(["/bin/bash", "-c", 'test -O "$0"', folder.path])
            request, slot = StartSession(terminal=False, timeout=escape.TIMEOUT), self._slot(caller)
            async with self.starter.starting(slot, request, Purpose.INTERNAL) as (ctx, spec):
                spec.steps.append(Bind(folder.path, folder.source, Access.READ, check, owner))
                home = self._home(slot)
                started = await self.starter.launch_internal(ctx, spec, command, home=home)
            result = await capture(started)
        if result.exit_code == 0:
            return [ok(check, f"sessions see {project.path} as their own")]
        remedy = "keep it on a local file system, owned by the user who registered it"
        return [fail(check, f"sessions do not see {project.path} as their own", remedy)]


async def _tried(check: str, trial: Awaitable[list[Finding]]) -> list[Finding]:
    """Turn a check that cannot run into a failed finding, so that the others still run."""
    try:
        return await trial
    except AgentdError as error:
        return [fail(check, error.cause, error.remedy)]
    except (OSError, sqlite3.OperationalError) as error:
        return [fail(check, f"it could not be tried: {error}", "see the findings on folders")]
