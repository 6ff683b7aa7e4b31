"""The parts that run jobs: each is built once, from those above it."""

import anyio.abc

from agentd.features.checkpoints.undo import UndoService
from agentd.features.conversations.ask import AskService
from agentd.features.jobs.apply import PatchApplier
from agentd.features.jobs.artifacts import Artifacts
from agentd.features.jobs.attempts import Attempts
from agentd.features.jobs.checkouts import Checkouts
from agentd.features.jobs.clones import Clones
from agentd.features.jobs.journal import AttemptJournal
from agentd.features.jobs.local import LocalEngine
from agentd.features.jobs.orders import Orders
from agentd.features.jobs.progress import Engine, Progress
from agentd.features.jobs.retention import JobRetention
from agentd.features.jobs.rollback import Rollback
from agentd.features.jobs.service import Jobs
from agentd.features.jobs.steps import Steps
from agentd.features.jobs.store import JobStore
from agentd.features.jobs.submission import Submissions
from agentd.people.limits import PersonLimits
from agentd.people.slots import People
from agentd.people.tokens import TokenStore
from agentd.sessions.events import Events
from agentd.sessions.hooks import Service
from agentd.settings import Config
from agentd.store.database import Database


class JobCore:
    """What either engine works with."""

    def __init__(
        self,
        config: Config,
        database: Database,
        people: People,
        tokens: TokenStore,
        limits: PersonLimits,
        events: Events,
        asks: AskService,
        undo: UndoService,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        sessions, artifacts = asks.sessions, Artifacts(config.settings.state_dir)
        self.artifacts = artifacts

        # What runs on this host.
        journal = AttemptJournal(database)
        self.steps = Steps(journal, artifacts, people, sessions, asks)
        worktrees = asks.pipeline.worktrees
        clones = Clones(
            config, asks.pipeline.starter.homes, worktrees.projects, worktrees.held, sessions
        )
        checkouts, rollback = Checkouts(self.steps, worktrees, clones), Rollback(self.steps, undo)
        self.attempts = Attempts(
            config,
            journal,
            self.steps,
            checkouts,
            rollback,
            sessions,
            limits,
            asks.usage,
            tasks,
            config.settings.cluster.name,
        )

        # What is submitted on this host.
        self.progress = Progress(JobStore(database), events)
        self.orders = Orders(config, tokens, self.progress.store, artifacts)


class JobParts:
    def __init__(
        self,
        config: Config,
        people: People,
        asks: AskService,
        undo: UndoService,
        core: JobCore,
        engine: Engine | None,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        """With no `engine`, jobs run on this host."""
        store, progress, attempts = core.progress.store, core.progress, core.attempts
        sessions, artifacts = asks.sessions, core.artifacts
        self.services: list[Service] = [attempts]
        if engine is None:
            engine = local = LocalEngine(config, progress, core.orders, attempts, tasks)
            self.services.append(local)
        progress.on_release.append(engine.released)
        submissions = Submissions(config, store, asks, engine)
        self.jobs = Jobs(store, artifacts, submissions, progress, engine, attempts, sessions)

        retention = JobRetention(config, people, self.jobs, tasks)
        self.services.append(retention)
        self.for_routes: list[object] = [PatchApplier(artifacts, asks.pipeline, undo), self.jobs]
