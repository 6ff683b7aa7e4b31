"""Starting a session: admit, let the participants prepare, plan, launch."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import anyio
import anyio.abc

from agentd.confine.cgroups import CgroupTree
from agentd.confine.plan import Descriptor, Plan, Source
from agentd.confine.pool import SandboxPool, WarmSandbox
from agentd.errors import AgentdError
from agentd.kernel.beneath import closing
from agentd.kernel.folders import converge
from agentd.people import toolchains
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.projects.folders import Opened
from agentd.protocol.policy import Policy
from agentd.protocol.sessions import StartSession
from agentd.sessions import explain, landlock_only, planner
from agentd.sessions.admission import Admission
from agentd.sessions.base_mounts import BaseMounts
from agentd.sessions.events import Events
from agentd.sessions.grants import Grants
from agentd.sessions.lifecycle import Trigger
from agentd.sessions.pipes import Ends, open_pipes
from agentd.sessions.records import Purpose, Record, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import Start
from agentd.sessions.supervisor import SessionSupervisor
from agentd.sessions.terminals import Terminals
from agentd.settings import Config

Adjust = Callable[[Start], Awaitable[None]]
"""A say in one start alone."""


@dataclass(frozen=True)
class Started:
    session: Session
    ends: Ends | None
    """Of a session without a terminal. They are the caller's to close."""


@dataclass(frozen=True)
class Starter:
    config: Config
    admission: Admission
    grants: Grants
    homes: Homes
    system: BaseMounts
    pool: SandboxPool
    groups: CgroupTree
    sessions: Sessions
    records: Records
    terminals: Terminals
    supervisor: SessionSupervisor
    events: Events

    async def start(
        self,
        caller: Caller,
        request: StartSession,
        purpose: Purpose | None = None,
        *,
        before: Adjust | None = None,
        after: Adjust | None = None,
    ) -> Started:
        """`before` and `after` run on either side of the participants."""
        caller.require_person()
        await self.pool.ready()
        # No await from here to `keep`: whoever revokes this access later will find the session.
        with ExitStack() as resources:
            start = self._admit(caller, request, purpose or _purpose(request), resources)
            session, sandbox = self._enter(start)
            try:
                self.records.save(session.record)
                console = partial(self._open_console, start, session)
                async with _meanwhile(console) if request.terminal else nullcontext():
                    await self._prepare(start, before, after)
                ends = await self._launch(start, session, sandbox)
            except BaseException as error:
                session.failed_to_start = True
                session.kill()
                session.hang_up()
                sandbox.close()
                session.launched.set()
                with anyio.move_on_after(30, shield=True):
                    await session.ended()
                # A stop, or the death of tmux, shows as the failure of whatever step came next.
                if isinstance(error, AgentdError | OSError):
                    session.require_not_ended()
                raise
            finally:
                sandbox.close()
                self.pool.restock()
        self.admission.announced(start)
        session.note(Trigger.EXECUTED)
        session.launched.set()
        return Started(session, ends)

    async def policy(self, caller: Caller, request: StartSession, path: str | None) -> Policy:
        """What `start` would have the launcher enforce, with nothing started."""
        with ExitStack() as resources:
            start = self._admit(caller, request, _purpose(request), resources)
            await self._prepare(start, None, None)
            unmade = Source("/(made at the start)", Descriptor(-1))
            home = start.open(start.home) if start.home.exists() else unmade
            plan = self._plan(start, "(its id)", home, unmade, unmade if request.terminal else None)
            self.groups.check(plan.limits)
            return explain.policy(start, plan, path)

    def _admit(
        self, caller: Caller, request: StartSession, purpose: Purpose, resources: ExitStack
    ) -> Start:
        start = self.admission.admit(caller, request, purpose, resources)
        if not self.config.namespaces:
            start.namespaces = False
            landlock_only.check(start)
            lost = "; ".join(landlock_only.losses(rootless=self.config.rootless))
            start.notices.append(f'isolation is "landlock", which protects less: {lost}')
        return start

    def _enter(self, start: Start) -> tuple[Session, WarmSandbox]:
        request, person = start.request, start.person
        stem = request.agent if start.purpose is Purpose.RUN else start.purpose.value
        name = self.sessions.choose_name(person.uid, request.name, stem)
        self.homes.prepare(person)
        start.sandbox = sandbox = self.pool.take()
        record = Record(
            id=sandbox.name,
            name=name,
            purpose=start.purpose,
            person=person.name,
            uid=person.uid,
            gid=person.gid,
            actor=start.caller.actor,
            project=start.workplace.project.name if start.workplace else "",
            project_id=start.workplace.project.id if start.workplace else None,
            request=request,
            read_only=start.read_only,
            cwd=start.cwd,
            pid=sandbox.init.pid,
            born=sandbox.born,
            started_at=time.time(),
            cgroups=[str(group) for group in sandbox.groups],
            namespaces=start.namespaces,
            notices=start.notices,
        )
        start.session = session = Session(record, self.events, sandbox.init.pidfd)
        session.line = sandbox.init.conversation
        self.supervisor.keep(session)
        return session, sandbox

    async def _prepare(self, start: Start, before: Adjust | None, after: Adjust | None) -> None:
        participants = self.supervisor.concerned_with(start.purpose)
        for adjust in (before, *(participant.prepare for participant in participants), after):
            if adjust:
                await adjust(start)

    async def _open_console(self, start: Start, session: Session) -> None:
        tty = (await self.terminals.create(session)).open_tty()
        start.console = Opened.of(start.resources.enter_context(closing(tty))).source

    async def _launch(self, start: Start, session: Session, sandbox: WarmSandbox) -> Ends | None:
        owner = session.user.uid, session.user.gid
        socket_folder = converge(self.supervisor.socket_folder(session.id), 0o700, owner)
        converge(socket_folder / "browser", 0o700, owner)
        home, sockets = start.open(start.home), start.open(socket_folder)
        plan = self._plan(start, session.id, home, sockets, start.console)
        for participant in self.supervisor.concerned_with(start.purpose):
            await participant.planned(start, plan)

        record = session.record
        to_join = sandbox.limit(plan)
        record.cgroups = [str(group) for group in sandbox.groups]
        record.cwd, record.read_only = plan.cwd, start.read_only
        record.may_set_gid = plan.may_set_gid
        record.deadline = time.time() + start.timeout if start.timeout else None
        self.records.save(record)
        status = start.resources.enter_context(closing(self.records.open_status(session.id)))

        session.require_not_ended()
        with ExitStack() as unless_started:
            if start.console:
                outer = None
                await sandbox.run(plan, to_join, status)
            else:
                inner, outer = open_pipes(session.user)
                start.resources.callback(inner.close)
                unless_started.callback(outer.close)
                await sandbox.run(plan, to_join, status, inner.stdio, inner.lifeline)
            session.require_not_ended()
            for participant in self.supervisor.concerned_with(start.purpose):
                await participant.started(session)
            unless_started.pop_all()
        return outer

    def _plan(
        self, start: Start, session_id: str, home: Source, sockets: Source, console: Source | None
    ) -> Plan:
        settings = self.config.settings
        base_mounts = (start.sandbox and start.sandbox.base_mounts) or self.system.steps(
            start.resources
        )
        project = planner.project_mount(start, id_mapped=not self.config.rootless)
        shown = [*base_mounts, *([project] if project else []), *start.steps]
        around = planner.PlanInputs(
            session_id=session_id,
            shell=settings.sessions.shell,
            base_mounts=base_mounts,
            covers=list(self.grants.covers(shown, start.person.uid)),
            project=project,
            home=home,
            home_node=toolchains.default_node(home.descriptor, ".nvm"),
            socket_folder=sockets,
            console=console,
        )
        plan = planner.plan(start, around)
        if start.namespaces and (buried := planner.buried(base_mounts, plan)):
            again = [step for step in self.system.steps(start.resources) if step.target in buried]
            plan = planner.plan(start, replace(around, again=again))
        if start.namespaces:
            return plan
        flattened = landlock_only.flatten(start, plan, sockets)
        if not start.dry:
            landlock_only.furnish(flattened, sockets)
        return flattened.plan


@asynccontextmanager
async def _meanwhile(work: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Do `work` beside the block. Neither cuts the other short; the block's failure comes first."""
    failures: list[Exception] = []

    async def attempt(*, task_status: anyio.abc.TaskStatus[None]) -> None:
        task_status.started()
        try:
            await work()
        except Exception as error:
            failures.append(error)

    async with anyio.create_task_group() as tasks:
        await tasks.start(attempt)
        try:
            yield
        except Exception as error:
            failures.insert(0, error)
    if failures:
        raise failures[0]


def _purpose(request: StartSession) -> Purpose:
    return Purpose.RUN if request.terminal else Purpose.EXEC
