"""The parts that every feature builds on."""

import hashlib
import os
import sqlite3
from dataclasses import dataclass

import anyio
import anyio.abc

from agentd.agents.catalog import Catalog
from agentd.api.daemon import ShutdownSignal
from agentd.confine.cgroups import CgroupTree
from agentd.confine.launcher import Launcher
from agentd.confine.pool import SandboxPool
from agentd.features.admin.people import PeopleService
from agentd.features.admin.projects import ProjectService
from agentd.people.homes import Homes
from agentd.people.slots import People
from agentd.projects.folders import FolderRules
from agentd.projects.registry import Projects
from agentd.sessions.admission import Admission
from agentd.sessions.base_mounts import BaseMounts
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.records import Records
from agentd.sessions.registry import Sessions
from agentd.sessions.starter import Starter
from agentd.sessions.supervisor import SessionSupervisor
from agentd.sessions.terminals import Terminals
from agentd.settings import Config
from agentd.terminal.servers import TmuxServers


@dataclass(frozen=True)
class Core:
    config: Config
    database: sqlite3.Connection
    tasks: anyio.abc.TaskGroup
    events: Events
    groups: CgroupTree
    launcher: Launcher
    pool: SandboxPool
    people: People
    homes: Homes
    projects: Projects
    rules: FolderRules
    catalog: Catalog
    servers: TmuxServers
    records: Records
    sessions: Sessions
    terminals: Terminals
    grants: Grants
    supervisor: SessionSupervisor
    starter: Starter
    people_service: PeopleService
    sharing: ProjectService
    shutdown: ShutdownSignal


def build_core(config: Config, database: sqlite3.Connection, tasks: anyio.abc.TaskGroup) -> Core:
    settings = config.settings
    catalog = Catalog(config.file.parent / "profiles")
    events = Events()
    groups = CgroupTree(
        hashlib.sha256(os.fsencode(settings.state_dir)).hexdigest()[:8], settings.cgroup
    )
    launcher = Launcher(groups)
    system = BaseMounts(config)
    pool = SandboxPool(launcher, system if config.namespaces else None)
    people = People(database, config)
    homes = Homes(settings.state_dir, settings.runtime_dir, config.parent_dir_mode)
    projects = Projects(database)
    rules = FolderRules(config)
    servers = TmuxServers(config, launcher, tasks)
    records = Records(database, settings.state_dir)
    sessions = Sessions(config, records, events)
    terminals = Terminals(servers, homes, records)
    grants = Grants(rules, projects)
    supervisor = SessionSupervisor(config, sessions, records, terminals, events, tasks)
    admission = Admission(config, people, homes, projects, rules, catalog)
    starter = Starter(
        config,
        admission,
        grants,
        homes,
        system,
        pool,
        groups,
        sessions,
        records,
        terminals,
        supervisor,
        events,
    )
    return Core(
        config=config,
        database=database,
        tasks=tasks,
        events=events,
        groups=groups,
        launcher=launcher,
        pool=pool,
        people=people,
        homes=homes,
        projects=projects,
        rules=rules,
        catalog=catalog,
        servers=servers,
        records=records,
        sessions=sessions,
        terminals=terminals,
        grants=grants,
        supervisor=supervisor,
        starter=starter,
        people_service=PeopleService(
            config, people, homes, projects, grants, sessions, servers, events
        ),
        sharing=ProjectService(config, people, projects, rules, sessions, events),
        shutdown=ShutdownSignal(),
    )
