"""Start the host: `python -m agentd.conversations.host [--uid N]`, as the gateway is started."""

import argparse
import socket
import sys

import anyio

from agentd.conversations.host.server import Host
from agentd.conversations.messages import SOCKET_NAME
from agentd.gateway.ipc import listen_for_supervisors
from agentd.kernel.confinement import drop_privileges


def main() -> None:
    parser = argparse.ArgumentParser(prog="agentd.conversations.host")
    parser.add_argument("--uid", type=int, help="the uid and gid to drop to")
    anyio.run(_serve, parser.parse_args().uid, backend="trio")


async def _serve(uid: int | None) -> None:
    if supervisors := listen_for_supervisors(SOCKET_NAME):
        drop_privileges(uid)
        await Host().run(socket.socket(fileno=sys.stdin.fileno()), supervisors)


if __name__ == "__main__":
    main()
