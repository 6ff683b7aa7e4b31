"""The start of a person's session: every feature that has a part in it, in order."""

import time
from dataclasses import dataclass

from prometheus_client import Histogram

from agentd.agents.setup import Setup
from agentd.agents.versions import require_login_file
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.command import AgentCommand, Opening, behind
from agentd.features.agents.monitor import AgentMonitor
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.budgets.monitor import BudgetMonitor
from agentd.features.checkpoints.checkpoints import Checkpoints
from agentd.features.defaults.service import ProjectDefaults
from agentd.features.homes.changes import HomeChanges
from agentd.features.homes.overlays import HomeOverlays
from agentd.features.limits.daily_time import DailyTime
from agentd.features.limits.disk import DiskLimits
from agentd.features.limits.limits import SessionLimits
from agentd.features.logins.lending import LoginLender
from agentd.features.network.bridge_port import BridgePorts
from agentd.features.network.egress import Egress
from agentd.features.network.forwards import Forwards
from agentd.features.network.ssh_agent import SshAgent
from agentd.features.secrets.keys import ProviderKeys
from agentd.features.secrets.service import Secrets
from agentd.features.workspace import checkout, guard_rules, pnpm
from agentd.features.workspace.crews import Crews
from agentd.features.workspace.file_grants import FileGrants
from agentd.features.workspace.git_filter import GitFilter
from agentd.features.workspace.guards import Guards
from agentd.features.workspace.linked_worktree import LinkedWorktrees
from agentd.features.workspace.prompts import Prompts
from agentd.features.worktrees import setup as worktree_setup
from agentd.features.worktrees.service import WorktreeService
from agentd.people.callers import Caller
from agentd.protocol.policy import Policy
from agentd.protocol.sessions import StartSession
from agentd.sessions import explain
from agentd.sessions.capture import capture
from agentd.sessions.grants import Grants
from agentd.sessions.start import Launch, SandboxSpec, StartContext, Workspace
from agentd.sessions.starter import Keeper, Started, Starter

_NEW_CONVERSATION = Opening()


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    starter: Starter
    defaults: ProjectDefaults
    limits: SessionLimits
    disk: DiskLimits
    daily_time: DailyTime
    budgets: BudgetMonitor
    grants: Grants
    file_grants: FileGrants
    crews: Crews
    worktrees: WorktreeService
    linked_worktrees: LinkedWorktrees
    checkpoints: Checkpoints
    prompts: Prompts
    git: GitFilter
    egress: Egress
    forwards: Forwards
    ssh_agent: SshAgent
    bridge: BridgePorts
    secrets: Secrets
    keys: ProviderKeys
    logins: LoginLender
    binaries: AgentBinaries
    command: AgentCommand
    home_changes: HomeChanges
    overlays: HomeOverlays
    guards: Guards
    audit: AuditRecorder
    agent_monitor: AgentMonitor
    durations: Histogram

    async def start(
        self,
        caller: Caller,
        request: StartSession,
        opening: Opening = _NEW_CONVERSATION,
        *,
        one_shot: bool = False,
    ) -> Started:
        async with self.starter.starting(caller, request, one_shot=one_shot) as (ctx, spec):
            return await self.launch(ctx, spec, opening)

    async def launch(
        self, ctx: StartContext, spec: SandboxSpec, opening: Opening, keeper: Keeper | None = None
    ) -> Started:
        """The rest of a start, for a caller that has opened `Starter.starting` itself."""
        ctx = self.complete(ctx, spec)
        launch = await self.prepare(ctx, spec, opening)
        plan = await self.starter.plan(ctx, spec, launch)
        self.audit.require_start(ctx, spec, plan, launch.timeout)
        started = await self.starter.launch(ctx, spec, launch, plan, keeper)
        self.agent_monitor.watch(started.session)
        seconds = time.time() - started.session.record.started_at
        self.durations.labels(ctx.purpose).observe(seconds)
        if not started.session.record.one_shot:
            shown = explain.policy(ctx, spec, launch, plan, None)
            explain.save(self.starter.records, started.session.record, shown)
        return started

    async def policy(self, caller: Caller, request: StartSession, path: str | None) -> Policy:
        """What `start` would have the launcher enforce, with nothing started."""
        with self.starter.dry_run(caller, request) as (asked, spec):
            ctx = self.complete(asked, spec)
            launch = await self.prepare(ctx, spec, _NEW_CONVERSATION)
            plan = await self.starter.plan(ctx, spec, launch)
            self.starter.cgroups.check(plan.limits)
            return explain.policy(ctx, spec, launch, plan, path)

    def complete(self, ctx: StartContext, spec: SandboxSpec) -> StartContext:
        """The request with what goes without saying: the worktree one is in, and saved options."""
        return self.defaults.add_to(self.worktrees.follow_cwd(ctx), spec)

    async def prepare(self, ctx: StartContext, spec: SandboxSpec, opening: Opening) -> Launch:
        setup = Setup()  # the parts of the agent's profile that apply

        earlier = self.starter.records.get(opening.resumes) if opening.resumes else None
        if opening.copy_from is None:  # or it brings a conversation that began elsewhere
            self.starter.admission.open_to_owner(ctx, spec, earlier)

        # All that is quick and can refuse, so that nobody waits for a refusal.
        self.limits.require_room(ctx)
        await self.starter.admission.check_mounts(ctx)
        online = self.egress.check(ctx)
        self.forwards.check(ctx)
        self.ssh_agent.check(ctx)
        self.grants.add_requested(ctx, spec)
        ws = self.crews.enter(ctx, self.starter.admission.workspace(ctx, spec), spec, earlier)
        guard_rules.check(ctx, ws)
        self.secrets.check(ctx)
        self.keys.check(ctx, online=online)
        brokered = online and self.keys.broker(ctx, spec, setup)
        limits = self.limits.choose(ctx, spec, brokered=brokered)
        self.daily_time.admit(ctx)
        self.budgets.admit(ctx, spec, brokered=brokered)
        login = self.logins.choose(ctx, ws, spec, brokered=brokered)
        binary = self.binaries.provide(ctx, spec, ws.home) if ctx.profile.command else None
        adapter = self.binaries.provide_adapter(ctx, spec, ws.home)
        self._verify_mounts(ctx, ws, spec)
        if login and binary and ctx.request.account:
            require_login_file(ctx.profile, await self.binaries.version(ctx, binary, ws.home))
        saved_in = self.overlays.where_saved(ctx, ws.home, opening.conversation)
        await self.command.claim_conversation(ctx, ws.home, opening, saved_in)

        # Where it works. A new worktree's set-up and a first checkpoint can take minutes.
        await self.disk.admit(ctx, spec)
        ws = await self.worktrees.enter(ctx, ws, spec, self._run_worktree_setup)
        checkout.remember(ctx, ws)
        self.linked_worktrees.add_repository(ctx, ws, spec)
        await self.checkpoints.take_first(ctx, ws, spec, opening.resumes)
        prompt = await self.prompts.provide(ctx, ws, spec)
        to_git_broker = self.secrets.broker_git(ctx, spec) if online else []
        await self.git.configure(ctx, ws, spec, to_git_broker)

        # What it may reach.
        mirror_ports = await self.egress.connect(ctx, spec)
        await self.forwards.connect(ctx, spec, mirror_ports)
        self.ssh_agent.connect(ctx, spec)
        self.secrets.hand_over(ctx, spec)  # after the proxy's variables, which a secret may replace
        if login:
            await self.logins.lend(ctx, spec, setup, ws.home, login)
        await self.bridge.connect(ctx, spec, setup)

        # What it runs.
        untrusted = await self.guards.is_untrusted(ctx, ws)
        command = await self.command.build(
            ctx, ws, spec, setup, binary, opening, prompt, untrusted=untrusted
        )
        if adapter:
            command = behind(adapter, ctx, spec, command)
        await self.home_changes.check(ctx, spec, ws.home)
        await self.overlays.cover(ctx, spec, ws.home, opening.conversation)

        # These must see every mount, so nothing may add a host path after them.
        self._verify_mounts(ctx, ws, spec)
        self.crews.mask_folder(ctx, ws, spec)
        await self.guards.apply(ctx, ws, spec, command, prompt)
        await pnpm.provide_store(ctx, ws, spec)  # a folder of the home, where nothing else is
        self.file_grants.follow(ctx, ws, spec)
        return Launch(command, ws, ws.home, ws.cwd, limits.cgroup, limits.tmp_size, limits.timeout)

    def _verify_mounts(self, ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
        self.worktrees.verify(ctx, ws, spec)
        self.crews.verify(ctx, ws, spec)

    async def _run_worktree_setup(self, ctx: StartContext, ws: Workspace, command: str) -> None:
        """It is the project's code, so it gets a session of its own with every protection."""
        assert ctx.live
        request = worktree_setup.request_for(ctx, ws, command)
        starting = self.starter.starting(ctx.caller, request, parent=ctx.live.session)
        async with starting as (child, spec):
            started = await self.launch(child, spec, _NEW_CONVERSATION)
        worktree_setup.require_success(ctx, ws, await capture(started), self.secrets.masked)
