"""Start the gateway: `python -m agentd.gateway [--uid N]`.

The working directory is the runtime folder, and standard input is the line to the supervisor that
started it. Later supervisors find it at its socket in that folder.
"""

import argparse
import encodings.idna  # noqa: F401  (getaddrinfo and ssl load it at their first use)
import os
import resource
import signal
import socket
import sys
from contextlib import suppress

import anyio

from agentd.gateway.line import SOCKET_NAME
from agentd.gateway.process.server import Server
from agentd.kernel import privileges
from agentd.kernel.syscall import prctl

PR_SET_DUMPABLE = 4
MAX_LOG = 4 * 2**20


def main() -> None:
    parser = argparse.ArgumentParser(prog="agentd.gateway")
    parser.add_argument("--uid", type=int, help="the uid and gid to drop to")
    anyio.run(_serve, parser.parse_args().uid, backend="trio")


async def _serve(uid: int | None) -> None:
    server = Server(_listen(), supervisor_uid=os.geteuid())
    # The interpreter may live where the new uid can't go, and an upgrade may replace our files
    # while we run. With no finders, a late import fails on every host and not only on those.
    sys.meta_path.clear()
    _shed_privileges(uid)
    await server.run(socket.socket(fileno=sys.stdin.fileno()))


def _listen() -> socket.socket:
    os.umask(0o177)
    with suppress(FileNotFoundError):
        os.unlink(SOCKET_NAME)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(SOCKET_NAME)
    listener.listen()
    return listener


def _shed_privileges(uid: int | None) -> None:
    os.chdir("/")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_LOG, MAX_LOG))
    if uid is not None:
        privileges.become(uid, uid)
    # Keys are in this memory: no core dump, and no debugger of the same uid.
    prctl(PR_SET_DUMPABLE, 0)


if __name__ == "__main__":
    main()
