"""The core of every start: admit and register a session, plan it, launch it, or unwind it.

What a session gets is up to the caller, between `starting` and `launch`. For a person's session
that caller is `features.start`. The daemon's own commands fill in their few mounts themselves.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.abc

from agentd.confine.cgroups import CgroupTree
from agentd.confine.plan import HOME, Descriptor, Limits, Plan, Source
from agentd.confine.pool import SandboxPool, WarmSandbox
from agentd.errors import AgentdError
from agentd.kernel.beneath import closing
from agentd.people import toolchains
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.people.limits import PersonLimits
from agentd.projects.folders import Opened
from agentd.protocol.sessions import StartSession
from agentd.sessions import audience, landlock_only, planner, spawners
from agentd.sessions.admission import Admission, first_cwd
from agentd.sessions.base_mounts import BaseMounts
from agentd.sessions.console_ports import CLOSED_PORTS, ConsolePorts
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.lifecycle import Trigger
from agentd.sessions.pipes import Ends, open_pipes
from agentd.sessions.records import Purpose, Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.socket_folders import SocketFolders
from agentd.sessions.start import Command, Launch, Live, SandboxSpec, StartContext, Workspace
from agentd.sessions.terminals import Terminals
from agentd.settings import Config

T = TypeVar("T")

MAX_LARGE_OUTPUTS = 4
"""For each person."""

_UNMADE = Source("/(made at the start)", Descriptor(-1))
_UNWIND_TIMEOUT = 30.0
_TURN_TIMEOUT = 0.1


class _StartQueue:
    """A person's starts go one by one, or a burst would fill every turn of the event loop."""

    def __init__(self) -> None:
        self._lock = anyio.Lock(fast_acquire=True)
        self.latest: Session | None = None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """A slow start, such as one that takes a checkpoint, holds up the next only briefly."""
        async with self._lock:
            if self.latest and not self.latest.launched.is_set():
                with anyio.move_on_after(_TURN_TIMEOUT):
                    await self.latest.launched.wait()
            yield


@dataclass(frozen=True)
class Started:
    session: Session
    ends: Ends | None
    """Of a session without a terminal. They are the caller's to close."""
    stdin: bytes
    """What the caller must first write to the program."""
    large_outputs: anyio.Semaphore | None
    """For `capture`. An internal session has none, as other people may be waiting for it."""


Keeper = Callable[[Started], Awaitable[object]]
"""Takes the pipes before the program runs, so that a crash of ours cannot cut its work short."""


@dataclass(frozen=True)
class Starter:
    config: Config
    person_limits: PersonLimits
    admission: Admission
    grants: Grants
    homes: Homes
    base_mounts: BaseMounts
    console_ports: ConsolePorts
    pool: SandboxPool
    cgroups: CgroupTree
    sessions: Sessions
    records: Records
    terminals: Terminals
    socket_folders: SocketFolders
    events: Events
    large_outputs: defaultdict[int, anyio.Semaphore] = field(
        default_factory=lambda: defaultdict(lambda: anyio.Semaphore(MAX_LARGE_OUTPUTS)), init=False
    )
    _queues: defaultdict[int, _StartQueue] = field(
        default_factory=lambda: defaultdict(_StartQueue), init=False
    )

    @asynccontextmanager
    async def starting(
        self,
        caller: Caller,
        request: StartSession,
        purpose: Purpose | None = None,
        *,
        channel: bool = False,
        parent: Session | None = None,
        one_shot: bool = False,
    ) -> AsyncIterator[tuple[StartContext, SandboxSpec]]:
        """Register a session, which the block must launch. If the block fails, the session ends."""
        uid = caller.require_person().uid
        is_nested = purpose is Purpose.INTERNAL or parent is not None
        queue = _StartQueue() if is_nested else self._queues[uid]
        async with queue.turn():
            await self.pool.ready()
        # No await until it is registered: whoever revokes this access later will find the session.
        with self.dry_run(caller, request, purpose, channel=channel) as (ctx, spec):
            session, sandbox = self._register(ctx, spec)
            session.parent, queue.latest = parent, session
            session.record.one_shot = one_shot
            try:
                self.records.save(session.record)
                open_console = partial(self._open_console, session, spec)
                alongside = _alongside if request.terminal else nullcontext
                async with alongside(open_console) as console:
                    yield replace(ctx, live=Live(session, sandbox, console)), spec
            except BaseException as error:
                await _unwind(session, sandbox)
                # A stop, or the death of tmux, shows as the failure of whatever step came next.
                if isinstance(error, AgentdError | OSError):
                    session.require_not_ended()
                raise
            finally:
                sandbox.close()
                self.pool.restock()
        self.admission.announced(ctx)
        session.transition(Trigger.EXECUTED)
        session.launched.set()

    @contextmanager
    def dry_run(
        self,
        caller: Caller,
        request: StartSession,
        purpose: Purpose | None = None,
        *,
        channel: bool = False,
    ) -> Iterator[tuple[StartContext, SandboxSpec]]:
        """Like `starting`, with no session."""
        purpose = purpose or (Purpose.RUN if request.terminal else Purpose.EXEC)
        ctx = self.admission.admit(caller, request, purpose, channel=channel)
        with ExitStack() as resources:
            spec = SandboxSpec(resources, notices=self.admission.notices(ctx))
            if not ctx.namespaces:
                landlock_only.check(ctx, self.config.settings)
                lost = "; ".join(landlock_only.losses(rootless=self.config.rootless))
                spec.notices.append(f'isolation is "landlock", which protects less: {lost}')
            yield ctx, spec

    async def plan(self, ctx: StartContext, spec: SandboxSpec, launch: Launch) -> Plan:
        """What the launcher is to enforce. A dry run gets the same, but for what is not made."""
        if live := ctx.live:
            console = await live.console()
            sockets = spec.open(self.socket_folders.make(live.session))
        else:
            console, sockets = _UNMADE if ctx.request.terminal else None, _UNMADE
        home = spec.open(launch.home) if live or launch.home.exists() else _UNMADE
        base = (live and live.sandbox.base_mounts) or self.base_mounts.steps(spec.resources)
        ws = launch.workspace
        project = planner.project_mount(ctx, ws, id_mapped=not self.config.rootless) if ws else None
        shown = [*base, *([project] if project else []), *spec.steps]
        inputs = planner.PlanInputs(
            session_id=live.session.id if live else "(its id)",
            shell=self.config.settings.sessions.shell,
            hostname=live.session.record.hostname if live else self._hostname(ctx),
            base_mounts=base,
            cgroups=list(self.cgroups.legacy_steps(launch.limits)) if ctx.namespaces else [],
            masks=list(self.grants.masks(shown, ctx.person.uid)),
            project=project,
            home=home,
            home_node=toolchains.default_node(home.descriptor, ".nvm"),
            socket_folder=sockets,
            console=console,
        )
        plan = planner.plan(ctx, spec, launch, inputs)
        if not ctx.namespaces:
            closed = self.console_ports.closed_by_landlock()
            flattened = landlock_only.flatten(ctx, spec, launch, plan, sockets, closed)
            if live:
                CLOSED_PORTS.set(live.session.record, list(closed))
                landlock_only.create_files(flattened, sockets)
            return flattened.plan
        if buried := planner.buried(base, plan):
            again = [s for s in self.base_mounts.steps(spec.resources) if s.target in buried]
            return planner.plan(ctx, spec, launch, replace(inputs, again=again))
        return plan

    async def launch(
        self,
        ctx: StartContext,
        spec: SandboxSpec,
        launch: Launch,
        plan: Plan,
        keeper: Keeper | None = None,
    ) -> Started:
        """Returns once the program has been executed."""
        assert ctx.live
        session, sandbox = ctx.live.session, ctx.live.sandbox
        record = session.record
        is_internal, spawner, limits = ctx.purpose is Purpose.INTERNAL, None, plan.limits
        has_spawner = ctx.audience is audience.Audience.WRITER and not (
            is_internal or record.one_shot
        )
        if has_spawner and limits.tasks:
            limits = replace(limits, tasks=limits.tasks + 1)
        self.cgroups.limit(sandbox.name, limits)
        record.cwd, record.may_set_gid = plan.cwd, plan.may_set_gid
        record.deadline = time.time() + launch.timeout if launch.timeout else None
        self.records.save(record)
        status = spec.resources.enter_context(closing(self.records.open_status(session.id)))
        if has_spawner:
            spawner = spec.resources.enter_context(spawners.listen(self.records, session)).fileno()

        session.require_not_ended()
        large_outputs = None if is_internal else self.large_outputs[record.uid]
        started = Started(session, None, launch.command.stdin, large_outputs)
        with ExitStack() as unless_started:
            if ctx.request.terminal:
                await sandbox.run(plan, status, spawner)
            else:
                inner, outer = open_pipes(session.user)
                spec.resources.callback(inner.close)
                if keeper:
                    await keeper(replace(started, ends=outer))
                else:
                    started = replace(started, ends=outer)
                    unless_started.callback(outer.close)
                await sandbox.run(plan, status, spawner, inner.stdio, inner.lifeline)
            session.require_not_ended()
            unless_started.pop_all()
        return started

    async def launch_internal(
        self,
        ctx: StartContext,
        spec: SandboxSpec,
        command: Command,
        *,
        home: Path,
        cwd: str = HOME,
        folder: Opened | None = None,
    ) -> Started:
        """Plan and launch a command of the daemon's own. With a project, it works in `folder`.

        It has the person's limits, as a sign-in or a version probe runs their own program.
        """
        ws = None
        if ctx.project and folder:
            ws, cwd = Workspace(ctx.project, folder, folder.path, folder.path, home), folder.path
        memory, tasks, cpu, tmp_size = (
            self.person_limits.of(ctx.person.uid, name).value
            for name in ("memory", "tasks", "cpu", "tmp_size")
        )
        assert tmp_size
        limits = Limits(int(memory or 0) or None, int(tasks or 0) or None, cpu)
        launch = Launch(command, ws, home, cwd, limits, int(tmp_size), ctx.request.timeout)
        return await self.launch(ctx, spec, launch, await self.plan(ctx, spec, launch))

    def _register(self, ctx: StartContext, spec: SandboxSpec) -> tuple[Session, WarmSandbox]:
        request, person = ctx.request, ctx.person
        stem = request.agent if ctx.purpose is Purpose.RUN else ctx.purpose.name.lower()
        name = self.sessions.choose_name(person.uid, request.name, stem)
        self.homes.prepare(person)
        sandbox = self.pool.take()
        record = Record(
            id=sandbox.name,
            name=name,
            purpose=ctx.purpose,
            person=person.name,
            uid=person.uid,
            gid=person.gid,
            actor=ctx.caller.actor,
            project=ctx.project.name if ctx.project else "",
            project_id=ctx.project.id if ctx.project else None,
            request=request,
            read_only=ctx.read_only,
            cwd=first_cwd(ctx),
            pid=sandbox.init.pid,
            born=sandbox.born,
            started_at=time.time(),
            cgroups=[str(group) for group in sandbox.groups],
            namespaces=ctx.namespaces,
            hostname=self._hostname(ctx),
            notices=spec.notices,
            housekeeping=ctx.caller.housekeeping,
            token=ctx.caller.token_id,
            token_projects=ctx.caller.projects,
        )
        audience.NOTE.set(record, ctx.audience)
        session = Session(record, self.events, sandbox.init.pidfd)
        session.init_socket = sandbox.init.connection
        self.sessions.add(session)
        return session, sandbox

    def _hostname(self, ctx: StartContext) -> str:
        return planner.hostname(ctx, {live.record.hostname for live in self.sessions.live.values()})

    async def _open_console(self, session: Session, spec: SandboxSpec) -> Source | None:
        if not session.record.request.terminal:
            return None
        tty = (await self.terminals.create(session)).open_tty()
        return Opened.of(spec.resources.enter_context(closing(tty))).source


async def _unwind(session: Session, sandbox: WarmSandbox) -> None:
    session.failed_to_start = True
    session.kill()
    session.hang_up()
    sandbox.close()
    session.launched.set()
    with anyio.move_on_after(_UNWIND_TIMEOUT, shield=True):
        await session.ended()


@asynccontextmanager
async def _alongside(work: Callable[[], Awaitable[T]]) -> AsyncIterator[Callable[[], Awaitable[T]]]:
    """Do `work` beside the block, which can wait for its result. Neither cuts the other short."""
    outcome: T | Exception
    done, failure = anyio.Event(), None

    async def attempt(*, task_status: anyio.abc.TaskStatus[None]) -> None:
        nonlocal outcome
        task_status.started()
        try:
            outcome = await work()
        except Exception as error:
            outcome = error
        done.set()

    async def result() -> T:
        await done.wait()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async with anyio.create_task_group() as tasks:
        await tasks.start(attempt)
        try:
            yield result
        except Exception as error:  # or the task group would wrap it
            failure = error
    if failure:
        raise failure
