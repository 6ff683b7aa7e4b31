"""Start the bridge: `python -m agentd.gateway.bridge [--uid N]`, with its channel as stdin."""

# ruff: noqa: E402
import gc

gc.disable()  # looking for garbage would be a quarter of the time that the SDK takes to import

import argparse
import socket
import sys

import anyio

from agentd.gateway.bridge.server import Bridge
from agentd.kernel.confinement import drop_privileges

gc.freeze()
gc.enable()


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
