"""The TCP ports on which a session's programs listen."""

from contextlib import suppress
from itertools import islice, takewhile

from anyio.to_thread import run_sync

from agentd.features.network.forwards import OWN_PORTS, Forwards
from agentd.protocol.network import Direction
from agentd.sessions.session import Session

MAX_LISTED = 256

_LISTEN = "0A"


async def ports_of(session: Session, forwards: Forwards) -> tuple[int, ...]:
    """Without a network namespace, they cannot be told from the host's."""
    if session.pidfd is None or not session.record.namespaces:
        return ()
    found = await run_sync(_in_namespace_of, session.record.pid)
    inward = (each.listen for each in forwards.of(session) if each.direction is Direction.TO_HOST)
    ours = {*OWN_PORTS, *inward}
    # Once it has ended, the pid may be somebody else's.
    return tuple(sorted(found - ours)) if session.pidfd is not None else ()


def _in_namespace_of(pid: int) -> set[int]:
    """The kernel lists a heading, then the listening sockets, then all the others."""
    ports: set[int] = set()
    for name in ("tcp", "tcp6"):
        with (
            suppress(FileNotFoundError, ProcessLookupError),
            open(f"/proc/{pid}/net/{name}") as table,
        ):
            rows = takewhile(
                lambda row: row[3] == _LISTEN, map(str.split, islice(table, 1, MAX_LISTED))
            )
            ports.update(int(row[1].rpartition(":")[2], 16) for row in rows)
    return ports
