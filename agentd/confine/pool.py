"""A pool of warm sandboxes: the part of a session that can be made before its request arrives.

That is a cgroup, the namespaces, a loopback, the base mounts, init, and the process that will
become the program.
"""

import os
import secrets
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import anyio
import structlog

from agentd.confine import filters, network, requests
from agentd.confine.launcher import Child, Launcher, ask
from agentd.confine.plan import Access, Bind, Descriptor, Plan, Source, Step
from agentd.errors import AgentdError, Unavailable
from agentd.kernel import cgroups, channel, landlock, namespaces, processes, tproxy
from agentd.kernel.beneath import closing

log = structlog.get_logger()

_SPARES = 2
"""A terminal session takes a second sandbox for its checkpoint."""
_SPARE_SOCKETS = 2
"""For the proxy and the bridge to listen on."""
_REFILL_DELAY = 0.05
"""Long enough for a short command to end first, and not share the processor with this."""

# Init makes the mount and cgroup namespaces once it has joined its v1 groups and forked.
_NAMESPACES = (
    namespaces.CLONE_NEWPID
    | namespaces.CLONE_NEWNET
    | namespaces.CLONE_NEWIPC
    | namespaces.CLONE_NEWUTS
)


class BaseMountSource(Protocol):
    """The steps with which every plan begins."""

    def steps(self, until: ExitStack) -> tuple[Step, ...]: ...

    def version(self) -> object:
        """It changes when steps that were applied earlier would no longer show the host's."""

    async def refresh(self) -> object:
        """Prepare for `steps`. Returns the version that they will show."""


class WarmSandbox:
    def __init__(self, launcher: Launcher, name: str, init: Child, groups: list[Path]) -> None:
        self.name = name
        self.init = init
        self.born = processes.birth(init.pid)
        self.groups = groups
        self.base_mounts: tuple[Step, ...] = ()
        """Already applied, so the descriptors in it are closed."""
        self._version: object = None
        self._launcher = launcher
        self._program, self._programs_end = channel.pair()
        self._program.setblocking(False)
        self._sockets: list[socket.socket] = []
        self._resolver: socket.socket | None = None
        self.divert_error: str | None = None
        """Why only programs that use the proxy can reach the gateway, if that is so."""

    async def set_up(self, base: BaseMountSource | None, to_join: Sequence[Path]) -> None:
        """Without a `base`, the sandbox has no namespaces."""
        with self._programs_end as end, ExitStack() as opened:
            if base:
                self._version = await base.refresh()
                self.base_mounts = base.steps(opened)
            tasks = (os.open(group / "tasks", os.O_WRONLY) for group in to_join)
            join = tuple(Descriptor(opened.enter_context(closing(file))) for file in tasks)
            await self.init.ask(
                requests.CreateSandbox(self.base_mounts, bool(base), Descriptor(end.fileno()), join)
            )
        if base:
            await self._set_up_network()
            for _ in range(_SPARE_SOCKETS):
                self._sockets.append(await self._make_socket(socket.AF_INET, socket.SOCK_STREAM))

    async def _set_up_network(self) -> None:
        make = self._make_socket
        resolver = self._resolver = await make(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            netfilter = await make(socket.AF_NETLINK, socket.SOCK_DGRAM, tproxy.NETLINK_NETFILTER)
            await anyio.to_thread.run_sync(network.divert, netfilter, resolver)
        except (AgentdError, OSError) as error:
            self.divert_error = error.cause if isinstance(error, AgentdError) else error.strerror
            self._close_resolver()
        with await make(socket.AF_NETLINK, socket.SOCK_DGRAM) as netlink:
            await anyio.to_thread.run_sync(network.raise_loopback, netlink, not self.divert_error)

    def take_resolver(self) -> socket.socket | None:
        """The UDP socket that gets the session's DNS queries. None if there is a `divert_error`."""
        resolver, self._resolver = self._resolver, None
        return resolver

    def _close_resolver(self) -> None:
        if resolver := self.take_resolver():
            resolver.close()

    def is_usable(self, base: BaseMountSource | None) -> bool:
        alive = not any(map(processes.has_exited, (self.init.pidfd, self._program.fileno())))
        return alive and (base is None or base.version() == self._version)

    async def _make_socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        (made,) = await self.init.ask(requests.MakeSocket(family, kind, protocol=protocol))
        return socket.socket(fileno=made)

    async def socket(self) -> socket.socket:
        """A TCP socket in the sandbox's network namespace."""
        if self._sockets:
            return self._sockets.pop()
        return await self._make_socket(socket.AF_INET, socket.SOCK_STREAM)

    async def run(
        self,
        plan: Plan,
        status: int,
        spawner: int | None,
        stdio: Sequence[int] = (),
        lifeline: int | None = None,
    ) -> None:
        """Enforce the plan. Returns once its program has been executed, or has failed to be."""
        self._close_resolver()  # If nobody has taken it, a query must fail and not wait.
        applied = len(self.base_mounts)
        assert plan.steps[:applied] == self.base_mounts, "the plan was made for another sandbox"
        closed = plan.closed_ports
        ports = await anyio.to_thread.run_sync(_port_rules, closed) if closed else None
        with ExitStack() as opened:
            own = () if plan.namespaces else tuple(_readable(it, opened) for it in self.groups)
            request = requests.Run(
                plan=replace(plan, steps=plan.steps[applied:] + own),
                id_maps=await self._launcher.id_maps(plan.steps, plan.user),
                filters=filters.for_plan(plan),
                stdio=tuple(map(Descriptor, stdio)),
                spawner=None if spawner is None else Descriptor(spawner),
                port_rules=Descriptor(ports.descriptor) if ports else None,
                status=Descriptor(status),
            )
            # Init first: if we die between the two, no program runs that nobody watches.
            watched = None if lifeline is None else Descriptor(lifeline)
            with suppress(ConnectionError):  # then the program's process has gone with it
                watch = requests.Watch(plan.user, Descriptor(status), watched, plan.forbidden_modes)
                requests.send(self.init.connection, watch)
            await ask(self._program, request)

    def close(self) -> None:
        """Close what only a start needs."""
        self._close_resolver()
        for spare in (self._program, self._programs_end, *self._sockets):
            spare.close()

    async def discard(self) -> None:
        with closing(os.dup(self.init.pidfd)) as pidfd, anyio.move_on_after(5, shield=True):
            self.close()
            self.init.kill()
            await anyio.wait_readable(pidfd)
        for group in self.groups:
            cgroups.remove(group)


class SandboxPool:
    """Hands out sandboxes, and keeps spare ones ready."""

    def __init__(self, launcher: Launcher, base: BaseMountSource | None) -> None:
        self._launcher = launcher
        self._base = base
        self._spares: list[WarmSandbox] = []
        self._wanted = anyio.Event()

    async def ready(self) -> None:
        """Make sure of a spare, for a `take` that follows with no await between."""
        while self._spares and not self._spares[-1].is_usable(self._base):
            await self._spares.pop().discard()
        if not self._spares:
            self._spares.append(await self._make())

    def take(self) -> WarmSandbox:
        return self._spares.pop()

    def restock(self) -> None:
        self._wanted.set()

    async def keep_stocked(self) -> None:
        try:
            while True:
                try:
                    while len(self._spares) < _SPARES and not self._wanted.is_set():
                        self._spares.append(await self._make())
                except (AgentdError, OSError) as error:
                    log.warning("cannot prepare a session", cause=str(error))
                except Exception:  # a start will meet it too, and must be all that fails
                    log.exception("cannot prepare a session")
                await self._wanted.wait()
                while self._wanted.is_set():
                    self._wanted = anyio.Event()
                    await anyio.sleep(_REFILL_DELAY)
        finally:
            while self._spares:
                await self._spares.pop().discard()

    async def _make(self) -> WarmSandbox:
        # Version 2 can allow a rename between folders, which git needs. Version 3 can refuse a
        # truncation, which only matters where no mount is read-only.
        _require_landlock(*((2, "5.19") if self._base else (3, "6.2")))
        name = secrets.token_hex(6)
        unified, legacy = self._launcher.groups.create(name)
        groups = [unified, *legacy] if unified else legacy
        flags = 0
        if self._base:
            flags = _NAMESPACES | (namespaces.CLONE_NEWUSER if os.geteuid() else 0)
        try:
            init = await self._launcher.fork(flags, unified)
            sandbox = WarmSandbox(self._launcher, name, init, groups)
        except BaseException:
            for group in groups:
                cgroups.remove(group)
            raise
        try:
            await sandbox.set_up(self._base, legacy)
        except BaseException:
            await sandbox.discard()
            raise
        return sandbox


_port_rules = lru_cache(maxsize=1)(landlock.PortRuleset)


def _readable(cgroup: Path, until: ExitStack) -> Bind:
    """Without namespaces, a session reads its limits where the host has its cgroup."""
    descriptor = Descriptor(until.enter_context(closing(os.open(cgroup, os.O_PATH))))
    return Bind(str(cgroup), Source(str(cgroup), descriptor), Access.READ, "its own cgroup")


def _require_landlock(minimum: int, linux: str) -> None:
    if (version := landlock.abi()) < minimum:
        raise Unavailable(
            "no_landlock",
            "this kernel's Landlock is too old" if version else "this kernel offers no Landlock",
            f"use Linux {linux} or later, with `landlock` in its lsm= list and seccomp allowing it",
        )
