"""A cell is an init in fresh namespaces and a cgroup of its own, waiting for its plan.

Making one is the slow part of a start and depends on nothing in the request, so it is done ahead.
"""

import os
import secrets
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import anyio
import structlog
from pyroute2 import IPRoute

from agentd.confine import filters, jobs
from agentd.confine.launcher import Child, Launcher
from agentd.confine.plan import Descriptor, Plan
from agentd.errors import AgentdError, Unavailable
from agentd.kernel import cgroups, landlock, namespaces, processes
from agentd.kernel.beneath import closing

log = structlog.get_logger()

_RESTOCK_AFTER = 0.03
"""Long enough for a short command to end first, and not share the processor with this."""

_LOOPBACK_INDEX = 1
_SCOPE_HOST = 254
# The mount and cgroup namespaces come later, with the plan: both are snapshots of the moment.
_NAMESPACES = (
    namespaces.CLONE_NEWPID
    | namespaces.CLONE_NEWNET
    | namespaces.CLONE_NEWIPC
    | namespaces.CLONE_NEWUTS
)


class Cell:
    def __init__(self, launcher: Launcher, name: str, init: Child, group: Path | None) -> None:
        self.name = name
        self.init = init
        self.born = processes.birth(init.pid)
        self.groups = [group] if group else []
        self._launcher = launcher

    async def socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM
    ) -> socket.socket:
        (made,) = await self.init.ask(jobs.MakeSocket(family, kind))
        return socket.socket(fileno=made)

    async def run(
        self,
        plan: Plan,
        to_join: Sequence[Path],
        status: int,
        stdio: Sequence[int] = (),
        lifeline: int | None = None,
    ) -> None:
        """Enforce the plan. Returns once its program has been executed, or has failed to be."""
        with ExitStack() as opened:
            tasks = [os.open(group / "tasks", os.O_WRONLY) for group in to_join]
            job = jobs.Run(
                plan=plan,
                id_maps=await self._launcher.id_maps(plan.steps, plan.user),
                filters=filters.for_plan(plan),
                join=tuple(Descriptor(opened.enter_context(closing(file))) for file in tasks),
                status=Descriptor(status),
                stdio=tuple(map(Descriptor, stdio)),
                lifeline=None if lifeline is None else Descriptor(lifeline),
            )
            await self.init.ask(job)

    def limit(self, plan: Plan) -> list[Path]:
        """Set the plan's limits. Returns the groups for `run` to join."""
        to_join = self._launcher.groups.limit(self.name, plan.limits)
        self.groups += to_join
        return to_join

    async def discard(self) -> None:
        with closing(os.dup(self.init.pidfd)) as pidfd, anyio.move_on_after(5, shield=True):
            self.init.kill()
            await anyio.wait_readable(pidfd)
        for group in self.groups:
            cgroups.remove(group)


class Cells:
    """Hands out cells, and keeps a spare one ready."""

    def __init__(self, launcher: Launcher, *, with_namespaces: bool) -> None:
        self._launcher = launcher
        self._with_namespaces = with_namespaces
        self._spares: list[Cell] = []
        self._wanted = anyio.Event()

    async def ready(self) -> None:
        """Make sure of a spare, for a `take` that follows with no await between."""
        while not self._spares or processes.has_exited(self._spares[-1].init.pidfd):
            if self._spares:
                await self._spares.pop().discard()
            else:
                cell = await self._make()
                self._spares.append(cell)

    def take(self) -> Cell:
        return self._spares.pop()

    def restock(self) -> None:
        self._wanted.set()

    async def keep_stocked(self) -> None:
        try:
            while True:
                try:
                    await self.ready()
                except (AgentdError, OSError) as error:
                    log.warning("cannot prepare a session", cause=str(error))
                await self._wanted.wait()
                self._wanted = anyio.Event()
                await anyio.sleep(_RESTOCK_AFTER)
        finally:
            while self._spares:
                await self._spares.pop().discard()

    async def _make(self) -> Cell:
        # Version 2 can allow a rename between folders, which git needs. Version 3 can refuse a
        # truncation, which only matters where no mount is read-only.
        _require_landlock(*((2, "5.19") if self._with_namespaces else (3, "6.2")))
        name = secrets.token_hex(6)
        group = self._launcher.groups.create(name)
        flags = 0
        if self._with_namespaces:
            flags = _NAMESPACES | (namespaces.CLONE_NEWUSER if os.geteuid() else 0)
        try:
            cell = Cell(self._launcher, name, await self._launcher.fork(flags, group), group)
        except BaseException:
            if group:
                cgroups.remove(group)
            raise
        try:
            if self._with_namespaces:
                with await cell.socket(socket.AF_NETLINK, socket.SOCK_DGRAM) as netlink:
                    await anyio.to_thread.run_sync(_raise_loopback, netlink)
        except BaseException:
            await cell.discard()
            raise
        return cell


def _raise_loopback(netlink: socket.socket) -> None:
    # A netlink socket belongs to the namespace that it was made in, so nobody has to enter that.
    # In a worker thread, because pyroute2 runs an asyncio loop of its own.
    with IPRoute(fileno=netlink.detach()) as route:
        route.link("set", index=_LOOPBACK_INDEX, state="up")
        # The address of its host name. With 127.0.0.1 alone, glibc decides that there is no IPv4,
        # and a program that asks with AI_ADDRCONFIG cannot even resolve localhost.
        route.addr(
            "add", index=_LOOPBACK_INDEX, address="127.0.1.1", prefixlen=8, scope=_SCOPE_HOST
        )


def _require_landlock(least: int, linux: str) -> None:
    if (version := landlock.abi()) < least:
        raise Unavailable(
            "no_landlock",
            "this kernel's Landlock is too old" if version else "this kernel offers no Landlock",
            f"use Linux {linux} or later, with `landlock` in its lsm= list and seccomp allowing it",
        )
