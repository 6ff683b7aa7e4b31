"""Port forwards: a session's port on the host's loopback, or a host's port on the session's."""

import errno
import os
import socket
import sqlite3
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from agentd.errors import AgentdError, Conflict, Forbidden, Invalid, NotFound, TooMany
from agentd.features.network.gateway import GatewayService, listening
from agentd.gateway import proxy_env, upstream
from agentd.gateway.bridge import messages as bridge
from agentd.gateway.messages import Endpoint, ListenerKind
from agentd.people.callers import Caller
from agentd.projects.registry import Project, Projects
from agentd.protocol.hosts import ALL_PORTS
from agentd.protocol.network import AddForward, Direction, Forward
from agentd.protocol.projects import Role
from agentd.sessions import host_access
from agentd.sessions.console_ports import ConsolePorts
from agentd.sessions.grants import WIDENED
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.landlock_only import require_namespaces
from agentd.sessions.records import Note, Records
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config

MAX_FORWARDS = 16
FIRST_UNPRIVILEGED_PORT = 1024
OWN_PORTS = (proxy_env.PORT, bridge.PORT)
"""On which the gateway and the bridge listen in a session."""

_NOTE = Note("forwards", list[Forward])
_ADDED = Note("added_forwards", list[Forward])
_REMOVED = Note("removed_host_ports", list[int])
_PURPOSES = {
    Direction.TO_SESSION: ListenerKind.PUBLISHED,
    Direction.TO_HOST: ListenerKind.HOST_PORT,
}


@dataclass(frozen=True, eq=False)
class Forwards(SessionHooks):
    config: Config
    gateway: GatewayService
    projects: Projects
    stored: Records
    console_ports: ConsolePorts

    def check(self, ctx: StartContext) -> None:
        for port in ctx.request.host_ports:
            asker = ctx.asker("host_ports", port)
            self.check_host_port(asker, ctx.project, port)
            is_listed = port in self.config.settings.network.host_ports
            if ctx.live and asker.uid == ctx.caller.uid and not is_listed:
                host_access.note(ctx.live.session)  # an administrator's own default

    async def connect(self, ctx: StartContext, spec: SandboxSpec, needed: Set[int]) -> None:
        """Forward the host's ports that were asked for, and those that agentd itself `needed`."""
        ports = sorted({*needed, *ctx.request.host_ports})
        if ports:
            spec.policy_notes["host ports"] = ", ".join(map(str, ports))
        if ctx.live:
            for port in ports:
                await self._open(ctx.live.session, Forward(Direction.TO_HOST, port, port))

    async def adopted(self, session: Session) -> None:
        forwards = self.of(session)
        _NOTE.set(session.record, [])
        for forward in forwards:
            try:
                await self._open(
                    session, forward, self.gateway.client.inherit(session.id, _endpoint(forward))
                )
            except AgentdError as error:
                session.record.notices.append(f"a forward was lost in a restart: {error.cause}")

    async def ended(self, session: Session) -> None:
        _NOTE.clear(session.record)

    def of(self, session: Session) -> list[Forward]:
        return _NOTE.get(session.record) or []

    def added_to(self, session: Session) -> list[Forward]:
        """Since its start. This and `removed_from` still answer after its end."""
        return _ADDED.get(session.record) or []

    def removed_from(self, session: Session) -> list[int]:
        """The ports of the host that it could once reach."""
        return _REMOVED.get(session.record) or []

    def keep_removed(self, session: Session, ports: Set[int]) -> None:
        """For one that resumes another, so that no default opens them again."""
        _REMOVED.set(session.record, sorted(ports))

    async def add(self, caller: Caller, session: Session, request: AddForward) -> Forward:
        caller.require_host("forward a port of the host")
        require_namespaces(session.record.namespaces, "a forward")
        port = _checked(request.port)
        listen = None if request.listen is None else _checked(request.listen)
        await session.launched.wait()
        if request.direction is Direction.TO_HOST:
            self.check_host_port(caller, self.projects.by_id(session.record.project_id or 0), port)
            host_access.note(session)
            WIDENED.set(session.record, True)
            return await self._add(session, Forward(Direction.TO_HOST, port, listen or port))
        if port in OWN_PORTS:
            cause = f"port {port} is agentd's own, and would lend the host this session's rights"
            raise Invalid("bad_port", cause, "see the session's ports with `agentctl show`")
        if not self.config.settings.network.publish:
            caller.require_admin("publish a port, since network.publish is off")
        if listen and listen < FIRST_UNPRIVILEGED_PORT:
            caller.require_admin(f"listen on a port below {FIRST_UNPRIVILEGED_PORT}")
        return await self.publish(session, port, listen)

    async def publish(self, session: Session, port: int, listen: int | None = None) -> Forward:
        """Without `listen`, on the same port of the host if that is to be had, or else on any."""
        if not session.record.namespaces:  # Its ports are the host's already.
            return Forward(Direction.TO_SESSION, port, port)
        for forward in self.of(session):
            is_published = (forward.direction, forward.port) == (Direction.TO_SESSION, port)
            if is_published and listen in (None, forward.listen):
                return forward
        if listen is None and port >= FIRST_UNPRIVILEGED_PORT:
            with suppress(Conflict):
                return await self._add(session, Forward(Direction.TO_SESSION, port, port))
        return await self._add(session, Forward(Direction.TO_SESSION, port, listen or 0))

    async def remove(self, session: Session, direction: Direction, port: int) -> list[Forward]:
        session.require_live()
        forwards = self.of(session)
        removed = [f for f in forwards if (f.direction, f.port) == (direction, port)]
        if not removed:
            cause = f"{session.record.name} has no such forward of port {port}"
            raise NotFound(
                "no_such_forward", cause, f"see `agentctl forward {session.record.name}`"
            )
        for forward in removed:
            self.gateway.client.remove_listener(session.id, _endpoint(forward))
        _NOTE.set(session.record, [forward for forward in forwards if forward not in removed])
        _ADDED.set(session.record, [f for f in self.added_to(session) if f not in removed])
        if direction is Direction.TO_HOST and port in session.record.request.host_ports:
            _REMOVED.set(session.record, sorted({*self.removed_from(session), port}))
        await self._commit(session)
        return removed

    async def _add(self, session: Session, forward: Forward) -> Forward:
        if forward not in self.of(session):
            forward = await self._open(session, forward)
            _ADDED.set(session.record, [*self.added_to(session), forward])
            await self._commit(session)
        return forward

    async def _open(
        self, session: Session, forward: Forward, listener: socket.socket | None = None
    ) -> Forward:
        if len(self.of(session)) >= MAX_FORWARDS:
            cause = f"a session may have {MAX_FORWARDS} forwards"
            raise TooMany("too_many_forwards", cause, "remove one with `agentctl forward --remove`")
        listener = listener or await self._listen(session, forward)
        forward = replace(forward, listen=listener.getsockname()[1])
        self.gateway.add_listener(session, _endpoint(forward), listener)
        _NOTE.set(session.record, [*self.of(session), forward])
        return forward

    async def _listen(self, session: Session, forward: Forward) -> socket.socket:
        is_inside = forward.direction is Direction.TO_HOST
        try:
            if is_inside:
                return await self.gateway.listen_inside(session, forward.listen)
            listener = listening(socket.socket(), forward.listen)
            if listener.getsockname()[1] in self._ports_relied_on():
                listener.close()
                raise OSError(errno.EADDRINUSE, "the settings name it for another service")
            self.console_ports.published(listener.getsockname()[1])
            return listener
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
            where = f"port {forward.listen} {'in the session' if is_inside else 'of the host'}"
            cause = f"cannot listen on {where}: {error.strerror}"
            raise Conflict(
                "port_taken", cause, "choose another with `forward --listen PORT`"
            ) from None

    def _ports_relied_on(self) -> set[int | None]:
        """While such a service is down, a session on its port would get everybody's keys."""
        network, providers = self.config.settings.network, self.config.settings.providers
        proxy, _ = upstream.choose(network, os.environ)
        urls = [*(provider.url for provider in providers.values()), proxy or ""]
        urls.append(self.config.settings.oidc.issuer or "")  # there, it could sign in as anybody
        consoles = self.console_ports.kept()
        return {*network.host_ports, *consoles, *(urlsplit(url).port for url in urls)}

    async def _commit(self, session: Session) -> None:
        with suppress(sqlite3.OperationalError):
            self.stored.save(session.record)
        await self.gateway.client.settle()

    def check_host_port(self, caller: Caller, project: Project | None, port: int) -> None:
        if _checked(port) in self.console_ports.kept():
            cause = f"port {port} of the host is a web console's, which no session may reach"
            raise Forbidden("console_port", cause, "use another, or change the [console] settings")
        if caller.admin:
            return
        if port not in self.config.settings.network.host_ports:
            cause = f"only an administrator may let a session reach port {port} of the host"
            raise Forbidden(
                "over_ceiling", cause, "ask one to, or to list it in network.host_ports"
            )
        if project is None or project.role_of(caller.uid) not in (Role.OWNER, Role.EDITOR):
            cause = "a reader's session may not reach the host's ports"
            raise Forbidden("read_only", cause, "ask the project's owner to make you an editor")


def _checked(port: int) -> int:
    if port not in ALL_PORTS:
        raise Invalid("out_of_range", f"{port} is not a port", "choose one from 1 to 65535")
    return port


def _endpoint(forward: Forward) -> Endpoint:
    return Endpoint(
        purpose=_PURPOSES[forward.direction], port=forward.listen, leads_to=forward.port
    )
