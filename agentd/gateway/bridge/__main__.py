"""Start the bridge: `python -m agentd.gateway.bridge [--uid N]`, with its channel as stdin."""

import argparse
import socket
import sys

import anyio

from agentd.gateway.bridge.server import Bridge
from agentd.kernel.confinement import drop_privileges


def main() -> None:
    parser = argparse.ArgumentParser(prog="agentd.gateway.bridge")
    parser.add_argument("--uid", type=int, help="the uid and gid to drop to")
    anyio.run(_serve, parser.parse_args().uid, backend="trio")


async def _serve(uid: int | None) -> None:
    bridge = Bridge(socket.socket(fileno=sys.stdin.fileno()))
    drop_privileges(uid)
    await bridge.run()


if __name__ == "__main__":
    main()
