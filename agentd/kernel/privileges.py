"""Giving up root and capabilities."""

import errno
import itertools
import os
import struct

from agentd.kernel.syscall import checked, libc, prctl

PR_SET_DUMPABLE = 4
PR_CAPBSET_DROP = 24
PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def empty_bounding_set() -> None:
    for capability in itertools.count():
        try:
            prctl(PR_CAPBSET_DROP, capability)
        except OSError as error:
            if error.errno == errno.EINVAL:  # one past the last that this kernel has
                return
            raise


def become(uid: int, gid: int) -> None:
    """Be that user, with no capabilities and no way to regain any."""
    if os.geteuid() == 0:
        os.setgroups([])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    # In a user namespace the uid did not change, so the capabilities are all still there.
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    checked(libc.capset(header, bytes(24)), "capset")
    prctl(PR_SET_NO_NEW_PRIVS, 1)
