"""`shell` and `cp`: who may get into a live session, and the pipes and panes of what they run."""

import os
import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import anyio
import anyio.abc

from agentd.errors import AgentdError, Conflict, Forbidden, TooMany
from agentd.kernel import channel, processes, waiting
from agentd.kernel.beneath import closing
from agentd.people.callers import Caller
from agentd.protocol.shell import CopyDirection, CopyFiles, RunInSession
from agentd.protocol.terminal import Attach
from agentd.sessions import audience, spawners
from agentd.sessions.admission import check_command
from agentd.sessions.audience import Audience
from agentd.sessions.capture import Output, collect
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.pipes import Ends, open_pipes
from agentd.sessions.records import Records
from agentd.sessions.session import Session
from agentd.sessions.starter import Starter
from agentd.sessions.terminals import SHELLS, ShellPane, Terminals
from agentd.terminal.options import PANE_ENVIRONMENT

MAX_TERMINALS = 8
"""For each session. Each takes four of the host's ptys."""


@dataclass(frozen=True)
class Piped:
    """The caller's ends of a command's pipes."""

    ends: Ends
    status: int

    @property
    def descriptors(self) -> tuple[int, ...]:
        return (*self.ends.stdio, self.ends.lifeline, self.status)


@dataclass(frozen=True, eq=False)
class Shells(SessionHooks):
    records: Records
    starter: Starter
    terminals: Terminals
    tasks: anyio.abc.TaskGroup

    async def start(self, caller: Caller, session: Session, argv: Sequence[str]) -> Piped:
        await _admit(caller, session)
        return await self._on_pipes(caller, session, _run(argv))

    async def run(
        self, caller: Caller, session: Session, request: RunInSession, *, until: ExitStack
    ) -> tuple[int | None, Output]:
        """Run a command to its end, as `capture` does a session. Cancelling this ends it."""
        piped = await self.start(caller, session, request.argv)
        large_outputs = self.starter.large_outputs[session.record.uid]
        with closing(piped.status), closing(piped.ends.lifeline):
            output = await collect(piped.ends, request.stdin.encode(), large_outputs, until)
            status = await waiting.read(piped.status, 4)
        return int(status) if status else None, output

    async def copy(self, caller: Caller, session: Session, request: CopyFiles) -> Piped:
        await _admit(caller, session)
        action = "unpack" if request.direction is CopyDirection.IN else "pack"
        message = {"do": action, "path": request.path, "name": request.name}
        return await self._on_pipes(caller, session, message)

    async def _on_pipes(self, caller: Caller, session: Session, message: channel.Message) -> Piped:
        with ExitStack() as lent, ExitStack() as unless_started:
            inner, outer = open_pipes(session.user)
            lent.callback(inner.close)
            unless_started.callback(outer.close)
            status, inner_status = _pipe(unless_started, lent)
            fds = inner.lifeline, inner_status, *inner.stdio
            with closing(await spawners.spawn(self.records, session, message, fds)) as pidfd:
                self.tie_to(caller, session, pidfd)
            unless_started.pop_all()
        return Piped(outer, status)

    def tie_to(self, caller: Caller, session: Session, pidfd: int) -> None:
        """Have this process killed when the caller's token ends, or their right to --as."""
        if caller.acting or caller.token:
            shell = ShellPane(actor=caller.actor, on_pipes=True, token=caller.token_id)
            self._follow(session, _new_name(session), shell, pidfd)

    async def open_terminal(
        self, caller: Caller, session: Session, argv: Sequence[str], viewer: Attach
    ) -> tuple[int, int, int]:
        """The master of a viewer's pty, the lifeline and the status pipe.

        The command gets a pane, as a session's program does, so that what it writes to its
        terminal is filtered in the same way.
        """
        await _admit(caller, session)
        message = _run(argv) | {"terminal": PANE_ENVIRONMENT}
        if sum(not shell.on_pipes for shell in _panes(session).values()) >= MAX_TERMINALS:
            cause = f"{session.record.name} already has {MAX_TERMINALS} shells on terminals"
            raise TooMany("too_many_terminals", cause, "leave one of them")
        name = _new_name(session)
        self._note(session, name, ShellPane())  # first, so that no crash leaves a pane unknown
        with ExitStack() as lent, ExitStack() as unless_started:
            unless_started.callback(self.tasks.start_soon, self._close_after, session, name, None)
            pane = await self.terminals.create_named(session, name, viewer.columns, viewer.rows)
            unless_started.callback(os.close, master := await pane.attach(viewer))
            terminal = lent.enter_context(closing(pane.open_tty()))
            inner_lifeline, lifeline = _pipe(lent, unless_started)
            status, inner_status = _pipe(unless_started, lent)
            fds = inner_lifeline, inner_status, *[terminal] * 3
            with closing(await spawners.spawn(self.records, session, message, fds)) as pidfd:
                shell = ShellPane(actor=caller.actor, token=caller.token_id)
                self._follow(session, name, shell, pidfd)
            unless_started.pop_all()
        return master, lifeline, status

    async def adopted(self, session: Session) -> None:
        for name, pane in _panes(session).items():
            pidfd = processes.find(pane.pid, pane.born)
            self.tasks.start_soon(self._close_after, session, name, pidfd)

    async def ended(self, session: Session) -> None:
        for name in _panes(session):
            await self._close_after(session, name, None)

    async def _close_after(self, session: Session, name: str, pidfd: int | None) -> None:
        if pidfd is not None:
            with closing(pidfd):
                await anyio.wait_readable(pidfd)
        # If this fails, the pane stays noted, and is tried again at the session's end.
        with suppress(AgentdError, OSError):
            shell = _panes(session).get(name)
            has_pane = shell and not shell.on_pipes
            if has_pane and (pane := await self.terminals.find_named(session, name)):
                await pane.close()
            # Not saved: a later daemon only looks for the pane in vain.
            SHELLS.set(session.record, {n: p for n, p in _panes(session).items() if n != name})

    def _follow(self, session: Session, name: str, shell: ShellPane, pidfd: int) -> None:
        with suppress(FileNotFoundError, ProcessLookupError):  # it has already ended
            pid = processes.pid_of(pidfd)
            self._note(session, name, replace(shell, pid=pid, born=processes.birth(pid)))
        self.tasks.start_soon(self._close_after, session, name, os.dup(pidfd))

    def _note(self, session: Session, name: str, pane: ShellPane) -> None:
        SHELLS.set(session.record, _panes(session) | {name: pane})
        self.records.save(session.record)


async def _admit(caller: Caller, session: Session) -> None:
    record = session.record
    if record.uid != caller.uid:
        cause = f"{record.name} is {record.person}'s, and only they can get into it"
        raise Forbidden("not_your_session", cause, f"act as them, with --as {record.person}")
    if (served := audience.of(record)) is not Audience.WRITER:
        cause = f"{record.name} is a {served}'s turn, which takes no `shell` or `cp`"
        remedy = "use `agentctl exec`, or a session that you start as an owner or an editor"
        raise Forbidden("no_shell_for_readers", cause, remedy)
    session.require_live()
    if record.one_shot:
        cause = f"{record.name} was started by POST /v1/exec, for one command only"
        raise Conflict(
            "one_shot", cause, "start a session with POST /v1/sessions or `agentctl run`"
        )
    if not session.launched.is_set():
        await session.launched.wait()
        session.require_not_ended()
    session.entered_at = time.monotonic()


def _run(argv: Sequence[str]) -> channel.Message:
    check_command(argv, {})
    return {"do": "run", "argv": argv}


def _new_name(session: Session) -> str:
    return f"s{session.id}-{secrets.token_hex(4)}"


def _panes(session: Session) -> dict[str, ShellPane]:
    return SHELLS.get(session.record) or {}


def _pipe(reader_until: ExitStack, writer_until: ExitStack) -> tuple[int, int]:
    reader, writer = os.pipe()
    reader_until.callback(os.close, reader)
    writer_until.callback(os.close, writer)
    return reader, writer
