"""A network namespace for the whole test process, so that daemons reach only our mocks."""

import os
import subprocess
from contextlib import contextmanager

from agentd.kernel import namespaces

_outside = None


def leave_the_host():
    """Move this thread, and all that it starts from now on, to a network with only loopback."""
    global _outside  # noqa: PLW0603
    _outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    namespaces.unshare(namespaces.CLONE_NEWNET)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@contextmanager
def host_network():
    """For installing packages, and for nothing else."""
    if _outside is None:
        yield
        return
    inside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    namespaces.enter(_outside, namespaces.CLONE_NEWNET)
    try:
        yield
    finally:
        namespaces.enter(inside, namespaces.CLONE_NEWNET)
        os.close(inside)
