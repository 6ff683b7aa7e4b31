"""The main loop: obey the supervisor while there is one, and carry on while there is none."""

import os
import socket
import struct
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
from agentd.gateway.ipc import IpcChannel
from agentd.gateway.messages import Door, Order, Purpose
from agentd.gateway.process import forwards, proxy
from agentd.gateway.process.dialer import Dialer
from agentd.gateway.process.listener import Listener, accept
from agentd.gateway.process.session import GatewaySession

# Totals are gathered for so long, so that a busy session costs the supervisor little.
REPORT_INTERVAL = 0.05
MAX_BACKLOG = 1000


class Server:
    def __init__(self, listener: socket.socket, supervisor_uid: int) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._supervisor_uid = supervisor_uid
        self._run = os.urandom(8).hex()
        self._dialer = Dialer()
        self._guests: dict[str, GatewaySession] = {}
        self._listeners: dict[str, dict[Door, Listener]] = {}
        self._watches: dict[str, CancelScope] = {}
        self._line: IpcChannel[Order] | None = None
        self._connected = Event()
        self._admitted: set[str] = set()
        self._changed: set[GatewaySession] = set()
        self._has_news = Event()
        self._dials: dict[int, forwards.PendingDial] = {}
        self._numbers = count()
        self._tasks: TaskGroup

    async def run(self, first: socket.socket) -> None:
        async with create_task_group() as self._tasks:
            self._tasks.start_soon(self._keep_reporting)
            await self._obey(first)
            while True:
                self._leave_if_useless()
                connection = await accept(self._listener)
                credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                if struct.unpack("iII", credentials)[1] == self._supervisor_uid:
                    await self._obey(connection)
                connection.close()

    def _leave_if_useless(self) -> None:
        """Without a supervisor, stay only to serve a session or to hand over what one did."""
        has_work = any(self._listeners.values()) or any(
            map(GatewaySession.totals, self._guests.values())
        )
        if self._line is None and not has_work:
            self._tasks.cancel_scope.cancel()

    async def _obey(self, connection: socket.socket) -> None:
        with closing(IpcChannel(connection, messages.ORDERS)) as line:
            self._greet(line)
            async with create_task_group() as tasks:
                tasks.start_soon(line.deliver)
                with suppress(EOFError, ConnectionError):
                    while True:
                        await self._carry_out(line, *await line.receive())
                tasks.cancel_scope.cancel()
            self._line = None
            self._connected = Event()
            for dial in self._dials.values():
                dial.answered.set()

    def _greet(self, line: IpcChannel[Order]) -> None:
        line.post(messages.Hello(version=messages.VERSION, run=self._run))
        for session, guest in self._guests.items():
            for door, listener in self._listeners[session].items():
                line.post(messages.Held(session=session, door=door), listener.listener.fileno())
            for tally in guest.totals():
                line.post(tally)
        self._admitted.clear()
        self._line = line
        self._connected.set()

    async def _carry_out(
        self, line: IpcChannel[Order], order: Order, descriptor: int | None
    ) -> None:
        match order:
            case messages.Configure():
                self._dialer.configure(order)
            case messages.Admit():
                self._admit(order)
            case messages.OpenDoor(session=session, door=door) if descriptor is not None:
                self._open(self._guests[session], door, socket.socket(fileno=descriptor))
            case messages.CloseDoor(session=session, door=door):
                await self._close(session, [door])
            case messages.Watch(session=session) if descriptor is not None:
                self._watches.pop(session, CancelScope()).cancel()
                scope = self._watches[session] = CancelScope()
                self._tasks.start_soon(self._watch, session, descriptor, scope)
            case messages.Dismiss(session=session):
                await self._dismiss(session)
            case messages.Prune():
                for session in self._guests.keys() - self._admitted:
                    await self._dismiss(session)
            case messages.Ask(number=number, session=about):
                self._report()
                guest = self._guests.get(about or "")
                line.post(messages.Answer(number=number, quiet=guest.quiet if guest else None))
            case messages.Dialled(number=number):
                # One that nobody waits for any more takes the socket with it.
                self._dials.get(number, forwards.PendingDial()).answer(descriptor)

    def _admit(self, policy: messages.Admit) -> None:
        self._admitted.add(policy.session)
        if guest := self._guests.get(policy.session):
            guest.admit(policy)
        else:
            self._guests[policy.session] = GatewaySession(policy, self._note_change)
            self._listeners[policy.session] = {}

    def _open(self, guest: GatewaySession, door: Door, listener: socket.socket) -> None:
        listeners = self._listeners[guest.id]
        if door in listeners:
            listener.close()
            return
        dial = partial(self._dial, guest.id, door)
        services = {
            Purpose.PROXY: partial(proxy.serve, guest, self._dialer),
            Purpose.HOST_PORT: partial(forwards.to_host, guest, door.leads_to),
            Purpose.PUBLISHED: partial(forwards.to_session, guest, door.leads_to, dial),
            Purpose.SSH_AGENT: partial(forwards.to_ssh_agent, dial),
        }
        turn_away = proxy.turn_away if door.purpose is Purpose.PROXY else None
        connections = guest.inbound if door.purpose is Purpose.PUBLISHED else guest.outbound
        listeners[door] = Listener(listener, services[door.purpose], turn_away, connections)
        self._tasks.start_soon(listeners[door].run, self._dialer.settings.connections)

    async def _close(self, session: str, doors: Iterable[Door]) -> None:
        listeners = self._listeners.get(session, {})
        closed = [listeners.pop(door) for door in list(doors) if door in listeners]
        for listener in closed:
            listener.close()
        # A call that is cut still has its tokens to count. Only a DNS look-up can outlast this.
        with move_on_after(0.5):
            for listener in closed:
                await listener.emptied.wait()

    async def _watch(self, session: str, pidfd: int, scope: CancelScope) -> None:
        with scope:
            await wait_readable(pidfd)
            await self._close(session, self._listeners.get(session, {}))
            self._leave_if_useless()
        os.close(pidfd)

    async def _dismiss(self, session: str) -> None:
        self._watches.pop(session, CancelScope()).cancel()
        await self._close(session, self._listeners.get(session, {}))
        self._listeners.pop(session, None)
        self._guests.pop(session, None)
        self._admitted.discard(session)

    async def _dial(self, session: str, door: Door, ipv6: bool) -> socket.socket | None:
        number = next(self._numbers)
        dial = self._dials[number] = forwards.PendingDial()
        try:
            with move_on_after(self._dialer.settings.patience):
                while self._line is None:
                    await self._connected.wait()
                self._line.post(messages.Dial(number=number, session=session, door=door, ipv6=ipv6))
                await dial.answered.wait()
        finally:
            del self._dials[number]
        return dial.socket

    def _note_change(self, guest: GatewaySession) -> None:
        self._changed.add(guest)
        self._has_news.set()

    async def _keep_reporting(self) -> None:
        while True:
            await self._has_news.wait()
            # For a supervisor that is stuck, totals add up where they are instead of queueing.
            if self._line is None or self._line.backlog < MAX_BACKLOG:
                self._has_news = Event()
                self._report()
            await sleep(REPORT_INTERVAL)

    def _report(self) -> None:
        while self._changed:
            for tally in self._changed.pop().take_unreported():
                if self._line is not None:
                    self._line.post(tally)
