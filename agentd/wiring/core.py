"""The parts that every feature builds on."""

import hashlib
import os
import sqlite3
from dataclasses import dataclass

import anyio
import anyio.abc

from agentd.agents.catalog import Catalog
from agentd.api.daemon import Curfew
from agentd.confine.cgroups import Groups
from agentd.confine.launcher import Launcher
from agentd.confine.pool import Cells
from agentd.features.admin.people import Staffing
from agentd.features.admin.projects import Sharing
from agentd.people.homes import Homes
from agentd.people.slots import People
from agentd.projects.folders import FolderRules
from agentd.projects.registry import Projects
from agentd.sessions.admission import Admission
from agentd.sessions.base_mounts import System
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.records import Records
from agentd.sessions.registry import Sessions
from agentd.sessions.starter import Starter
from agentd.sessions.supervisor import Keeper
from agentd.sessions.terminals import Terminals
from agentd.settings import Config
from agentd.terminal.servers import Servers


@dataclass(frozen=True)
class Core:
    config: Config
    database: sqlite3.Connection
    tasks: anyio.abc.TaskGroup
    events: Events
    groups: Groups
    launcher: Launcher
    cells: Cells
    people: People
    homes: Homes
    projects: Projects
    rules: FolderRules
    catalog: Catalog
    servers: Servers
    records: Records
    sessions: Sessions
    terminals: Terminals
    grants: Grants
    keeper: Keeper
    starter: Starter
    staffing: Staffing
    sharing: Sharing
    curfew: Curfew


def build_core(config: Config, database: sqlite3.Connection, tasks: anyio.abc.TaskGroup) -> Core:
    settings = config.settings
    catalog = Catalog(config.file.parent / "profiles")
    events = Events()
    groups = Groups(
        hashlib.sha256(os.fsencode(settings.state_dir)).hexdigest()[:8], settings.cgroup
    )
    launcher = Launcher(groups)
    system = System(config)
    cells = Cells(launcher, system if config.namespaces else None)
    people = People(database, config)
    homes = Homes(settings.state_dir, settings.runtime_dir, config.corridor)
    projects = Projects(database)
    rules = FolderRules(config)
    servers = Servers(config, launcher, tasks)
    records = Records(database, settings.state_dir)
    sessions = Sessions(config, records, events)
    terminals = Terminals(servers, homes, records)
    grants = Grants(rules, projects)
    keeper = Keeper(config, sessions, records, terminals, events, tasks)
    admission = Admission(config, people, homes, projects, rules, catalog)
    starter = Starter(
        config,
        admission,
        grants,
        homes,
        system,
        cells,
        groups,
        sessions,
        records,
        terminals,
        keeper,
        events,
    )
    return Core(
        config=config,
        database=database,
        tasks=tasks,
        events=events,
        groups=groups,
        launcher=launcher,
        cells=cells,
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
        keeper=keeper,
        starter=starter,
        staffing=Staffing(config, people, homes, projects, grants, sessions, servers, events),
        sharing=Sharing(config, people, projects, rules, sessions, events),
        curfew=Curfew(),
    )
