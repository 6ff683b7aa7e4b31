"""Looking at a project's folder, in which any name may be a link or change under our eyes.

Paths are relative to the open folder `root`, and normal. The root itself is "".
"""

import errno
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from agentd.kernel.beneath import FOLDER, closing, exists, lstat, openat2, read_handle

MAX_LINKS = 8
MAX_ENTRIES = 2000


@dataclass(frozen=True)
class Resolved:
    path: str | None
    """Where the name leads, which need not exist. None if that is not inside the project."""
    links: tuple[str, ...]
    """The links on the way. Whoever can change one can make the name lead elsewhere."""


def resolve(root: int, path: str) -> Resolved:
    pending, links = path.split("/")[::-1], list[str]()
    walked: list[str] = []
    while pending:
        name = pending.pop()
        if name == "..":
            if not walked:
                return Resolved(None, tuple(links))
            walked.pop()
        elif name not in ("", "."):
            step = "/".join([*walked, name])
            if (to := read_link(root, step)) is None:
                walked.append(name)
                continue
            links.append(step)
            if to.startswith("/") or len(links) > MAX_LINKS or not to.isprintable():
                return Resolved(None, tuple(links))
            pending += to.split("/")[::-1]
    return Resolved("/".join(walked) or None, tuple(links))


def status(root: int, path: str) -> os.stat_result | None:
    """Of the name itself. None if there is none, or only by way of a link."""
    try:
        return lstat(root, path or ".")
    except OSError:
        return None


def possible(root: int, paths: Iterable[str]) -> list[str]:
    """Those whose first name exists. A project has few of all the paths that profiles name."""
    firsts = {path: path.partition("/")[0] for path in paths}
    names = set(firsts.values())
    there = {name for name in names if exists(root, name)}
    return [path for path, first in firsts.items() if first in there]


def is_folder(root: int, path: str) -> bool:
    info = status(root, path)
    return info is not None and stat.S_ISDIR(info.st_mode)


def read_link(root: int, path: str) -> str | None:
    try:
        with closing(openat2(root, path, os.O_PATH | os.O_NOFOLLOW)) as handle:
            return os.readlink("", dir_fd=handle)
    except OSError:
        return None


def is_open(root: int, folder: str) -> bool:
    """Whether a session could enter and list this folder, and each one above it."""
    owner, anyone = os.fstat(root).st_uid, stat.S_IROTH | stat.S_IXOTH
    way = (status(root, step) for step in (*ancestors(folder), folder) if step)
    return all(info and (info.st_uid == owner or info.st_mode & anyone == anyone) for info in way)


def read(root: int, path: str, limit: int) -> bytes:
    """A file that a session could read too. Being root must not show anybody more than that."""
    with closing(openat2(root, path, os.O_PATH)) as handle:
        info = os.fstat(handle)
        closed = info.st_uid != os.fstat(root).st_uid and not info.st_mode & stat.S_IROTH
        if closed or not is_open(root, os.path.dirname(path)):
            raise PermissionError(errno.EACCES, "it belongs to another user", path)
        return read_handle(handle, limit)


def entries(root: int, path: str, most: int = MAX_ENTRIES) -> list[tuple[str, bool]]:
    """Each entry's path, and whether it is a folder. OSError if `path` is closed."""
    itself = os.path.join(path, ".")
    with closing(openat2(root, itself, FOLDER)) as folder, os.scandir(folder) as listing:
        return sorted(
            (os.path.join(path, entry.name), entry.is_dir(follow_symlinks=False))
            for entry in islice(listing, most)
        )


def children(root: int, path: str, most: int = MAX_ENTRIES) -> list[tuple[str, bool]]:
    """`entries`, or nothing."""
    try:
        return entries(root, path, most)
    except OSError:
        return []


def walk(root: int, path: str) -> Iterator[tuple[str, bool]]:
    """`children` at every depth, the shallow first. It is for the caller to stop."""
    folders = deque([path])
    while folders:
        for child, is_dir in children(root, folders.popleft()):
            yield child, is_dir
            if is_dir:
                folders.append(child)


def ancestors(path: str) -> list[str]:
    """The folders above `path`, outermost first, without the root."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]


def under(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it."""
    return path == folder or path.startswith(folder + "/")
