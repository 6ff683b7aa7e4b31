"""The supervisor's client of the gateway: it keeps one running, and keeps it up to date.

The client holds the state that the gateway should have, with a copy of every listener. So when the
gateway dies, connections wait in the listeners' backlogs for the next one, and none is refused.
"""

import os
import socket
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

import anyio
import structlog
from anyio.abc import TaskGroup, TaskStatus

from agentd.errors import AgentdError
from agentd.gateway import messages
from agentd.gateway.helper import Helper
from agentd.gateway.ipc import SOCKET_NAME, IpcChannel
from agentd.gateway.messages import (
    REPORTS,
    AddListener,
    Admit,
    Command,
    Endpoint,
    ListenerKind,
    Report,
    Total,
)
from agentd.kernel import waiting

# A gateway that takes longer to answer is killed, so that revoking always works.
TIMEOUT = 20
# Most commands are over by then, and never connect. Any other session must be known to the gateway
# even if it has not, so that it keeps its network should the supervisor die.
SHORT_LIFE = 0.1
MAX_DIALS = 1024

log = structlog.get_logger()


class GatewayCallbacks(Protocol):
    """What the client needs of the supervisor."""

    async def spawn(self, channel: socket.socket) -> int:
        """Start a gateway with `channel` as its standard input, and return its pidfd."""

    def on_total(self, run: str, total: Total) -> None:
        """Take a total that the gateway `run` has counted. The same one may come again."""

    def with_ceilings(self, run: str, policy: Admit) -> Admit:
        """Add the counts of its own at which the gateway `run` is to refuse model calls."""

    async def dial(self, request: messages.Dial) -> socket.socket:
        """A socket for the far side of an endpoint."""


@dataclass
class _Entry:
    policy: Admit
    is_held: bool
    attached: dict[Command, int] = field(default_factory=dict)
    """The commands that come with a descriptor, and our copy of each."""


@dataclass
class _Question:
    answered: anyio.Event = field(default_factory=anyio.Event)
    quiet: float | None = None


@dataclass
class _Post:
    command: messages.PostWebhook
    over: anyio.Event = field(default_factory=anyio.Event)
    answer: messages.WebhookAnswer | None = None


class GatewayClient:
    def __init__(self, runtime: int, settings: messages.Configure, owner: GatewayCallbacks) -> None:
        self._runtime = runtime
        self._settings = settings
        self._owner = owner
        self._entries: dict[str, _Entry] = {}
        self._inherited: dict[tuple[str, Endpoint], socket.socket] = {}
        self._run: str | None = None  # That of the gateway, once it has said hello.
        self._questions: dict[int, _Question] = {}
        self._posts: dict[int, _Post] = {}
        self._dials = 0
        self._helper = Helper(
            "gateway", REPORTS, owner.spawn, self._serve, lambda: bool(self._entries or self._posts)
        )
        self._handed_over = anyio.Event()
        self._recovered = anyio.Event()
        self._numbers = count()

    async def run(self, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Counts as started once a gateway that outlived the last supervisor has told us all."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._supervise)
            await self._handed_over.wait()
            task_status.started()

    def inherit(self, session: str, endpoint: Endpoint) -> socket.socket | None:
        """The listener that the last supervisor made, if the gateway still had it."""
        return self._inherited.pop((session, endpoint), None)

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
        self._helper.wake()

    def release(self, session: str) -> None:
        if (entry := self._entries.get(session)) and entry.is_held:
            entry.is_held = False
            self._send_state(session, entry)

    async def release_when_needed(self, session: str) -> None:
        """At its first connection or look-up, or once the session proves not to be short."""
        if (entry := self._entries.get(session)) and entry.is_held:
            added = (command for command in entry.attached if isinstance(command, AddListener))
            listeners = {command.endpoint.purpose: entry.attached[command] for command in added}
            if listeners and listeners.keys() <= {ListenerKind.PROXY, ListenerKind.DNS}:
                with anyio.move_on_after(SHORT_LIFE):
                    await waiting.any_readable(listeners.values())
        self.release(session)

    def renew(self, session: str) -> None:
        """Tell the gateway a session's policy, with its ceilings as they now stand."""
        if self._run and (entry := self._entries.get(session)) and not entry.is_held:
            self._post(self._owner.with_ceilings(self._run, entry.policy))

    def watch(self, session: str, pidfd: int) -> None:
        self._attach(session, messages.WatchSession(session=session), os.dup(pidfd))

    def keep_names(self, session: str, file: int) -> None:
        """The file is now the client's to close. Only the gateway reads it."""
        self._attach(session, messages.NamesFile(session=session), file)

    def add_listener(self, session: str, endpoint: Endpoint, listener: socket.socket) -> None:
        """The listener is now the client's to close."""
        self._attach(session, AddListener(session=session, endpoint=endpoint), listener.detach())

    def remove_listener(self, session: str, endpoint: Endpoint) -> None:
        added = AddListener(session=session, endpoint=endpoint)
        os.close(self._entries[session].attached.pop(added))
        self._post(messages.RemoveListener(session=session, endpoint=endpoint))

    def dismiss(self, session: str) -> bool:
        """Returns whether the gateway may have heard of the session, and so have totals for it."""
        entry = self._entries.pop(session)
        for descriptor in entry.attached.values():
            os.close(descriptor)
        if entry.is_held and self._recovered.is_set():  # or else the last supervisor told it
            return False
        self._post(messages.Dismiss(session=session))
        return True

    async def settle(self, session: str | None = None) -> float | None:
        """Wait until all that was said is in force, and all that was counted has been heard.

        Returns for how long `session` has been quiet, if the gateway knows. With no gateway there
        is nothing to wait for: the next one starts from the present state.
        """
        if self._run is None:
            return None
        number = next(self._numbers)
        question = self._questions[number] = _Question()
        self._post(messages.UsageQuery(number=number, session=session))
        with anyio.move_on_after(TIMEOUT):
            await question.answered.wait()
        if self._questions.pop(number, None):  # Unanswered: it has hung, or is dying.
            log.error("gateway does not answer")
            await self._helper.kill()
        return question.quiet

    async def post_webhook(self, command: messages.PostWebhook) -> messages.WebhookAnswer | None:
        """Starts a gateway if there is none. Returns None if that fails, or if it dies."""
        number = next(self._numbers)
        post = self._posts[number] = _Post(command.model_copy(update={"number": number}))
        self._post(post.command)
        self._helper.wake()
        try:
            with anyio.move_on_after(TIMEOUT + messages.WEBHOOK_TIMEOUT):
                await post.over.wait()
        finally:
            del self._posts[number]
        return post.answer

    async def end_gateway(self) -> None:
        """For a supervisor that leaves no session behind."""
        await self._helper.kill()

    def _post(self, command: Command, descriptor: int | None = None) -> None:
        if self._run:
            self._helper.post(command, descriptor)

    def _attach(self, session: str, command: Command, descriptor: int) -> None:
        entry = self._entries[session]
        entry.attached[command] = descriptor
        if not entry.is_held:
            self._post(command, descriptor)

    async def _supervise(self) -> None:
        await self._helper.adopt(self._runtime, SOCKET_NAME)
        self._handed_over.set()
        await self._helper.run()

    async def _serve(self, channel: IpcChannel[Report], tasks: TaskGroup) -> None:
        with anyio.fail_after(TIMEOUT):
            hello, _ = await channel.receive()
        if not isinstance(hello, messages.Hello):
            raise ValueError("no greeting")
        self._run, self._dials = hello.run, 0
        if self._handed_over.is_set():
            self._post(self._settings)
            for session, entry in self._entries.items():
                self._send_state(session, entry)
            for post in self._posts.values():
                self._post(post.command)
        else:
            tasks.start_soon(self._take_over, hello.version)
        try:
            while True:
                self._handle(hello.run, tasks, *await channel.receive())
        finally:
            self._run = None
            for question in self._questions.values():
                question.answered.set()
            for post in self._posts.values():
                post.over.set()

    def _send_state(self, session: str, entry: _Entry) -> None:
        if not entry.is_held:
            self.renew(session)
            for command, descriptor in entry.attached.items():
                self._post(command, descriptor)

    async def _take_over(self, version: str) -> None:
        """Its listeners and totals come before its answer. Another version is told no more."""
        with anyio.move_on_after(TIMEOUT - 1):
            await self.settle()
            if version == messages.VERSION:
                self._post(self._settings)
                self._handed_over.set()
                return
        log.info("replacing the gateway", its_version=version)
        await self._helper.kill()

    def _handle(self, run: str, tasks: TaskGroup, report: Report, fd: int | None) -> None:
        match report:
            case messages.Listening() if fd is not None and not self._handed_over.is_set():
                self._inherited[report.session, report.endpoint] = socket.socket(fileno=fd)
                return
            case messages.UsageAnswer() if report.number in self._questions:
                question = self._questions.pop(report.number)
                question.quiet = report.quiet
                question.answered.set()
            case messages.WebhookAnswer() if post := self._posts.get(report.number):
                post.answer = report
                post.over.set()
            case messages.Dial() if self._dials < MAX_DIALS:
                self._dials += 1
                tasks.start_soon(self._dial, report)
            case messages.Spent() | messages.Tried() | messages.Push() | messages.OverBudget():
                self._owner.on_total(run, report)
        if fd is not None:
            os.close(fd)

    async def _dial(self, request: messages.Dial) -> None:
        await self._recovered.wait()
        answer, endpoint = messages.Dialled(number=request.number), request.endpoint
        entry = self._entries.get(request.session)
        added = AddListener(session=request.session, endpoint=endpoint)
        is_open = entry is not None and added in entry.attached
        try:
            if not is_open or endpoint.purpose not in (
                ListenerKind.PUBLISHED,
                ListenerKind.SSH_AGENT,
            ):
                raise ConnectionRefusedError
            with await self._owner.dial(request) as far:
                self._post(answer, far.fileno())
        except (AgentdError, OSError):
            self._post(answer)
        self._dials -= 1
