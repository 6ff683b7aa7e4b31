"""The main loop: serve the supervisor while there is one, and carry on while there is none."""

import os
import socket
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from itertools import count

from anyio import (
    CancelScope,
    Event,
    create_task_group,
    move_on_after,
    sleep,
    wait_readable,
)
from anyio.abc import TaskGroup

from agentd.gateway import messages
from agentd.gateway.ipc import IpcChannel, SupervisorListener
from agentd.gateway.messages import Command, Endpoint, ListenerKind
from agentd.gateway.process import dns, forwards, transparent, webhooks
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.listener import BaseListener, DatagramListener, Listener
from agentd.gateway.process.session import GatewaySession

# Totals are gathered for so long, so that a busy session costs the supervisor little.
REPORT_INTERVAL = 0.05
MAX_BACKLOG = 1000


class Server:
    def __init__(self, supervisors: SupervisorListener) -> None:
        self._supervisors = supervisors
        self._run = os.urandom(8).hex()
        self._dialer = Dialer()
        self._sessions: dict[str, GatewaySession] = {}
        self._channel: IpcChannel[Command] | None = None
        self._connected = Event()
        self._admitted: set[str] = set()
        self._changed: set[GatewaySession] = set()
        self._has_changes = Event()
        self._dials: dict[int, forwards.PendingDial] = {}
        self._numbers = count()
        self._tasks: TaskGroup

    async def run(self, first: socket.socket) -> None:
        async with create_task_group() as self._tasks:
            self._tasks.start_soon(self._report_periodically)
            await self._serve_supervisor(first)
            while True:
                self._exit_if_idle()
                await self._serve_supervisor(await self._supervisors.accept())

    def _exit_if_idle(self) -> None:
        """Without a supervisor, stay only to serve a session or to hand over what one did."""
        has_work = any(session.listeners or session.totals() for session in self._sessions.values())
        if self._channel is None and not has_work:
            self._tasks.cancel_scope.cancel()

    async def _serve_supervisor(self, connection: socket.socket) -> None:
        with closing(IpcChannel(connection, messages.COMMANDS, messages.MAX_COMMAND)) as channel:
            self._greet(channel)
            async with create_task_group() as tasks:
                tasks.start_soon(channel.deliver)
                with suppress(EOFError, ConnectionError):
                    while True:
                        await self._execute(channel, *await channel.receive())
                tasks.cancel_scope.cancel()
            self._channel = None
            self._connected = Event()
            for dial in self._dials.values():
                dial.answered.set()

    def _greet(self, channel: IpcChannel[Command]) -> None:
        channel.post(messages.Hello(version=messages.VERSION, run=self._run))
        for session in self._sessions.values():
            for endpoint, listener in session.listeners.items():
                channel.post(
                    messages.Listening(session=session.id, endpoint=endpoint),
                    listener.socket.fileno(),
                )
            for total in session.totals():
                channel.post(total)
        self._admitted.clear()
        self._channel = channel
        self._connected.set()

    async def _execute(
        self, channel: IpcChannel[Command], command: Command, descriptor: int | None
    ) -> None:
        match command:
            case messages.Configure():
                self._dialer.configure(command)
            case messages.Admit():
                self._admit(command)
            case messages.AddListener(endpoint=endpoint) if descriptor is not None:
                self._open(
                    self._sessions[command.session], endpoint, socket.socket(fileno=descriptor)
                )
            case messages.RemoveListener() if session := self._sessions.get(command.session):
                await _close(session, [command.endpoint])
            case messages.WatchSession() if descriptor is not None:
                session = self._sessions[command.session]
                session.stop_watching()
                session.watch = CancelScope()
                self._tasks.start_soon(self._watch, session, descriptor, session.watch)
            case messages.NamesFile() if descriptor is not None:
                self._sessions[command.session].names.load(descriptor)
            case messages.Dismiss() if session := self._sessions.get(command.session):
                await self._dismiss(session)
            case messages.Prune():
                for stale in self._sessions.keys() - self._admitted:
                    await self._dismiss(self._sessions[stale])
            case messages.UsageQuery(number=number):
                self._report()
                session = self._sessions.get(command.session or "")
                quiet = session.quiet if session else None
                channel.post(messages.UsageAnswer(number=number, quiet=quiet))
            case messages.Dialled(number=number):
                # One that nobody waits for any more takes the socket with it.
                self._dials.get(number, forwards.PendingDial()).answer(descriptor)
            case messages.PostWebhook():
                self._tasks.start_soon(self._post_webhook, channel, command)

    async def _post_webhook(
        self, channel: IpcChannel[Command], command: messages.PostWebhook
    ) -> None:
        channel.post(await webhooks.post(self._dialer, command))

    def _admit(self, policy: messages.Admit) -> None:
        self._admitted.add(policy.session)
        if session := self._sessions.get(policy.session):
            session.admit(policy)
        else:
            session = self._sessions[policy.session] = GatewaySession(policy, self._note_change)
            self._tasks.start_soon(session.responses.run)

    def _open(self, session: GatewaySession, endpoint: Endpoint, bound: socket.socket) -> None:
        if endpoint in session.listeners:
            bound.close()
        else:
            listener = session.listeners[endpoint] = self._listener_for(session, endpoint, bound)
            self._tasks.start_soon(listener.run, self._dialer.settings.connections)

    def _listener_for(
        self, session: GatewaySession, endpoint: Endpoint, bound: socket.socket
    ) -> BaseListener:
        if endpoint.purpose is ListenerKind.DNS:
            return DatagramListener(bound, partial(dns.answer_datagram, session, self._dialer))
        dial = partial(self._dial, session.id, endpoint)
        services = {
            ListenerKind.PROXY: partial(transparent.serve, session, self._dialer),
            ListenerKind.HOST_PORT: partial(
                forwards.to_host, session, self._dialer, endpoint.leads_to
            ),
            ListenerKind.PUBLISHED: partial(forwards.to_session, session, endpoint.leads_to, dial),
            ListenerKind.SSH_AGENT: partial(forwards.to_ssh_agent, dial),
        }
        refuse = transparent.refuse if endpoint.purpose is ListenerKind.PROXY else None
        connections = (
            session.inbound if endpoint.purpose is ListenerKind.PUBLISHED else session.outbound
        )
        return Listener(bound, services[endpoint.purpose], refuse, connections)

    async def _watch(self, session: GatewaySession, pidfd: int, scope: CancelScope) -> None:
        with scope:
            await wait_readable(pidfd)
            await _close(session, session.listeners)
            await session.responses.close()
            self._exit_if_idle()
        os.close(pidfd)

    async def _dismiss(self, session: GatewaySession) -> None:
        session.stop_watching()
        await _close(session, session.listeners)
        await session.responses.close()
        session.names.close()
        del self._sessions[session.id]
        self._admitted.discard(session.id)

    async def _dial(self, session: str, endpoint: Endpoint, ipv6: bool) -> socket.socket | None:
        number = next(self._numbers)
        dial = self._dials[number] = forwards.PendingDial()
        try:
            with move_on_after(self._dialer.settings.patience):
                while self._channel is None:
                    await self._connected.wait()
                request = messages.Dial(
                    number=number, session=session, endpoint=endpoint, ipv6=ipv6
                )
                self._channel.post(request)
                await dial.answered.wait()
        finally:
            del self._dials[number]
        return dial.socket

    def _note_change(self, session: GatewaySession) -> None:
        self._changed.add(session)
        self._has_changes.set()

    async def _report_periodically(self) -> None:
        while True:
            await self._has_changes.wait()
            # For a supervisor that is stuck, totals add up where they are instead of queueing.
            if self._channel is None or self._channel.backlog < MAX_BACKLOG:
                self._has_changes = Event()
                self._report()
            await sleep(REPORT_INTERVAL)

    def _report(self) -> None:
        while self._changed:
            for total in self._changed.pop().take_unreported():
                if self._channel is not None:
                    self._channel.post(total)


async def _close(session: GatewaySession, endpoints: Iterable[Endpoint]) -> None:
    closed = [
        session.listeners.pop(endpoint)
        for endpoint in list(endpoints)
        if endpoint in session.listeners
    ]
    for listener in closed:
        listener.close()
    # A call that is cut still has its tokens to count. Only a DNS look-up can outlast this.
    with move_on_after(0.5):
        for listener in closed:
            await listener.emptied.wait()
