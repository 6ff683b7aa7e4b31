"""Ending all that a person or a token has opened with rights that they no longer have."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

import anyio
import anyio.abc

from agentd.errors import AgentdError
from agentd.kernel import processes
from agentd.kernel.beneath import closing
from agentd.people.slots import Person
from agentd.sessions import audience
from agentd.sessions.links import JOB
from agentd.sessions.records import Purpose, Record
from agentd.sessions.registry import Sessions
from agentd.sessions.session import Session
from agentd.sessions.terminals import SHELLS, ShellPane

ACCESS_REVOKED = "access_revoked"
REMOVED = "person_removed"
SUSPENDED = "person_suspended"


async def end_access(sessions: Sessions, person: Person, reason: str) -> None:
    """`person` is as they were before. It writes nothing, and so works on a full disk."""
    async with anyio.create_task_group() as tasks:
        for session in list(sessions.live.values()):
            record = session.record
            if record.uid == person.uid:
                # A suspended person's slot stays, and colleagues may be waiting for that command.
                if not (record.housekeeping and reason == SUSPENDED):
                    tasks.start_soon(sessions.stop, session, reason)
            elif record.actor == person.name and serves_its_caller(record):
                tasks.start_soon(sessions.stop, session, ACCESS_REVOKED)
            elif person.admin and record.purpose is not Purpose.INTERNAL:
                kill_shells(record, lambda shell: shell.actor == person.name)
                tasks.start_soon(_detach_viewers, session)


def end_token_access(
    sessions: Sessions, has_ended: Callable[[str], bool], tasks: anyio.abc.TaskGroup
) -> None:
    """Terminals and conversations go on, as they are their person's. It writes nothing."""
    for session in sessions.listed():
        record = session.record
        kill_shells(record, lambda shell: bool(shell.token and has_ended(shell.token)))
        if record.token and serves_its_caller(record) and has_ended(record.token):
            serves_a_session = session.parent or audience.of(record) is audience.Audience.GUEST
            if not serves_a_session:
                tasks.start_soon(sessions.stop, session, ACCESS_REVOKED, 0)


def serves_its_caller(record: Record) -> bool:
    """A terminal, conversation or job that was started for somebody is theirs to go on with."""
    return record.purpose not in (Purpose.RUN, Purpose.CHAT) and not JOB.get(record)


def kill_shells(record: Record, is_meant: Callable[[ShellPane], bool]) -> None:
    for shell in (SHELLS.get(record) or {}).values():
        if is_meant(shell) and (pidfd := processes.find(shell.pid, shell.born)) is not None:
            with closing(pidfd):
                with suppress(ProcessLookupError):  # it has yet to make its group
                    os.killpg(shell.pid, signal.SIGKILL)
                processes.send_signal(pidfd, signal.SIGKILL)


async def _detach_viewers(session: Session) -> None:
    """An administrator may be attached to any session. Other viewers can attach again."""
    if session.pane:
        with suppress(AgentdError):
            await session.pane.detach_viewers()
