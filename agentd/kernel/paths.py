"""In place of `os.path`, for a path of the host that a person names or can redirect.

Each call goes through `openat2`, so none waits on a mount that does not answer.
"""

import os
import stat
from contextlib import suppress

from agentd.kernel.beneath import AT_FDCWD, FOLDER, RESOLVE_NO_MAGICLINKS, closing, openat2

StrPath = str | os.PathLike[str]

_MAX_STEPS = 256


def open_path(path: StrPath, flags: int = os.O_PATH) -> int:
    """Links are followed, except those in /proc that lead to a process's open files."""
    return openat2(AT_FDCWD, os.fspath(path), flags, resolve=RESOLVE_NO_MAGICLINKS)


def status(path: StrPath, *, follow: bool = True) -> os.stat_result | None:
    flags = os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW
    with suppress(OSError), closing(open_path(path, flags)) as handle:
        return os.fstat(handle)
    return None


def is_executable(path: StrPath) -> bool:
    with suppress(OSError), closing(open_path(path)) as handle:
        is_file = stat.S_ISREG(os.fstat(handle).st_mode)
        return is_file and os.access(f"/proc/self/fd/{handle}", os.X_OK)
    return False


def names_in(path: StrPath) -> list[str]:
    """Empty if the folder cannot be listed."""
    with suppress(OSError), closing(open_path(path, FOLDER)) as folder:
        return os.listdir(folder)
    return []


def real(path: StrPath) -> str:
    """An absolute path with its links resolved, as far as it can be followed."""
    known = "/"
    pending = os.fspath(path).split("/")[::-1]
    for _ in range(_MAX_STEPS):
        if not pending:
            break
        step = os.path.join(known, pending[-1])
        try:
            with closing(open_path(step, os.O_PATH | os.O_NOFOLLOW)) as handle:
                is_link = stat.S_ISLNK(os.fstat(handle).st_mode)
                to = os.readlink("", dir_fd=handle) if is_link else None
        except OSError:
            break
        pending.pop()
        if to is None:
            known = os.path.normpath(step)
        else:
            known = "/" if to.startswith("/") else known
            pending += to.split("/")[::-1]
    return os.path.normpath(os.path.join(known, *reversed(pending)))
