"""The supervisor's end of the line: keep a gateway running, and keep it told.

The link holds the state that the gateway should have, with a copy of every listener. So when the
gateway dies, connections wait in the listeners' backlogs for the next one, and none is refused.
"""

import os
import socket
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

import anyio
import structlog
from anyio.abc import TaskGroup, TaskStatus

from agentd.errors import AgentdError
from agentd.gateway import messages, reconnect
from agentd.gateway.ipc import IpcChannel
from agentd.gateway.messages import Admit, Door, Purpose, Report, Tally
from agentd.kernel import beneath, channel

# A gateway that takes longer over a question is killed, so that revoking always works.
TIMEOUT = 20
# One that dies at once is not restarted any faster than this.
RESTART_INTERVAL = 0.5
# Most commands are over by then, and never connect. Any other session must be known to the gateway
# even if it has not, so that it keeps its network should the supervisor die.
SHORT_LIFE = 0.1
MAX_DIALS = 1024

log = structlog.get_logger()


class Owner(Protocol):
    """What the link needs of the supervisor."""

    async def spawn(self, line: socket.socket) -> int:
        """Start a gateway with `line` as its standard input, and return its pidfd."""

    def heard(self, run: str, tally: Tally) -> None:
        """Take a total that the gateway `run` has counted. The same one may come again."""

    def ceiling(self, run: str, session: str) -> int | None:
        """At what count of its own the gateway `run` is to refuse the session's model calls."""

    async def dial(self, request: messages.Dial) -> socket.socket:
        """A socket for the far side of a door."""


@dataclass
class _Entry:
    policy: Admit
    is_held: bool
    pidfd: int | None = None
    doors: dict[Door, socket.socket] = field(default_factory=dict)


@dataclass
class _Question:
    answered: anyio.Event = field(default_factory=anyio.Event)
    quiet: float | None = None


@dataclass
class _Gateway:
    line: IpcChannel[Report]
    run: str
    conversation: anyio.CancelScope
    questions: dict[int, _Question] = field(default_factory=dict)
    dials: int = 0


class GatewayClient:
    def __init__(self, runtime: int, settings: messages.Configure, owner: Owner) -> None:
        self._runtime = runtime
        self._settings = settings
        self._owner = owner
        self._entries: dict[str, _Entry] = {}
        self._inherited: dict[tuple[str, Door], socket.socket] = {}
        self._gateway: _Gateway | None = None
        self._pidfd: int | None = None
        self._may_start = True
        self._wanted = anyio.Event()
        self._handed_over = anyio.Event()
        self._recovered = anyio.Event()
        self._numbers = count()

    async def run(self, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Counts as started once a gateway that outlived the last supervisor has told us all."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_one_running)
            await self._handed_over.wait()
            task_status.started()

    def inherit(self, session: str, door: Door) -> socket.socket | None:
        """The listener that the last supervisor made for a door, if the gateway still had it."""
        return self._inherited.pop((session, door), None)

    def recovered(self) -> None:
        """Every session that still lives has been admitted again. Forget the others."""
        while self._inherited:
            self._inherited.popitem()[1].close()
        for session in self._entries:
            self.release(session)
        self._post(messages.Prune())
        self._recovered.set()

    def configure(self, settings: messages.Configure) -> None:
        if settings != self._settings:
            self._settings = settings
            self._post(settings)

    def admit(self, policy: Admit, *, hold: bool = False) -> None:
        """With `hold`, the gateway hears nothing of a new session until `release`.

        That is for a policy which is still being put together. The gateway would act on half of
        one, and refuse or cut what the other half allows.
        """
        self._entries.setdefault(policy.session, _Entry(policy, hold)).policy = policy
        self.renew(policy.session)
        if not hold:
            self.release(policy.session)
        self._wanted.set()

    def release(self, session: str) -> None:
        if (entry := self._entries.get(session)) and entry.is_held:
            entry.is_held = False
            self._tell(session, entry)

    async def release_when_needed(self, session: str) -> None:
        """At the first knock on the proxy's door, or once the session proves not to be short."""
        entry = self._entries.get(session)
        if entry and entry.is_held and [door.purpose for door in entry.doors] == [Purpose.PROXY]:
            with anyio.move_on_after(SHORT_LIFE):
                await anyio.wait_readable(*entry.doors.values())
        self.release(session)

    def renew(self, session: str) -> None:
        """Tell the gateway a session's policy, with its token ceiling as it now stands."""
        if self._gateway and (entry := self._entries.get(session)) and not entry.is_held:
            ceiling = self._owner.ceiling(self._gateway.run, session)
            self._post(entry.policy.model_copy(update={"token_ceiling": ceiling}))

    def watch(self, session: str, pidfd: int) -> None:
        self._entries[session].pidfd = os.dup(pidfd)
        self._post_for(session, messages.Watch(session=session), pidfd)

    def open_door(self, session: str, door: Door, listener: socket.socket) -> None:
        """The listener is now the link's to close."""
        self._entries[session].doors[door] = listener
        self._post_for(session, messages.OpenDoor(session=session, door=door), listener.fileno())

    def close_door(self, session: str, door: Door) -> None:
        self._entries[session].doors.pop(door).close()
        self._post(messages.CloseDoor(session=session, door=door))

    def dismiss(self, session: str) -> bool:
        """Returns whether the gateway may have heard of the session, and so have totals for it."""
        entry = self._entries.pop(session)
        for listener in entry.doors.values():
            listener.close()
        if entry.pidfd is not None:
            os.close(entry.pidfd)
        if entry.is_held and self._recovered.is_set():  # or else the last supervisor told it
            return False
        self._post(messages.Dismiss(session=session))
        return True

    async def settle(self, session: str | None = None) -> float | None:
        """Wait until all that was said is in force, and all that was counted has been heard.

        Returns for how long `session` has been quiet, if the gateway knows. With no gateway there
        is nothing to wait for: the next one starts from the present state.
        """
        gateway = self._gateway
        if gateway is None:
            return None
        number = next(self._numbers)
        question = gateway.questions[number] = _Question()
        gateway.line.post(messages.Ask(number=number, session=session))
        with anyio.move_on_after(TIMEOUT):
            await question.answered.wait()
            return question.quiet
        log.error("gateway does not answer")
        gateway.conversation.cancel()
        await question.answered.wait()
        return None

    async def end_gateway(self) -> None:
        """For a supervisor that leaves no session behind."""
        self._may_start = False
        if self._pidfd is not None:
            with beneath.closing(os.dup(self._pidfd)) as pidfd:
                await reconnect.kill(pidfd)

    def _post(self, order: messages.Order, descriptor: int | None = None) -> None:
        if self._gateway:
            self._gateway.line.post(order, descriptor)

    def _post_for(self, session: str, order: messages.Order, descriptor: int | None = None) -> None:
        if not self._entries[session].is_held:
            self._post(order, descriptor)

    async def _keep_one_running(self) -> None:
        if found := reconnect.find(self._runtime):
            await self._keep(*found)
        self._handed_over.set()
        while True:
            while not (self._entries and self._may_start):
                self._wanted = anyio.Event()
                await self._wanted.wait()
            earliest_restart = anyio.current_time() + RESTART_INTERVAL
            try:
                await self._keep(*await self._start_one())
            except (AgentdError, OSError) as error:
                log.error("gateway not started", cause=str(error))
            await anyio.sleep_until(earliest_restart)

    async def _start_one(self) -> tuple[socket.socket, int]:
        ours, theirs = channel.pair()
        with ours, theirs:
            pidfd = await self._owner.spawn(theirs)
            return ours.dup(), pidfd

    async def _keep(self, connection: socket.socket, pidfd: int) -> None:
        """Returns when this gateway is dead. Cancellation, as at shutdown, leaves it alive."""
        with beneath.closing(pidfd), closing(IpcChannel(connection, messages.REPORTS)) as line:
            self._pidfd = pidfd
            try:
                await self._converse(line)
            except* (EOFError, OSError, ValueError, RecursionError) as failures:
                if self._may_start:
                    log.warning("gateway lost", cause=type(failures.exceptions[0]).__name__)
            finally:
                gateway, self._gateway, self._pidfd = self._gateway, None, None
            await reconnect.kill(pidfd)
            for question in gateway.questions.values() if gateway else ():
                question.answered.set()

    async def _converse(self, line: IpcChannel[Report]) -> None:
        with anyio.fail_after(TIMEOUT):
            hello, _ = await line.receive()
        if not isinstance(hello, messages.Hello):
            raise ValueError("no greeting")
        async with anyio.create_task_group() as tasks:
            gateway = self._gateway = _Gateway(line, hello.run, tasks.cancel_scope)
            self._post(self._settings)
            for session, entry in self._entries.items():
                self._tell(session, entry)
            tasks.start_soon(line.deliver)
            if not self._handed_over.is_set():
                tasks.start_soon(self._take_over, gateway, hello.version)
            while True:
                self._hear(gateway, tasks, *await line.receive())

    def _tell(self, session: str, entry: _Entry) -> None:
        self.renew(session)
        for door, listener in entry.doors.items():
            order = messages.OpenDoor(session=session, door=door)
            self._post_for(session, order, listener.fileno())
        if entry.pidfd is not None:
            self._post_for(session, messages.Watch(session=session), entry.pidfd)

    async def _take_over(self, gateway: _Gateway, version: str) -> None:
        with anyio.move_on_after(TIMEOUT - 1):
            await self.settle()
            if version == messages.VERSION:
                self._handed_over.set()
                return
        log.info("replacing the gateway", its_version=version)
        gateway.conversation.cancel()

    def _hear(self, gateway: _Gateway, tasks: TaskGroup, report: Report, fd: int | None) -> None:
        match report:
            case messages.Held() if fd is not None and not self._handed_over.is_set():
                self._inherited[report.session, report.door] = socket.socket(fileno=fd)
                return
            case messages.Answer() if report.number in gateway.questions:
                question = gateway.questions.pop(report.number)
                question.quiet = report.quiet
                question.answered.set()
            case messages.Dial() if gateway.dials < MAX_DIALS:
                gateway.dials += 1
                tasks.start_soon(self._dial, gateway, report)
            case messages.Spent() | messages.Tried() | messages.OverBudget():
                self._owner.heard(gateway.run, report)
        if fd is not None:
            os.close(fd)

    async def _dial(self, gateway: _Gateway, request: messages.Dial) -> None:
        await self._recovered.wait()
        answer, door = messages.Dialled(number=request.number), request.door
        entry = self._entries.get(request.session)
        is_open = entry is not None and door in entry.doors
        try:
            if not is_open or door.purpose not in (Purpose.PUBLISHED, Purpose.SSH_AGENT):
                raise ConnectionRefusedError
            with await self._owner.dial(request) as far:
                gateway.line.post(answer, far.fileno())
        except (AgentdError, OSError):
            gateway.line.post(answer)
        gateway.dials -= 1
