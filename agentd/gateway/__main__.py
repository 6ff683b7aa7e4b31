"""Start the gateway: `python -m agentd.gateway [--uid N]`.

The working directory is the runtime folder, and standard input is the channel to the supervisor
that started it. Later supervisors find it at its socket in that folder.
"""

import argparse
import encodings.idna  # noqa: F401  (getaddrinfo and ssl load it at their first use)
import socket
import sys

import anyio

from agentd.gateway import price_list
from agentd.gateway.ipc import SOCKET_NAME, listen_for_supervisors
from agentd.gateway.process.server import Server
from agentd.kernel.confinement import drop_privileges


def main() -> None:
    parser = argparse.ArgumentParser(prog="agentd.gateway")
    parser.add_argument("--uid", type=int, help="the uid and gid to drop to")
    anyio.run(_serve, parser.parse_args().uid, backend="trio")


async def _serve(uid: int | None) -> None:
    if supervisors := listen_for_supervisors(SOCKET_NAME):
        server = Server(supervisors)
        price_list.prepare()
        drop_privileges(uid, network=True)
        await server.run(socket.socket(fileno=sys.stdin.fileno()))


if __name__ == "__main__":
    main()
