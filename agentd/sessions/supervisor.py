"""Seeing each session to its end: its deadline, its exit status, and the clearing up."""

import signal
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import anyio
import anyio.abc
import structlog

from agentd.confine.cgroups import limits_hit
from agentd.errors import AgentdError
from agentd.kernel import cgroups, processes, waiting
from agentd.kernel.beneath import closing
from agentd.kernel.remote_mounts import RemoteMounts
from agentd.people.slots import People
from agentd.sessions.events import Events
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.lifecycle import Trigger
from agentd.sessions.records import Purpose, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.socket_folders import SocketFolders
from agentd.sessions.terminals import Terminals
from agentd.settings import Config

log = structlog.get_logger()

_RECOVERY_TIMEOUT = 10.0
_KILL_TIMEOUT = 10.0
_BRIEF = 0.02
_MAY_BE_BRIEF = (Purpose.EXEC, Purpose.INTERNAL)


@dataclass(frozen=True)
class SessionSupervisor:
    config: Config
    people: People
    sessions: Sessions
    records: Records
    terminals: Terminals
    socket_folders: SocketFolders
    events: Events
    remote_mounts: RemoteMounts
    hooks: Sequence[SessionHooks]
    """In the order in which they hear of a session's end. They adopt one in the reverse order."""
    internal_hooks: Sequence[SessionHooks]
    """The same, for internal sessions."""

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            async for session in self.sessions.added:
                tasks.start_soon(self._supervise, session)

    async def recover(self) -> None:
        """Adopt the sessions that an earlier daemon left running, and finish those that ended."""
        over = []
        for record in self.records.unfinished():
            session = Session(record, self.events, processes.find(record.pid, record.born))
            self.sessions.add(session)
            if session.pidfd is None or processes.has_exited(session.pidfd):
                over.append(session)
                continue
            for hooks in reversed(self._hooks_of(session)):
                with _logged(session):
                    await hooks.adopted(session)
            session.transition(Trigger.EXECUTED)
        for session in list(self.sessions.live.values()):
            session.launched.set()
        with anyio.move_on_after(_RECOVERY_TIMEOUT):
            for session in over:
                await session.ended()
        self._forget_old()

    async def _supervise(self, session: Session) -> None:
        await session.launched.wait()
        if (pidfd := session.pidfd) is None:
            return await self._finish(session, None)
        with closing(pidfd):
            # A task is not free, and a brief command needs none of them.
            is_brief = session.record.purpose in _MAY_BE_BRIEF
            with anyio.move_on_after(_BRIEF if is_brief else 0) as wait:
                await _emptied(session, pidfd)
            is_stuck = wait.cancelled_caught
            if is_stuck:
                async with anyio.create_task_group() as monitors:
                    monitors.start_soon(self._give_up_once_killed, session, monitors.cancel_scope)
                    for monitor in () if session.failed_to_start else self._monitors(session):
                        monitors.start_soon(_run_monitor, monitor, session)
                    await _emptied(session, pidfd)
                    is_stuck = False
                    monitors.cancel_scope.cancel()
            session.pidfd = None
            session.hang_up()
            await self._finish(session, None if is_stuck else pidfd)
            if is_stuck:
                await _remove_cgroups(session, pidfd)

    async def _give_up_once_killed(self, session: Session, wait: anyio.CancelScope) -> None:
        """A process that waits on a hung mount outlasts SIGKILL, but will never run again."""
        await session.killed.wait()
        await anyio.sleep(_KILL_TIMEOUT)
        hung = await self.remote_mounts.hung(self.remote_mounts.all())
        cause = ", ".join(map(str, hung)) or "a device or a mount"
        session.record.notices.append(f"a killed process of its own is still waiting for {cause}")
        log.warning("a killed process has not exited", session=session.id, waits_for=cause)
        wait.cancel()

    def _hooks_of(self, session: Session) -> Sequence[SessionHooks]:
        return self.internal_hooks if session.record.purpose is Purpose.INTERNAL else self.hooks

    def _monitors(self, session: Session) -> Iterator[Callable[[Session], Awaitable[None]]]:
        yield from (self._enforce_deadline, self._watch_terminal)
        if session.record.purpose is Purpose.RUN:
            yield self.terminals.keep_log
        for hooks in self._hooks_of(session):
            if type(hooks).monitor is not SessionHooks.monitor:
                yield hooks.monitor

    async def _enforce_deadline(self, session: Session) -> None:
        if session.record.deadline:
            await anyio.sleep(max(0, session.record.deadline - time.time()))
            await self.sessions.stop(session, "timeout")

    async def _watch_terminal(self, session: Session) -> None:
        if session.record.request.terminal:
            if pane := await self.terminals.find(session):
                await pane.lost()
            await self.sessions.stop(session, "terminal_lost")

    async def _finish(self, session: Session, init: int | None) -> None:
        record = session.record
        record.ended_at = time.time()
        if ending := self.records.exit_of(session.id):
            record.exit_code, record.ended_at = ending.exit_code, ending.at
        elif record.born.startswith(processes.boot_id()):
            record.exit_code = 128 + signal.SIGKILL
        # An orderly shutdown ends a session by a signal, and leaves init the time to record it.
        signalled = record.exit_code is None or record.exit_code > 128
        if signalled and not record.born.startswith(processes.boot_id()):
            record.ended_by = record.ended_by or "reboot"
        with _logged(session):
            record.limits_hit = limits_hit(session.cgroups)
        if record.exit_code == 128 + signal.SIGKILL and "memory" in record.limits_hit:
            record.ended_by = record.ended_by or "memory"

        with _logged(session):
            for group in () if record.namespaces else session.cgroups:
                cgroups.kill(group)  # what an init that was killed itself has left behind

        ended_at, record.ended_at = record.ended_at, None  # until all is done, a crash redoes it
        with _logged(session):
            # The hang-up can end a program before `_watch_terminal` has seen why.
            if record.ended_by is None and await self.terminals.is_lost(session):
                record.ended_by = "terminal_lost"
        with _logged(session):
            await self.terminals.close(session)
        for hooks in self._hooks_of(session):
            with _logged(session):
                await hooks.ended(session)
        with _logged(session):
            await self.socket_folders.remove(session)
        await _remove_cgroups(session, init)
        record.ended_at = ended_at
        if record.purpose is Purpose.EXEC:  # never resumed, and there may be very many
            record.request = replace(record.request, argv=(), env={}, search_path=())
            record.asked = None
        with _logged(session):
            if session.failed_to_start or record.purpose is Purpose.INTERNAL:
                self.records.forget(session.id)
            else:
                self.records.save(record)
                self._forget_old()
        del self.sessions.live[session.id]
        session.transition(Trigger.ENDED)

    def _forget_old(self) -> None:
        oldest = time.time() - self.config.settings.sessions.keep
        self.records.forget_ended_before(oldest, self.people.away_since(oldest))


async def _emptied(session: Session, init: int) -> None:
    """Wait until only init is left. The kernel takes its time over that, and we can use it."""
    if session.init_socket:
        with suppress(EOFError, ConnectionError):
            if (await waiting.receive(session.init_socket))[0].get("alone"):
                return
    await anyio.wait_readable(init)


async def _remove_cgroups(session: Session, init: int | None) -> None:
    if init is not None:
        await anyio.wait_readable(init)
    for group in session.cgroups:
        cgroups.remove(group)


async def _run_monitor(monitor: Callable[[Session], Awaitable[None]], session: Session) -> None:
    with _logged(session):
        await monitor(session)


@contextmanager
def _logged(session: Session) -> Iterator[None]:
    """One step's failure must cost neither the steps after it nor anybody else's session."""
    try:
        yield
    except (AgentdError, OSError, sqlite3.OperationalError) as error:
        log.warning("a step failed", session=session.id, cause=str(error))
    except Exception:
        log.exception("a step failed", session=session.id)
