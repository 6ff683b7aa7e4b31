"""The supervisor's end of a session's spawner (`confine/spawner.py`)."""

import errno
import json
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import anyio

from agentd.confine.spawner import MAX_COMMANDS
from agentd.errors import AgentdError, Conflict, TimedOut, TooLarge, TooMany
from agentd.kernel import channel, waiting
from agentd.kernel.beneath import closing
from agentd.sessions.records import Records
from agentd.sessions.session import Session

_SOCKET = "spawner"
"""In the folder of the session's record, which no session can reach and a new daemon finds."""
_TIMEOUT = 30.0


def listen(records: Records, session: Session) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        with _address(records, session) as address:
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except BaseException:
        listener.close()
        raise
    return listener


async def spawn(
    records: Records, session: Session, request: channel.Message, fds: Sequence[int]
) -> int:
    """Have the spawner start a command. Returns its pidfd, for the caller to close."""
    if len(json.dumps(request)) > channel.MAX_BYTES:
        cause = f"the command is longer than {channel.MAX_BYTES // 1024} KiB"
        raise TooLarge("argument_too_long", cause, "pass it in a file or on standard input")
    name = session.record.name
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as spawner:
        try:
            with _address(records, session) as address:
                spawner.connect(address)
            with anyio.fail_after(_TIMEOUT):
                await waiting.send(spawner, request, fds)
                answer, pidfds = await waiting.receive(spawner)
        except FileNotFoundError:
            cause = f"{name} was started by an older agentd, which had no `shell` or `cp`"
            remedy = f"stop it and start it again, or `agentctl resume {name}` after the stop"
            raise Conflict("session_too_old", cause, remedy) from None
        except (EOFError, ConnectionError):
            session.require_live()
            cause = f"{name} is ending, or has killed the process that starts commands in it"
            raise Conflict("no_spawner", cause, "start a new session") from None
        except (TimeoutError, BlockingIOError):
            cause = f"{name} has paused the process that starts commands in it, or is overloaded"
            raise TimedOut("spawner_stuck", cause, "try again, or start a new session") from None
    if "errno" in answer:
        raise _refusal(name, answer["errno"])
    return pidfds[0]


def _refusal(name: str, number: int) -> AgentdError:
    if number == errno.EMFILE:
        cause = f"{name} is already running {MAX_COMMANDS} commands of `shell` and `cp`"
        return TooMany("too_many_commands", cause, "wait for one of them to end")
    cause = f"{name} has no room for another process: {os.strerror(number)}"
    remedy = "end some of its processes, or start a session with more --tasks or --memory"
    return TooMany("session_full", cause, remedy)


@contextmanager
def _address(records: Records, session: Session) -> Iterator[str]:
    """By way of a descriptor, since a socket's address holds only 107 bytes."""
    with closing(os.open(records.folder(session.id), os.O_PATH)) as folder:
        yield f"/proc/self/fd/{folder}/{_SOCKET}"
