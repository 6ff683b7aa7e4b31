"""The daemon's parts of a cluster: each is built once, from those above it."""

import anyio.abc

from agentd.features.budgets.monitor import BudgetMonitor
from agentd.features.cluster.engine import ClusterEngine
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.intake import Intake
from agentd.features.cluster.messages import Claim, Describe, Peek, Probe, Report
from agentd.features.cluster.messenger import Messenger
from agentd.features.cluster.origin import Origin
from agentd.features.cluster.runner import Runner
from agentd.features.cluster.service import Cluster
from agentd.features.cluster.spending import Spending
from agentd.features.cluster.survey import Survey
from agentd.features.cluster.tickets import Tickets
from agentd.features.jobs.wiring import JobCore
from agentd.projects.registry import Projects
from agentd.sessions.hooks import Service


class ClusterParts:
    def __init__(
        self,
        hosts: Hosts,
        projects: Projects,
        budgets: BudgetMonitor,
        jobs: JobCore,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        progress, store, messenger = jobs.progress, jobs.progress.store, Messenger(hosts)

        # What runs on this host.
        intake = Intake(hosts, projects, jobs.attempts, store)
        runner = Runner(intake, messenger, tasks)
        messenger.handle(Describe, intake.describe)
        messenger.handle(Peek, runner.peek)
        messenger.handle(Probe, runner.probe)

        # What is submitted on this host.
        survey, tickets = Survey(hosts, messenger), Tickets(store.database)
        spending = Spending(hosts, store, budgets)
        origin = Origin(
            hosts, messenger, survey, tickets, progress, jobs.orders, projects, spending
        )
        engine = ClusterEngine(hosts, origin, survey, jobs.attempts, tasks)
        messenger.handle(Claim, origin.claim)
        messenger.handle(Report, origin.report)

        self.cluster = Cluster(intake, messenger, progress.events)
        self.engine = engine if hosts.settings.server else None
        self.services: list[Service] = [engine, runner] if self.engine else []
        self.for_routes: list[object] = [self.cluster, messenger, engine, runner]
