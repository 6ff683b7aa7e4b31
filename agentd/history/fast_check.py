"""Telling that a small folder is as a scan left it, without starting the worker.

This is the one place where the daemon itself looks at the files, and it learns only yes or no.
"""

import os
from collections.abc import Mapping

from agentd.kernel.beneath import closing, openat2


def is_unchanged(root: int, stamps: Mapping[str, list[int]]) -> bool:
    """A name that has come or gone shows in the ctime of its folder, so nothing is listed."""
    try:
        for path, stamp in stamps.items():
            with closing(openat2(root, path, os.O_PATH | os.O_NOFOLLOW)) as handle:
                info = os.fstat(handle)
            if [info.st_ino, info.st_ctime_ns] != stamp:
                return False
    except OSError:
        return False
    return bool(stamps)
