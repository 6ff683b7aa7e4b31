"""The parts that run schedules: each is built once, from those above it."""

import time

import anyio.abc

from agentd.features.audit.recorder import AuditRecorder
from agentd.features.jobs.service import Jobs
from agentd.features.schedules.history import History
from agentd.features.schedules.lapses import Lapses
from agentd.features.schedules.scheduler import Scheduler
from agentd.features.schedules.service import Schedules
from agentd.features.schedules.store import ScheduleStore
from agentd.features.schedules.submitter import Submitter
from agentd.features.schedules.triggers import Triggers
from agentd.people.slots import People
from agentd.people.tokens import TokenStore
from agentd.projects.registry import Projects
from agentd.sessions.events import Events
from agentd.sessions.hooks import Service
from agentd.settings import Config


class ScheduleParts:
    def __init__(
        self,
        config: Config,
        people: People,
        projects: Projects,
        tokens: TokenStore,
        events: Events,
        audit: AuditRecorder,
        jobs: Jobs,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        store = ScheduleStore(jobs.store.database)
        submitter = Submitter(store, people, projects, tokens, jobs, audit)
        history = History(store, events)
        scheduler = Scheduler(store, submitter, history, time.time, tasks)
        self.lapses = Lapses(store, submitter, history)
        events.observers += scheduler.notice, self.lapses.notice
        self.schedules = Schedules(config, store, submitter, history, jobs.sessions)
        triggers = Triggers(store, submitter, history, time.time)

        self.services: list[Service] = [self.lapses, scheduler]
        self.for_routes: list[object] = [self.schedules, triggers]
