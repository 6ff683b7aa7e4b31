"""The daemon's parts, each made once and given what it needs."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from fastapi import FastAPI

from agentd.api.app import create_app
from agentd.api.server import ControlServer
from agentd.settings import Config
from agentd.wiring import accounts, agents, folder, history, network, service
from agentd.wiring.assembly import Assembly
from agentd.wiring.core import Core, build_core

# The order in which they prepare a start: first where the session works, last what it runs.
_FEATURES = (history, folder, network, accounts, agents, service)


def _assemble(core: Core) -> FastAPI:
    assembly = Assembly()
    for part in vars(core).values():
        assembly.add(part)
    for feature in _FEATURES:
        feature.assemble(core, assembly)
    core.supervisor.participants = [*assembly.participants, *assembly.last]
    return create_app(assembly.parts, assembly.routers, assembly.around_routes)


@asynccontextmanager
async def running(
    config: Config, database: sqlite3.Connection
) -> AsyncIterator[tuple[Core, ControlServer]]:
    """A daemon that has recovered and is ready to serve. Sessions outlive the block."""
    core = None
    try:
        async with anyio.create_task_group() as tasks:
            core = build_core(config, database, tasks)
            app = _assemble(core)
            core.people_service.converge()
            for participant in core.supervisor.participants:
                await participant.open()
            await core.supervisor.recover()
            core.groups.sweep(keep={"helpers", *core.sessions.live})
            tasks.start_soon(core.pool.keep_stocked)

            yield core, ControlServer(app, core.people)

            live = list(core.sessions.live.values())
            for participant in reversed(core.supervisor.participants):
                await participant.close(sessions_remain=bool(live))
            await core.servers.end_all_but({session.record.uid for session in live})
            tasks.cancel_scope.cancel()
    finally:
        if core:
            core.launcher.close()
            core.groups.sweep(keep={"helpers", *core.sessions.live} if core.sessions.live else ())
