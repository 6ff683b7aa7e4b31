"""The launcher's process: one thread, the standard library, and nothing but forking.

It forks first and the child reads its request afterwards, so this process never holds one session's
data for the next to inherit. It exits when the supervisor does; its children stay.
"""

import gc
import os
import signal
import socket
import warnings  # noqa: F401 - os.execvpe imports it late, when the host's files are out of reach
from typing import NoReturn

from agentd.confine import handlers, init, requests
from agentd.kernel import channel, namespaces, processes

# Clear of the numbers that a helper's own descriptors are about to take.
_MIN_CONNECTION_FD = 32


def serve() -> None:
    """Answer each request on standard input with a new child's pid and pidfd."""
    supervisor = socket.socket(fileno=0)
    for number in signal.valid_signals() - {signal.SIGPIPE}:
        if signal.getsignal(number) == signal.SIG_IGN:  # by whoever started the daemon
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps; init records its own status
    # A collection would write to every page that an init shares with us, and triple its cost.
    gc.disable()
    while True:
        try:
            request, fds = channel.receive(supervisor)
            _fork(supervisor, request["namespaces"], *fds)
        except (EOFError, ConnectionError):
            return
        for descriptor in fds:
            os.close(descriptor)


def _fork(
    supervisor: socket.socket, flags: int, connection: int, cgroup: int | None = None
) -> None:
    owner = os.geteuid(), os.getegid()
    try:
        pid, pidfd = namespaces.fork(flags, cgroup)
    except OSError as error:
        channel.send(supervisor, requests.failure(error))
        return
    if pid == 0:
        _child(connection, owner if flags & namespaces.CLONE_NEWUSER else None)
    channel.send(supervisor, {"pid": pid}, [pidfd])
    os.close(pidfd)


def _child(descriptor: int, unmapped: tuple[int, int] | None) -> NoReturn:
    """Handle one request. If that ends in exec, the closed connection reports success."""
    try:
        connection = socket.socket(fileno=processes.move_above(_MIN_CONNECTION_FD, descriptor))
        with requests.reporting(connection):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            processes.close_all_but(connection.fileno())
            for _ in range(3):
                os.open(os.devnull, os.O_RDWR)
            if unmapped:
                uid, gid = unmapped
                namespaces.map_ids("self", [(uid, uid, 1)], [(gid, gid, 1)])
            channel.send(connection, {}, _handle(requests.receive(connection), connection))
    finally:
        os._exit(125)


def _handle(request: requests.Request, connection: socket.socket) -> list[int]:
    match request:
        case requests.CreateSandbox():
            init.run(request, connection)
        case requests.Spawn():
            handlers.spawn(request)
        case requests.Serve():
            handlers.serve(request, connection)
        case requests.MakeSocket():
            return [handlers.make_socket(request)]
        case requests.MakeIdMap():
            return [handlers.make_id_map(request)]
        case requests.Amend():
            handlers.amend(request)
            return []
    raise TypeError(f"{type(request).__name__} must be sent to a sandbox")
