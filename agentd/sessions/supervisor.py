"""Seeing each session to its end: its deadline, its exit status, and the clearing up."""

import signal
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio
import anyio.abc
import structlog

from agentd.confine.cgroups import limits_hit
from agentd.errors import AgentdError
from agentd.kernel import cgroups, processes, waiting
from agentd.kernel.beneath import closing
from agentd.kernel.folders import converge, remove_tree
from agentd.sessions.events import Events
from agentd.sessions.lifecycle import Trigger
from agentd.sessions.records import Purpose, Records
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.start import Participant
from agentd.sessions.terminals import Terminals
from agentd.settings import Config

log = structlog.get_logger()

_RECOVERY_TIMEOUT = 10.0
_BRIEF = 0.02
_MAY_BE_BRIEF = (Purpose.EXEC, Purpose.INTERNAL)


class SessionSupervisor:
    def __init__(
        self,
        config: Config,
        sessions: Sessions,
        records: Records,
        terminals: Terminals,
        events: Events,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self.participants: Sequence[Participant] = ()
        """In the order in which they prepare a start. They hear of its end in reverse."""
        self._config = config
        self._sessions = sessions
        self._records = records
        self._terminals = terminals
        self._events = events
        self._tasks = tasks
        # Not in the runtime folder: a session could fill the host's /run, and stop its services.
        self._socket_folders = converge(
            config.settings.state_dir / "sockets", config.parent_dir_mode
        )

    def socket_folder(self, session_id: str) -> Path:
        return self._socket_folders / session_id

    def concerned_with(self, purpose: Purpose) -> list[Participant]:
        return [participant for participant in self.participants if purpose in participant.purposes]

    def keep(self, session: Session) -> None:
        """From here on, whatever becomes of the session, it is cleared up after."""
        self._sessions.live[session.id] = session
        self._tasks.start_soon(self._see_through, session)

    async def recover(self) -> None:
        """Adopt the sessions that an earlier daemon left running, and finish those that ended."""
        over = []
        for record in self._records.unfinished():
            session = Session(record, self._events, processes.find(record.pid, record.born))
            self.keep(session)
            if session.pidfd is None or processes.has_exited(session.pidfd):
                over.append(session)
                continue
            for participant in self.concerned_with(record.purpose):
                with _logged(session):
                    await participant.adopted(session)
            session.note(Trigger.EXECUTED)
        for session in list(self._sessions.live.values()):
            session.launched.set()
        with anyio.move_on_after(_RECOVERY_TIMEOUT):
            for session in over:
                await session.ended()
        for participant in self.participants:
            await participant.recovered(list(self._sessions.live.values()))
        self._forget_old()

    async def _see_through(self, session: Session) -> None:
        await session.launched.wait()
        if (pidfd := session.pidfd) is None:
            return await self._finish(session, None)
        with closing(pidfd):
            # A task is not free, and a brief command needs none of them.
            with anyio.move_on_after(
                _BRIEF if session.record.purpose in _MAY_BE_BRIEF else 0
            ) as wait:
                await _emptied(session, pidfd)
            if wait.cancelled_caught:
                async with anyio.create_task_group() as companions:
                    for companion in () if session.failed_to_start else self._companions(session):
                        companions.start_soon(_run_monitor, companion, session)
                    await _emptied(session, pidfd)
                    companions.cancel_scope.cancel()
            session.pidfd = None
            session.hang_up()
            await self._finish(session, pidfd)

    def _companions(self, session: Session) -> Iterator[Callable[[Session], Awaitable[None]]]:
        yield from (self._enforce_deadline, self._watch_terminal)
        for participant in self.concerned_with(session.record.purpose):
            if type(participant).monitor is not Participant.monitor:
                yield participant.monitor

    async def _enforce_deadline(self, session: Session) -> None:
        if session.record.deadline:
            await anyio.sleep(max(0, session.record.deadline - time.time()))
            await self._sessions.stop(session, "timeout")

    async def _watch_terminal(self, session: Session) -> None:
        if session.record.request.terminal:
            if pane := await self._terminals.find(session):
                await pane.lost()
            await self._sessions.stop(session, "terminal_lost")

    async def _finish(self, session: Session, init: int | None) -> None:
        record = session.record
        record.ended_at = time.time()
        if ending := self._records.exit_of(session.id):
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
            if record.ended_by is None and await self._terminals.is_lost(session):
                record.ended_by = "terminal_lost"
        with _logged(session):
            await self._terminals.close(session)
        for participant in reversed(self.concerned_with(record.purpose)):
            with _logged(session):
                await participant.ended(session)
        with _logged(session):
            await self._remove_socket_folder(session)
        if init is not None:
            await anyio.wait_readable(init)
        for group in session.cgroups:
            cgroups.remove(group)
        record.ended_at = ended_at
        if record.purpose is Purpose.EXEC:  # never resumed, and there may be very many
            record.request = replace(record.request, argv=(), env={}, search_path=())
        with _logged(session):
            if session.failed_to_start or record.purpose is Purpose.INTERNAL:
                self._records.forget(session.id)
            else:
                self._records.save(record)
                self._forget_old()
        del self._sessions.live[session.id]
        session.note(Trigger.ENDED)

    async def _remove_socket_folder(self, session: Session) -> None:
        folder = self.socket_folder(session.id)
        try:
            (folder / "browser").rmdir()
            folder.rmdir()
        except OSError:  # the session has left things there, and there may be very many
            await anyio.to_thread.run_sync(remove_tree, folder)

    def _forget_old(self) -> None:
        self._records.forget_ended_before(time.time() - self._config.settings.sessions.keep)


async def _emptied(session: Session, init: int) -> None:
    """Wait until only init is left. The kernel takes its time over that, and we can use it."""
    if session.line:
        with suppress(EOFError, ConnectionError):
            if (await waiting.receive(session.line))[0].get("alone"):
                return
    await anyio.wait_readable(init)


async def _run_monitor(companion: Callable[[Session], Awaitable[None]], session: Session) -> None:
    with _logged(session):
        await companion(session)


@contextmanager
def _logged(session: Session) -> Iterator[None]:
    """One step's failure must cost neither the steps after it nor anybody else's session."""
    try:
        yield
    except (AgentdError, OSError, sqlite3.OperationalError) as error:
        log.warning("a step failed", session=session.id, cause=str(error))
    except Exception:
        log.exception("a step failed", session=session.id)
