"""One session, live or ended."""

import math
import signal
import socket
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import anyio

from agentd.confine import init
from agentd.confine.plan import Owner
from agentd.errors import AgentdError, Conflict, Invalid
from agentd.kernel import processes
from agentd.protocol.sessions import SessionInfo, State
from agentd.protocol.signals import FORWARDED
from agentd.sessions import lifecycle
from agentd.sessions.events import Events
from agentd.sessions.lifecycle import Trigger
from agentd.sessions.links import CONVERSATION, JOB
from agentd.sessions.records import Purpose, Record
from agentd.terminal.panes import Pane


class Session:
    def __init__(self, record: Record, events: Events, pidfd: int | None = None) -> None:
        self.record = record
        self.state = State.STARTING if record.ended_at is None else State.EXITED
        self.pidfd = pidfd
        """Of its init, until that has ended."""
        self.init_socket: socket.socket | None = None
        """To its init, if this daemon started it."""
        self.pane: Pane | None = None
        self.launched = anyio.Event()
        """Set when the start is over, whether it worked or not."""
        self.stopping = anyio.Event()
        self.killed = anyio.Event()
        self.failed_to_start = False
        self.entered_at = -math.inf
        """When `shell` or `cp` last got in, by the monotonic clock."""
        self.parent: Session | None = None
        """For a worktree's set-up, the session whose start waits for it."""
        self.token_calls: set[Callable[[AgentdError], None]] = set()
        """Each cuts off an open call by which a token is putting it to work."""
        self._events = events
        self._changed = anyio.Event()

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def user(self) -> Owner:
        return Owner(self.record.uid, self.record.gid)

    @property
    def cgroups(self) -> list[Path]:
        return [Path(group) for group in self.record.cgroups]

    def info(self) -> SessionInfo:
        record = self.record
        return replace(
            self.summary(),
            cwd=record.cwd,
            notices=tuple(record.notices),
            held=tuple(record.held),
            resumable=self.state is State.EXITED and record.resumable,
        )

    def summary(self) -> SessionInfo:
        """For the project's owner. Nothing in it tells what is said or done in the session."""
        record = self.record
        return SessionInfo(
            id=record.id,
            name=record.name,
            person=record.person,
            project=record.project,
            agent=record.request.agent,
            state=self.state,
            exit_code=record.exit_code,
            ended_by=record.ended_by,
            limits_hit=tuple(record.limits_hit),
            read_only=record.read_only,
            terminal=record.request.terminal,
            cwd="",
            pid=record.pid,
            started_at=record.started_at,
            ended_at=record.ended_at,
            worktree=record.request.worktree,
            ssh_agent=record.request.ssh_agent is not None,
            stopped_by=record.stopped_by,
            conversation=CONVERSATION.get(record),
            job=step.job if (step := JOB.get(record)) else None,
        )

    def publish(self, type: str, **data: object) -> None:
        record = self.record
        if record.purpose is not Purpose.INTERNAL:
            self._events.publish(
                type,
                person=record.person,
                slot=record.uid,
                project=record.project,
                session=record.id,
                **data,
            )

    def transition(self, trigger: Trigger) -> None:
        before, self.state = self.state, lifecycle.after(self.state, trigger)
        if self.state is before:
            return
        self._changed.set()
        self._changed = anyio.Event()
        if self.failed_to_start:
            return
        record = self.record
        details = {"name": record.name, "state": self.state.value, "agent": record.request.agent}
        if self.state is State.EXITED:
            ending = {"exit_code": record.exit_code, "ended_by": record.ended_by}
            self.publish("session.exited", **details, **ending, stopped_by=record.stopped_by)
        else:
            self.publish(
                "session.started" if before is State.STARTING else "session.state", **details
            )

    async def reaches(self, states: Collection[State]) -> None:
        """Wait for one of these states, or for the end, after which no other can come."""
        await self.until(lambda: self.state in states)

    async def until(self, condition: Callable[[], bool]) -> None:
        while not (condition() or self.state is State.EXITED):
            await self._changed.wait()

    async def ended(self) -> None:
        await self.reaches(())

    def require_live(self) -> int:
        """The pidfd of its init."""
        if self.pidfd is None:
            name = self.record.name
            raise Conflict("session_ended", f"{name} has ended", f"see `agentctl logs {name}`")
        return self.pidfd

    def require_not_ended(self) -> None:
        """For a start, between its steps."""
        if self.record.ended_by:
            cause = f"the session was ended while it started ({self.record.why_ended})"
            raise Conflict("session_ended", cause, "start it again")

    def signal(self, number: int) -> None:
        """Pass a signal to the program's process group."""
        if number not in FORWARDED:
            names = ", ".join(sorted(known.name for known in FORWARDED))
            raise Invalid("bad_signal", f"signal {number} is not passed on", f"use one of {names}")
        processes.send_signal(self.require_live(), number)

    async def stop(self, reason: str, grace: float, by: str | None = None) -> None:
        """End every process, and wait until all is cleared away. It needs neither disk nor tmux."""
        if self.pidfd is not None:
            record = self.record
            if not record.ended_by:
                record.ended_by, record.stopped_by = reason, None if by == record.person else by
            self.stopping.set()
            try:
                if grace and self.launched.is_set():
                    processes.send_signal(self.pidfd, init.STOP)
                    with anyio.move_on_after(grace):
                        await self.ended()
            finally:
                self.kill()
        await self.ended()

    def hang_up(self) -> None:
        """An init that is still waiting for the start takes this for its end."""
        if self.init_socket:
            self.init_socket.close()
            self.init_socket = None

    def kill(self) -> None:
        """The kernel takes a whole pid namespace down with its init."""
        if self.pidfd is not None:
            self.killed.set()
            # Without one, init has to do it, and on older kernels the program can have paused it.
            signals = (signal.SIGKILL,) if self.record.namespaces else (init.KILL, signal.SIGCONT)
            for number in signals:
                processes.send_signal(self.pidfd, number)
