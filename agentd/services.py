"""The daemon's parts: each is built once, from those above it, and given what it needs."""

import hashlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass

import anyio
import anyio.abc

from agentd import logs
from agentd.agents.accounts import Accounts
from agentd.agents.catalog import Catalog
from agentd.agents.default_accounts import DefaultAccounts
from agentd.agents.managed import ManagedInstalls
from agentd.api.app import create_app
from agentd.api.daemon import ShutdownSignal
from agentd.api.server import ControlServer
from agentd.confine.cgroups import CgroupTree
from agentd.confine.launcher import Launcher
from agentd.confine.pool import SandboxPool
from agentd.conversations.store import ConversationStore
from agentd.conversations.transcripts import Transcripts
from agentd.features.admin.backups import Backups
from agentd.features.admin.event_streams import EventStreams
from agentd.features.admin.groups import GroupService
from agentd.features.admin.instruments import Instruments
from agentd.features.admin.metrics import Metrics
from agentd.features.admin.overview import Overview
from agentd.features.admin.people import PeopleService
from agentd.features.admin.projects import ProjectService
from agentd.features.admin.reload import Reloader
from agentd.features.admin.rights import Revoker
from agentd.features.admin.userdb import SlotNames
from agentd.features.agents.approvals import Approvals
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.check import AgentChecker
from agentd.features.agents.command import AgentCommand
from agentd.features.agents.download import Downloader
from agentd.features.agents.host_tools import HostTools
from agentd.features.agents.install import AgentInstaller
from agentd.features.agents.messages import MessageService
from agentd.features.agents.monitor import AgentMonitor
from agentd.features.agents.updates import AgentUpdates
from agentd.features.audit.denials import Denials
from agentd.features.audit.pushes import Pushes
from agentd.features.audit.recorder import AuditRecorder
from agentd.features.bridge.deliveries import Deliveries
from agentd.features.bridge.guests import Guests
from agentd.features.bridge.schedules import ScheduleTools
from agentd.features.bridge.service import BridgeService
from agentd.features.bridge.suggestions import Suggestions
from agentd.features.budgets.balances import Balances
from agentd.features.budgets.holders import BudgetHolders
from agentd.features.budgets.monitor import BudgetMonitor
from agentd.features.budgets.service import Budgets
from agentd.features.budgets.store import BudgetStore
from agentd.features.checkpoints.checkpoints import Checkpoints
from agentd.features.checkpoints.leased_text import LeasedText
from agentd.features.checkpoints.questions import Questions
from agentd.features.checkpoints.retention import Retention
from agentd.features.checkpoints.snapshots import Snapshots
from agentd.features.checkpoints.stores import Stores
from agentd.features.checkpoints.undo import UndoService
from agentd.features.checkpoints.writers import Writers
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.wiring import ClusterParts
from agentd.features.conversations.ask import AskService
from agentd.features.conversations.changes import Changes
from agentd.features.conversations.directory import Directory
from agentd.features.conversations.host import HostService
from agentd.features.conversations.resume import ResumeService
from agentd.features.conversations.retention import TranscriptRetention
from agentd.features.conversations.runner import RunnerParts
from agentd.features.conversations.service import Conversations
from agentd.features.conversations.terminal_turns import TerminalTurns
from agentd.features.conversations.waking import Waker
from agentd.features.defaults.accounts import AccountChooser
from agentd.features.defaults.service import ProjectDefaults
from agentd.features.disk.reports import DiskReports
from agentd.features.doctor import Doctor
from agentd.features.homes.changes import HomeChanges
from agentd.features.homes.imports import HomeImports
from agentd.features.homes.overlays import HomeOverlays
from agentd.features.jobs.metrics import JobMetrics
from agentd.features.jobs.wiring import JobCore, JobParts
from agentd.features.limits.daily_time import DailyTime
from agentd.features.limits.disk import DiskLimits
from agentd.features.limits.host import HostShares
from agentd.features.limits.idle import IdleMonitor
from agentd.features.limits.limits import SessionLimits
from agentd.features.limits.load import Gauges
from agentd.features.limits.ptys import PtyLimits
from agentd.features.logins.account_usage import UsageViews
from agentd.features.logins.accounts import AccountHolders, SharedAccounts
from agentd.features.logins.cli_runner import LoginRunner
from agentd.features.logins.lending import LoginLender
from agentd.features.logins.sign_in import Logins
from agentd.features.logins.token_cache import TokenCache
from agentd.features.network.bridge_port import BridgePorts
from agentd.features.network.egress import Egress
from agentd.features.network.forwards import Forwards
from agentd.features.network.gateway import GatewayService
from agentd.features.network.ssh_agent import SshAgent
from agentd.features.notifications.dispatcher import Dispatcher
from agentd.features.notifications.kinds import Kinds
from agentd.features.notifications.outbox import Outbox
from agentd.features.notifications.sender import Sender
from agentd.features.notifications.service import WebhookService
from agentd.features.notifications.waits import Waits
from agentd.features.notifications.webhooks import Webhooks
from agentd.features.schedules.wiring import ScheduleParts
from agentd.features.secrets.keys import ProviderKeys
from agentd.features.secrets.owners import Holders, PersonHolders, ProjectHolders
from agentd.features.secrets.service import Secrets
from agentd.features.shell.service import Shells
from agentd.features.sign_in.service import SignIns
from agentd.features.start import Pipeline
from agentd.features.team.reader import TeamParts
from agentd.features.team.service import TeamService
from agentd.features.tokens.monitor import TokenMonitor
from agentd.features.tokens.service import Tokens
from agentd.features.usage.counters import UsageCounters
from agentd.features.usage.payers import Payers
from agentd.features.usage.recorder import UsageRecorder
from agentd.features.usage.reports import UsageReports
from agentd.features.workspace.config_alerts import ConfigAlerts
from agentd.features.workspace.crews import Crews
from agentd.features.workspace.file_grants import FileGrants
from agentd.features.workspace.git_filter import GitFilter
from agentd.features.workspace.git_runner import GitRunner
from agentd.features.workspace.git_settings import GitSettings
from agentd.features.workspace.guard_monitor import GuardMonitor
from agentd.features.workspace.guards import Guards
from agentd.features.workspace.held_changes import HeldChanges
from agentd.features.workspace.held_config import HeldConfigs
from agentd.features.workspace.held_review import HeldReview
from agentd.features.workspace.held_sync import FolderSync
from agentd.features.workspace.leases import SessionLeases
from agentd.features.workspace.linked_worktree import LinkedWorktrees
from agentd.features.workspace.live_grants import LiveGrants
from agentd.features.workspace.prompts import Prompts
from agentd.features.workspace.sandbox_shell import SandboxShells
from agentd.features.workspace.scanner import GuardScanner
from agentd.features.workspace.trust import TrustService
from agentd.features.worktrees.repositories import Repositories
from agentd.features.worktrees.service import WorktreeService
from agentd.gateway.host_store import HostStore
from agentd.gateway.packages import Packages
from agentd.gateway.usage_store import UsageStore
from agentd.gateway.vault import Vault
from agentd.history.index import CheckpointIndex
from agentd.history.worktrees import Worktrees
from agentd.kernel import beneath
from agentd.kernel.remote_mounts import RemoteMounts
from agentd.people.groups import Groups
from agentd.people.homes import Homes
from agentd.people.identities import Identities
from agentd.people.limits import PersonLimits
from agentd.people.slots import People
from agentd.people.tokens import TokenStore
from agentd.people.uid_range import UidRange
from agentd.projects.defaults import DefaultsStore
from agentd.projects.folders import FolderRules
from agentd.projects.guests import GuestList
from agentd.projects.leases import Journal
from agentd.projects.registry import Projects
from agentd.projects.suggestions import SuggestionBox
from agentd.projects.watching import Watcher
from agentd.protocol.secrets import Scope
from agentd.sessions.admission import Admission
from agentd.sessions.base_mounts import BaseMounts
from agentd.sessions.console_ports import ConsolePorts
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.records import Records
from agentd.sessions.registry import Sessions
from agentd.sessions.socket_folders import SocketFolders
from agentd.sessions.starter import Starter
from agentd.sessions.supervisor import SessionSupervisor
from agentd.sessions.terminals import Terminals
from agentd.settings import Config
from agentd.store.database import FILE_NAME, Database
from agentd.store.events import EventLog
from agentd.terminal.servers import TmuxServers


@dataclass(frozen=True)
class Daemon:
    control: ControlServer
    sessions: Sessions
    shutdown: ShutdownSignal
    supervisor: SessionSupervisor
    services: Sequence[Service]
    """In the order in which they open. They close in reverse."""
    tmux_servers: TmuxServers
    pool: SandboxPool
    cgroups: CgroupTree


@asynccontextmanager
async def running(config: Config, database: Database) -> AsyncIterator[Daemon]:
    """A daemon that has recovered and is ready to serve. Sessions outlive the block."""
    with ExitStack() as cleanup:
        async with anyio.create_task_group() as tasks:
            daemon = _build(config, database, tasks, cleanup)
            live = daemon.sessions.live
            for service in daemon.services:
                await service.open()
            tasks.start_soon(daemon.supervisor.run)
            await daemon.supervisor.recover()
            for service in daemon.services:
                await service.recovered(list(live.values()))
            daemon.cgroups.sweep(keep={"helpers", *live})
            tasks.start_soon(daemon.pool.keep_stocked)

            yield daemon

            remaining = {session.record.uid for session in live.values()}
            for service in reversed(daemon.services):
                await service.close(sessions_remain=bool(remaining))
            await daemon.tmux_servers.end_all_but(remaining)
            tasks.cancel_scope.cancel()


def _build(
    config: Config, database: Database, tasks: anyio.abc.TaskGroup, cleanup: ExitStack
) -> Daemon:
    settings, id_mapped = config.settings, not config.rootless
    state, runtime = settings.state_dir, settings.runtime_dir

    remote_mounts = RemoteMounts(private=config.rootless)
    cleanup.enter_context(beneath.checking_mounts(remote_mounts.admit))

    # What is stored.
    catalog = Catalog(config.file.parent / "profiles")
    people = People(database, config)
    events = Events(cleanup.enter_context(closing(EventLog(state))), people, database)
    groups, person_limits = Groups(database), PersonLimits(database, config)
    uids = UidRange(config)
    cleanup.callback(uids.close)
    homes = Homes(state, runtime, config.parent_dir_mode)
    projects = Projects(database)
    records = Records(database, state)
    tokens = TokenStore(database)
    identities = Identities(database)
    journal = Journal(database)
    usage = UsageStore(database)
    transcripts = Transcripts(database)
    managed = ManagedInstalls(state, config.parent_dir_mode)
    sessions = Sessions(config, projects, records, events)
    cleanup.callback(sessions.close)
    instruments = Instruments()

    # Confinement.
    cgroups = CgroupTree(hashlib.sha256(os.fsencode(state)).hexdigest()[:8], settings.cgroup)
    cleanup.callback(lambda: cgroups.sweep({"helpers", *sessions.live} if sessions.live else ()))
    launcher = Launcher(cgroups)
    cleanup.callback(launcher.close)
    base_mounts = BaseMounts(config, cgroups)
    pool = SandboxPool(launcher, base_mounts if config.namespaces else None)
    socket_folders = SocketFolders(config)
    rules = FolderRules(config)
    grants = Grants(rules, projects)
    live_grants = LiveGrants(grants, launcher, projects, records)

    # The network, keys and the audit log.
    account_store = Accounts(database, state)
    default_accounts = DefaultAccounts(database, account_store)
    revoker = Revoker(database, people, projects, account_store, sessions, tasks)
    saved_options = DefaultsStore(database)
    accounts = SharedAccounts(
        account_store,
        catalog,
        people,
        sessions,
        events,
        default_accounts,
        groups,
        revoker,
        saved_options,
    )
    payers = Payers(account_store)
    budget_store, budget_holders = BudgetStore(database), BudgetHolders(people, projects, accounts)
    balances = Balances(
        person_limits, budget_store, budget_holders, usage, payers, sessions, records
    )
    console_ports = ConsolePorts(config, sessions)
    gateway = GatewayService(
        config, launcher, sessions, records, console_ports, balances.with_ceilings, tasks
    )
    console_ports.observers.append(gateway.reconfigure)
    forwards = Forwards(config, gateway, projects, records, console_ports)
    ssh_agent = SshAgent(gateway, socket_folders, records)
    bridge_ports = BridgePorts(launcher)
    holders: Mapping[Scope, Holders] = {
        Scope.PERSON: PersonHolders(people),
        Scope.PROJECT: ProjectHolders(projects),
        Scope.ACCOUNT: AccountHolders(accounts),
    }
    vault = Vault(state)
    keys = ProviderKeys(config, vault, gateway, sessions, holders)
    secrets = Secrets(
        config, vault, gateway, projects, sessions, records, events, tasks, holders, keys
    )
    audit = AuditRecorder(config, secrets)
    limits = SessionLimits(config, person_limits, sessions)
    host_shares = HostShares(config, cgroups, sessions, tasks)
    disk = DiskLimits(
        config, person_limits, people, homes, state / "held", socket_folders, sessions, tasks
    )
    daily_time = DailyTime(person_limits, usage, sessions)
    events.observers.append(daily_time.notice)

    # What is spent.
    metrics = Metrics(config, people, projects, sessions, usage, instruments.registry)
    events.observers += metrics.count, instruments.hear
    budget_monitor = BudgetMonitor(balances, gateway, events, audit, tasks)
    budgets = Budgets(budget_store, budget_holders, budget_monitor, events)
    on_spending = budget_monitor.spent, UsageCounters(instruments.registry).spent
    usage_recorder = UsageRecorder(config, usage, payers, records, on_spending)
    gateway.listeners += [usage_recorder.heard, budget_monitor.heard]

    # The core of a start.
    tmux_servers = TmuxServers(config, launcher, tasks)
    terminals = Terminals(tmux_servers, homes, records, secrets.masked)
    admission = Admission(config, people, homes, projects, rules, catalog, remote_mounts)
    starter = Starter(
        config,
        person_limits,
        admission,
        grants,
        homes,
        base_mounts,
        console_ports,
        pool,
        cgroups,
        sessions,
        records,
        terminals,
        socket_folders,
        events,
    )

    # The shared folder.
    git = GitRunner(starter, people, projects, runtime / "empty")
    git_settings = GitSettings(launcher)
    git_filter = GitFilter(config, git_settings, journal, projects, sessions)
    leases = SessionLeases(journal, projects, sessions, git, tasks)
    alerts = ConfigAlerts(catalog, people, projects, events)
    watcher, scanner = cleanup.enter_context(closing(Watcher())), GuardScanner()
    tasks.start_soon(watcher.run)
    file_grants = FileGrants(grants, people, launcher, watcher, records)
    guard_monitor = GuardMonitor(
        database,
        projects,
        sessions,
        launcher,
        watcher,
        leases,
        git,
        git_filter,
        alerts,
        scanner,
        id_mapped,
    )
    shells = SandboxShells(starter, projects, runtime / "empty")
    held = HeldChanges(
        state / "held",
        people,
        projects,
        sessions,
        events,
        watcher,
        FolderSync(database, git),
        HeldConfigs(shells),
        git_filter,
        guard_monitor,
    )
    guards = Guards(
        database,
        projects,
        catalog,
        managed,
        leases,
        git_filter,
        alerts,
        guard_monitor,
        held,
        scanner,
    )
    linked = LinkedWorktrees(grants, projects, id_mapped)
    repositories = Repositories(Worktrees(database), shells, linked, grants, git_settings)
    worktrees = WorktreeService(
        repositories.worktrees, repositories, people, projects, sessions, held
    )

    # Checkpoints.
    index = CheckpointIndex(database)
    snapshots = Snapshots(projects, Stores(config, shells), linked, LeasedText(journal, projects))
    retention = Retention(snapshots, index, people, projects, sessions, tasks)
    checkpoints = Checkpoints(snapshots, index, retention, people, tasks, instruments.checkpoints)
    writers = Writers(config.settings.state_dir / FILE_NAME, index, people, projects, sessions)
    questions = Questions(snapshots, index, people, projects, catalog, writers)
    undo = UndoService(questions, snapshots, index, retention, sessions, worktrees)

    # Agents, the hosts that they reach, and their logins.
    binaries = AgentBinaries(managed, grants, starter)
    command = AgentCommand(binaries, sessions)
    agent_monitor = AgentMonitor(catalog, socket_folders, terminals, records)
    host = HostService(config, launcher, people, tasks)
    checker = AgentChecker(people, homes, starter, launcher, binaries, command, host.client)
    packages = Packages(os.environ, HostTools(checker).ask)
    egress = Egress(config, gateway, HostStore(database), packages, projects, sessions, records)
    denials = Denials(egress, audit, events, sessions, records)
    gateway.listeners.append(Pushes(audit, records).heard)
    downloader = Downloader(managed, binaries, checker, starter, egress, forwards)
    installer = AgentInstaller(
        catalog, managed, downloader, checker, homes, sessions, events, tasks
    )
    login_runner = LoginRunner(state / "spare-homes", starter, records, binaries, egress)
    token_cache = TokenCache(runtime / "logins", login_runner, tasks)
    lender = LoginLender(accounts, homes, token_cache)
    home_changes = HomeChanges(homes, people, catalog, events)
    overlays = HomeOverlays(config, catalog, people)

    chooser = AccountChooser(accounts, keys, egress, homes)
    defaults = ProjectDefaults(saved_options, people, starter, limits, forwards, secrets, chooser)
    pipeline = Pipeline(
        starter=starter,
        defaults=defaults,
        limits=limits,
        disk=disk,
        daily_time=daily_time,
        budgets=budget_monitor,
        grants=grants,
        file_grants=file_grants,
        crews=Crews(homes),
        worktrees=worktrees,
        linked_worktrees=linked,
        checkpoints=checkpoints,
        prompts=Prompts(config, projects, catalog, leases, git_filter, git),
        git=git_filter,
        egress=egress,
        forwards=forwards,
        ssh_agent=ssh_agent,
        bridge=bridge_ports,
        secrets=secrets,
        keys=keys,
        logins=lender,
        binaries=binaries,
        command=command,
        home_changes=home_changes,
        overlays=overlays,
        guards=guards,
        audit=audit,
        agent_monitor=agent_monitor,
        durations=instruments.starts,
    )

    # What starts sessions of its own.
    project_service = ProjectService(
        config, people, projects, rules, sessions, events, groups, revoker
    )
    shutdown = ShutdownSignal()
    asks = AskService(
        config, catalog, pipeline, sessions, records, usage, host, transcripts, shutdown.called
    )
    resumes = ResumeService(catalog, pipeline, live_grants)
    stored = ConversationStore(database)
    changes = Changes(stored, transcripts, audit, events, usage_recorder)
    directory = Directory(stored, transcripts, changes, sessions, host.client, people)
    waker = Waker(catalog, people, pipeline, resumes, secrets, host)
    runner_parts = RunnerParts(
        config, sessions, records, changes, waker, checkpoints, budget_monitor
    )
    conversations = Conversations(runner_parts, catalog, directory, stored, transcripts, tasks)
    messages = MessageService(terminals, agent_monitor)
    deliveries = Deliveries(
        database,
        events,
        people,
        projects,
        sessions,
        asks,
        agent_monitor,
        messages,
        conversations,
        tasks,
    )
    guests = Guests(
        config,
        GuestList(database),
        project_service,
        balances,
        limits,
        egress,
        asks,
        deliveries,
        chooser,
    )
    job_core = JobCore(config, database, people, tokens, person_limits, events, asks, undo, tasks)
    cluster = ClusterParts(Hosts(config, people, groups), projects, budget_monitor, job_core, tasks)
    jobs = JobParts(config, people, asks, undo, job_core, cluster.engine, tasks)
    instruments.registry.register(JobMetrics(people, jobs.jobs.store))
    schedules = ScheduleParts(config, people, projects, tokens, events, audit, jobs.jobs, tasks)
    box = SuggestionBox(database)
    suggestions = Suggestions(box, project_service, pipeline, egress, live_grants)
    bridge = BridgeService(
        config,
        launcher,
        bridge_ports,
        project_service,
        suggestions,
        guests,
        ScheduleTools(schedules.schedules),
        audit,
        tasks,
    )

    # Notifications.
    outbox, sender = Outbox(database), Sender(config, Webhooks(state), gateway.client)
    kinds, waits = Kinds(config, people, sessions), Waits(config, sessions)
    dispatcher = Dispatcher(
        config, kinds, outbox, sender, waits, people, instruments.notifications, tasks
    )
    webhooks = WebhookService(sender.webhooks, outbox, sender, dispatcher, people)
    events.observers += dispatcher.hear, webhooks.hear

    # Administration.
    people_service = PeopleService(
        config,
        database,
        people,
        homes,
        projects,
        grants,
        sessions,
        tmux_servers,
        events,
        default_accounts,
        groups,
        person_limits,
        identities,
        tokens,
    )
    people_service.converge()
    token_monitor = TokenMonitor(tokens, sessions, tasks)
    events.observers.append(token_monitor.notice)
    token_service = Tokens(tokens, people, projects, events, token_monitor)
    sign_ins = SignIns(config, launcher, people, identities, token_service, audit, tasks)
    team = TeamParts(people_service, project_service, accounts, egress, defaults, budgets)
    reconfigure = [
        lambda: logs.configure(config.settings),
        gateway.reconfigure,
        keys.renew,
        host_shares.limit_total,
        uids.announce,
    ]
    reloader = Reloader(config, catalog, events, reconfigure)
    tasks.start_soon(reloader.reload_on_sighup)

    services: list[Service] = [
        revoker,
        token_monitor,
        host_shares,
        disk,
        PtyLimits(config, person_limits, sessions, tasks),
        retention,
        leases,
        secrets,
        gateway,
        budget_monitor,
        sign_ins,
        login_runner,
        lender,
        bridge,
        host,
        conversations,
        deliveries,
        *jobs.services,
        *cluster.services,
        people_service,
        TranscriptRetention(config, people, conversations, tasks),
        installer,
        AgentUpdates(config, installer),
        webhooks,
        dispatcher,
        *schedules.services,
    ]
    if settings.userdb_dir:
        services.append(SlotNames(settings.userdb_dir, people, events, tasks))
    live_shells = Shells(records, starter, terminals, tasks)
    # In the order in which they hear of a session's end.
    hooks: Sequence[SessionHooks] = [
        live_shells,
        held,
        guards,
        file_grants,
        installer,
        TerminalTurns(config, agent_monitor, socket_folders, records, transcripts, secrets, audit),
        agent_monitor,
        conversations,
        overlays,  # keeps the conversation that the monitor has learnt of
        home_changes,
        bridge,
        deliveries,
        bridge_ports,
        lender,
        gateway,  # reports its last totals, which usage and denials need
        IdleMonitor(gateway, sessions, terminals),
        daily_time,
        usage_recorder,
        asks,  # masks its reply while the secrets are still known
        job_core.steps,
        secrets,
        keys,
        ssh_agent,
        forwards,
        egress,
        denials,
        audit,
        leases,  # takes our text out of the folder, before the last checkpoint
        checkpoints,
        worktrees,  # may remove the folder
    ]
    internal_hooks = [agent_monitor, lender, login_runner, gateway, forwards, egress]
    supervisor = SessionSupervisor(
        config,
        people,
        sessions,
        records,
        terminals,
        socket_folders,
        events,
        remote_mounts,
        hooks,
        internal_hooks,
    )

    # Routes ask for these by type.
    app = create_app(
        *(config, events, people, sessions, terminals, cgroups, shutdown, pipeline),
        *(people_service, project_service, reloader, metrics, Backups(config, sessions, events)),
        *(egress, forwards, denials, secrets, budgets, audit, live_grants, Gauges(sessions, usage)),
        *(leases, worktrees, undo, suggestions, guests, installer, asks, accounts),
        *(defaults, keys, ssh_agent, transcripts, console_ports),
        TrustService(
            database,
            journal,
            catalog,
            admission,
            project_service,
            HeldReview(held, projects, git),
            scanner,
        ),
        UsageReports(state / FILE_NAME, payers, projects, sessions, gateway),
        GroupService(groups, people, project_service, account_store, revoker, events),
        *(tokens, token_service, sign_ins),
        *jobs.for_routes,
        *schedules.for_routes,
        *cluster.for_routes,
        TeamService(database, team, revoker, events),
        EventStreams(events, projects, records, sessions),
        DiskReports(
            config, people, projects, homes, records, snapshots.stores, worktrees, remote_mounts
        ),
        Overview(projects, sessions, usage),
        home_changes,
        HomeImports(config, homes, catalog, starter, home_changes),
        messages,
        Approvals(terminals, agent_monitor, audit.note),
        live_shells,
        webhooks,
        *(resumes, conversations, directory),
        Logins(accounts, homes, login_runner, token_cache, forwards, tasks),
        UsageViews(accounts, login_runner, lender, tasks),
        Doctor(
            config, people, uids, projects, launcher, starter, binaries, cluster.cluster.examine
        ),
    )
    control = ControlServer(app, people, tokens, instruments.requests, cluster.cluster.is_worker)
    events.observers.append(control.heard)
    token_monitor.observers += control.recheck, schedules.lapses.sweep
    return Daemon(control, sessions, shutdown, supervisor, services, tmux_servers, pool, cgroups)
