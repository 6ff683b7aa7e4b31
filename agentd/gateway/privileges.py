"""What the gateway and the bridge do after their imports, and before they read a session's byte."""

import os
import resource
import signal
import sys

from agentd.kernel import privileges
from agentd.kernel.syscall import prctl

PR_SET_DUMPABLE = 4
MAX_LOG = 4 * 2**20


def drop_privileges(uid: int | None) -> None:
    # The interpreter may live where the new uid can't go, and an upgrade may replace our files
    # while we run. With no finders, a late import fails on every host and not only on those.
    sys.meta_path.clear()
    os.chdir("/")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_LOG, MAX_LOG))
    if uid is not None:
        privileges.become(uid, uid)
    # Keys and sessions' words are in this memory: no core dump, and no debugger of the same uid.
    prctl(PR_SET_DUMPABLE, 0)
