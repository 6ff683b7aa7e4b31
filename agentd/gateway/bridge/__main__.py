"""Start the bridge: `python -m agentd.gateway.bridge [--uid N]`, with its line as stdin."""

import argparse
import os
import resource
import socket
import sys

import anyio

from agentd.gateway.bridge.server import Bridge
from agentd.kernel import privileges
from agentd.kernel.syscall import prctl

PR_SET_DUMPABLE = 4
MAX_LOG = 2**20


def main() -> None:
    parser = argparse.ArgumentParser(prog="agentd.gateway.bridge")
    parser.add_argument("--uid", type=int, help="the uid and gid to drop to")
    anyio.run(_serve, parser.parse_args().uid, backend="trio")


async def _serve(uid: int | None) -> None:
    bridge = Bridge(socket.socket(fileno=sys.stdin.fileno()))
    # The interpreter may live where the new uid can't go. With no finders, a late import fails on
    # every host, the tests' too, and not only on those.
    sys.meta_path.clear()
    os.chdir("/")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_LOG, MAX_LOG))
    if uid is not None:
        privileges.become(uid, uid)
    prctl(PR_SET_DUMPABLE, 0)
    await bridge.run()


if __name__ == "__main__":
    main()
