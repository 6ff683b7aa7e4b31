"""Start the gateway: `python -m agentd.gateway [--uid N]`.

The working directory is the runtime folder, and standard input is the channel to the supervisor
that started it. Later supervisors find it at its socket in that folder.
"""

import argparse
import encodings.idna  # noqa: F401  (getaddrinfo and ssl load it at their first use)
import os
import select
import socket
import sys
from contextlib import suppress

import anyio

from agentd.gateway.ipc import SOCKET_NAME
from agentd.gateway.privileges import drop_privileges
from agentd.gateway.process.server import Server


def main() -> None:
    parser = argparse.ArgumentParser(prog="agentd.gateway")
    parser.add_argument("--uid", type=int, help="the uid and gid to drop to")
    anyio.run(_serve, parser.parse_args().uid, backend="trio")


async def _serve(uid: int | None) -> None:
    # Nothing is sent before our hello, so this is the end of the channel: the supervisor has died
    # while we started. The next one's gateway may have the socket by now.
    if select.select([sys.stdin], [], [], 0)[0]:
        return
    server = Server(_listen(), supervisor_uid=os.geteuid())
    drop_privileges(uid, network=True)
    await server.run(socket.socket(fileno=sys.stdin.fileno()))


def _listen() -> socket.socket:
    os.umask(0o177)
    with suppress(FileNotFoundError):
        os.unlink(SOCKET_NAME)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(SOCKET_NAME)
    listener.listen()
    return listener


if __name__ == "__main__":
    main()
