"""The supervisor's client of the conversation host.

The host has the only copy of each session's pipes. If it dies, those sessions end with it.
"""

import os
import typing
from collections.abc import Sequence

import anyio
import structlog
from anyio.abc import TaskGroup, TaskStatus

from agentd.conversations import messages
from agentd.conversations.messages import Batch, Closed, Report
from agentd.errors import Unavailable
from agentd.gateway.helper import Helper, Spawn
from agentd.gateway.ipc import IpcChannel

TIMEOUT = 30.0

log = structlog.get_logger()


class HostedSession:
    """One session's reports. The same batch is given until it is acknowledged."""

    def __init__(self, helper: Helper[Report], session: str) -> None:
        self.id = session
        self.post = helper.post
        self._batch: Batch | None = None
        self._is_lost = False
        self._changed = anyio.Event()
        self._answered: anyio.Event | None = None
        self._written: list[Closed] = []
        self.opened = anyio.Event()
        """Set once the host has the pipes, or has died."""

    async def receive(self) -> Batch | None:
        """None once the host has died."""
        while not (self._batch or self._is_lost):
            self._changed = anyio.Event()
            await self._changed.wait()
        return self._batch

    async def peek(self) -> Closed | None:
        """All who ask at one time share an answer."""
        if self._answered is None:
            self._answered = anyio.Event()
            self.post(messages.Peek(session=self.id))
        written = self._written
        with anyio.move_on_after(TIMEOUT):
            await self._answered.wait()
        return next(iter(written), None)

    def answer(self, written: Closed | None) -> None:
        if self._answered:
            self._written += filter(None, [written])
            self._answered.set()
            self._answered, self._written = None, []

    def acknowledge(self, batch: Batch) -> None:
        self._batch = None
        self.post(messages.Acknowledge(session=self.id, count=batch.before + len(batch.items)))

    def deliver(self, batch: Batch) -> None:
        self._batch = batch
        self._changed.set()

    def lose(self) -> None:
        self._is_lost = True
        self.opened.set()
        self.answer(None)
        self._changed.set()


class HostClient:
    def __init__(self, spawn: Spawn) -> None:
        self._helper = Helper(
            "conversation host",
            messages.REPORTS,
            spawn,
            self._serve,
            lambda: self._waiting > 0,
            max_size=messages.MAX_SIZE,
        )
        self._sessions: dict[str, HostedSession] = {}
        self._waiting = 0
        self._confirms = False
        self._connected = anyio.Event()
        self._adopted = anyio.Event()

    async def run(self, runtime: int, *, task_status: TaskStatus[None]) -> None:
        """Counts as started once a host that outlived the last supervisor has said hello."""

        async def supervise() -> None:
            await self._helper.adopt(runtime, messages.SOCKET_NAME)
            self._adopted.set()
            await self._helper.run()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(supervise)
            await self._adopted.wait()
            task_status.started()

    def warm_up(self) -> None:
        self._helper.wake()

    async def open(
        self, command: messages.OpenAcp | messages.OpenHeadless, pipes: Sequence[int]
    ) -> HostedSession:
        """Hand over stdin, stdout, stderr and the lifeline. Our copies are closed in any case."""
        try:
            await self._connect()
            for name, pipe in zip(typing.get_args(messages.PipeName), pipes, strict=True):
                self._helper.post(messages.Pipe(session=command.session, name=name), pipe)
        finally:
            for pipe in pipes:
                os.close(pipe)
        self._helper.post(command)
        hosted = self._sessions[command.session] = HostedSession(self._helper, command.session)
        with anyio.move_on_after(TIMEOUT if self._confirms else 0):
            await hosted.opened.wait()
        return hosted

    def find(self, session: str) -> HostedSession:
        """If the host does not hold it, it is lost."""
        if session not in self._sessions:
            lost = HostedSession(self._helper, session)
            lost.lose()
            return lost
        return self._sessions[session]

    async def peek(self, session: str) -> Closed | None:
        """The output so far of a headless session that the host holds."""
        hosted = self._sessions.get(session)
        return await hosted.peek() if hosted and self._confirms else None

    def held(self) -> list[str]:
        return list(self._sessions)

    def holds(self, session: str) -> bool:
        return session in self._sessions

    def forget(self, session: str) -> None:
        if hosted := self._sessions.pop(session, None):
            hosted.lose()
            self._helper.post(messages.Forget(session=session))

    async def end_host(self) -> None:
        await self._helper.kill()

    async def _connect(self) -> None:
        self._waiting += 1
        try:
            self._helper.wake()
            with anyio.move_on_after(TIMEOUT):
                while not self._connected.is_set():
                    await self._connected.wait()
                return
        finally:
            self._waiting -= 1
        remedy = "see host.log in the daemon's state folder"
        raise Unavailable("no_conversation_host", "the conversation host did not start", remedy)

    async def _serve(self, channel: IpcChannel[Report], tasks: TaskGroup) -> None:
        with anyio.fail_after(TIMEOUT):
            hello = await _receive(channel)
        if not (isinstance(hello, messages.Hello) and hello.version == messages.VERSION):
            log.info("replacing the conversation host")
            return
        self._sessions = {each: HostedSession(self._helper, each) for each in hello.sessions}
        self._confirms = hello.confirms
        self._connected.set()
        self._adopted.set()
        try:
            while True:
                match await _receive(channel):
                    case Batch(session=session) as batch if session in self._sessions:
                        self._sessions[session].deliver(batch)
                    case messages.Opened(session=session) if session in self._sessions:
                        self._sessions[session].opened.set()
                    case messages.Written(session=session) as told if session in self._sessions:
                        self._sessions[session].answer(told.output)
        finally:
            self._connected = anyio.Event()
            while self._sessions:
                self._sessions.popitem()[1].lose()


async def _receive(channel: IpcChannel[Report]) -> Report:
    report, descriptor = await channel.receive()
    if descriptor is not None:
        os.close(descriptor)
    return report
