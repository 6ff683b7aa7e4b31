"""Sessions' ties to the gateway, on which the network, keys, budgets and forwards all build."""

import os
import socket
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

import anyio.abc
import structlog

from agentd.confine.launcher import Launcher
from agentd.errors import AgentdError
from agentd.features.network.spawn import spawn_helper, trusted_authorities
from agentd.gateway import messages, upstream
from agentd.gateway.client import GatewayClient
from agentd.gateway.ipc import SOCKET_NAME
from agentd.gateway.messages import Admit, Endpoint, ListenerKind, Total
from agentd.kernel.beneath import FOLDER, closing
from agentd.protocol.hosts import Destination
from agentd.sessions.console_ports import ConsolePorts
from agentd.sessions.hooks import Service, SessionHooks
from agentd.sessions.records import Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.settings import Config
from agentd.settings.schema import ModelPrice

log = structlog.get_logger()

_DISMISS_TIMEOUT = 1.0
_NAMES = "names"
"""In the runtime folder. It holds a file for each session, of the names that it has looked up."""


class GatewayService(SessionHooks, Service):
    """Hears of a session's end before the features that use it, which then have its totals."""

    def __init__(
        self,
        config: Config,
        launcher: Launcher,
        sessions: Sessions,
        stored: Records,
        console_ports: ConsolePorts,
        with_ceilings: Callable[[str, Admit], Admit],
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._config = config
        self._launcher = launcher
        self._sessions = sessions
        self._records = stored
        self._console_ports = console_ports
        self._tasks = tasks
        self._runtime = os.open(config.settings.runtime_dir, FOLDER)
        self._policies: dict[str, Admit] = {}
        self.client = GatewayClient(self._runtime, self._configuration(), self)
        self.listeners: list[Callable[[Record, str, Total], None]] = []
        """Each is told of every total, with its session and the gateway's run."""
        self.dialers: dict[ListenerKind, Callable[[Session, bool], Awaitable[socket.socket]]] = {
            ListenerKind.PUBLISHED: self.socket_inside
        }
        self.with_ceilings = with_ceilings

    async def open(self) -> None:
        await self._tasks.start(self.client.run)

    def update_policy(self, session: Session, **policy: object) -> None:
        """Change part of what the gateway lets a session do."""
        before = self._policies.get(session.id)
        now = before or Admit(session=session.id)
        now = self._policies[session.id] = now.model_copy(update=policy) if policy else now
        self.client.admit(now, hold=not session.launched.is_set())
        if before is None and session.pidfd is not None:
            self.client.watch(session.id, session.pidfd)

    def add_listener(self, session: Session, endpoint: Endpoint, listener: socket.socket) -> None:
        """The listener is no longer the caller's, even if the session has just ended."""
        if session.pidfd is None:
            listener.close()
        session.require_live()
        self.update_policy(session)
        self.client.add_listener(session.id, endpoint, listener)

    def keep_names(self, session: Session) -> None:
        """Give the gateway the session's file of names, which outlasts the gateway and us."""
        session.require_live()
        with suppress(FileExistsError):
            os.mkdir(_NAMES, 0o700, dir_fd=self._runtime)
        path, flags = f"{_NAMES}/{session.id}", os.O_RDWR | os.O_CREAT
        self.client.keep_names(session.id, os.open(path, flags, 0o600, dir_fd=self._runtime))

    async def listen_inside(self, session: Session, port: int) -> socket.socket:
        """A listener on the loopback of a session that is already running."""
        return listening(await self.socket_inside(session), port)

    async def socket_inside(
        self, session: Session, ipv6: bool = False, kind: int = socket.SOCK_STREAM
    ) -> socket.socket:
        family = socket.AF_INET6 if ipv6 else socket.AF_INET
        with closing(os.dup(session.require_live())) as init:
            return await self._launcher.socket_inside(init, family, kind)

    async def monitor(self, session: Session) -> None:
        if session.record.request.terminal:  # which no crash of ours may leave without a network
            self.client.release(session.id)
        await self.client.release_when_needed(session.id)

    def reconfigure(self) -> None:
        self.client.configure(self._configuration())

    async def recovered(self, live: list[Session]) -> None:
        self.client.recovered()

    async def ended(self, session: Session) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{_NAMES}/{session.id}", dir_fd=self._runtime)
        if self._policies.pop(session.id, None) and self.client.dismiss(session.id):
            await self.client.settle()

    async def close(self, *, sessions_remain: bool) -> None:
        if sessions_remain:
            await self._hand_over_the_newest()
        else:
            await self.client.end_gateway()
            with suppress(FileNotFoundError):
                os.unlink(SOCKET_NAME, dir_fd=self._runtime)
            with suppress(OSError):
                os.rmdir(_NAMES, dir_fd=self._runtime)

    async def spawn(self, channel: socket.socket) -> int:
        env = trusted_authorities()
        uid = self._config.settings.slots.gateway_uid
        return await spawn_helper(self._config, self._launcher, "agentd.gateway", uid, channel, env)

    def on_total(self, run: str, total: Total) -> None:
        live = self._sessions.live.get(total.session)
        try:
            for record in [live.record] if live else self._records.called(total.session):
                for listener in self.listeners:
                    listener(record, run, total)
        except (AgentdError, OSError, sqlite3.Error) as error:
            log.warning("a count was lost", session=total.session, cause=str(error))

    async def dial(self, request: messages.Dial) -> socket.socket:
        session = self._sessions.live[request.session]
        return await self.dialers[request.endpoint.purpose](session, request.ipv6)

    async def _hand_over_the_newest(self) -> None:
        for session in self._sessions.live.values():
            if session.launched.is_set():
                self.client.release(session.id)
        with anyio.move_on_after(_DISMISS_TIMEOUT):
            await self.client.settle()

    def _configuration(self) -> messages.Configure:
        network = self._config.settings.network
        proxy, bypass = upstream.choose(network, os.environ)
        return messages.Configure(
            hosts={name: str(address) for name, address in network.hosts.items()},
            upstream=proxy,
            upstream_bypass=bypass,
            upstream_is_inherited=network.upstream is None,
            console_ports=self._console_ports.kept(),
            console=_destination(self._config.settings.console_url),
            connections=network.connections,
            patience=network.patience,
            prices={name: _price(given) for name, given in self._config.settings.prices.items()},
        )


def _destination(url: str | None) -> str | None:
    if url is None:
        return None
    parts = urlsplit(url)
    return str(Destination.parse(parts.netloc, 443 if parts.scheme == "https" else 80))


def _price(given: ModelPrice) -> messages.Price:
    defaults = {"cached": given.input, "cache_write": given.input}
    return messages.Price(**defaults | given.model_dump(exclude_none=True))


def listening(unbound: socket.socket, port: int) -> socket.socket:
    """Make a socket listen on loopback, or close it."""
    try:
        # Connections to the last listener on this port may still be winding down.
        unbound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        unbound.bind(("127.0.0.1", port))
        unbound.listen(socket.SOMAXCONN)
    except OSError:
        unbound.close()
        raise
    return unbound
