"""Making and entering namespaces."""

import ctypes
import os
import signal
import struct
from collections.abc import Iterable

from agentd.kernel.processes import pidfd_open
from agentd.kernel.syscall import Syscall, checked, clone, libc, syscall

CLONE_PIDFD = 0x00001000
CLONE_PARENT = 0x00008000
CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
CLONE_INTO_CGROUP = 0x200000000

Extent = tuple[int, int, int]
"""A line of an id map: the first id inside, the first outside, and how many."""


def fork(flags: int = 0, cgroup: int | None = None) -> tuple[int, int]:
    """Fork into new namespaces and a cgroup: (pid, pidfd) in the parent, (0, -1) in the child.

    For a process with one thread only: this runs none of libc's fork handlers.
    """
    if not flags:  # containers refuse clone3, and this much needs none
        if (pid := os.fork()) == 0:
            return 0, -1
        if cgroup is not None:
            _write(f"/proc/self/fd/{cgroup}/cgroup.procs", str(pid))
        return pid, pidfd_open(pid)
    pidfd = ctypes.c_int(-1)
    flags |= CLONE_PIDFD | (0 if cgroup is None else CLONE_INTO_CGROUP)
    fields = (flags, ctypes.addressof(pidfd), 0, 0, signal.SIGCHLD, 0, 0, 0, 0, 0, cgroup or 0)
    clone_args = struct.pack("11Q", *fields)
    return syscall(Syscall.clone3, clone_args, len(clone_args)), pidfd.value


def fork_sibling(clone_call: int) -> int:
    """Fork a child of our own parent. For one thread only. A session may not call clone3."""
    return clone(clone_call, CLONE_PARENT | signal.SIGCHLD)


def unshare(flags: int) -> None:
    checked(libc.unshare(flags), "unshare")


def enter(pidfd: int, flags: int) -> None:
    checked(libc.setns(pidfd, flags), "setns")


def map_ids(process: int | str, uids: Iterable[Extent], gids: Iterable[Extent]) -> None:
    """Give a new user namespace its ids."""
    _write(f"/proc/{process}/setgroups", "deny")
    for name, extents in (("uid_map", uids), ("gid_map", gids)):
        lines = (f"{inside} {outside} {count}\n" for inside, outside, count in extents)
        _write(f"/proc/{process}/{name}", "".join(lines))


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())
