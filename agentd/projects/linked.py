"""A linked git worktree: a folder whose `.git` is a file that points into another repository."""

import os
from contextlib import suppress
from dataclasses import dataclass

from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2, read_file
from agentd.projects.folders import Opened

_MAX_POINTER = 8192
_PREFIX = "gitdir: "


@dataclass(frozen=True)
class WorktreeLink:
    git_dir: str
    """The worktree's own HEAD and index."""

    @property
    def common(self) -> str:
        """The objects, branches and settings that all the worktrees share."""
        return os.path.dirname(os.path.dirname(self.git_dir))


def pointer(folder: Opened) -> str | None:
    """Where the folder's `.git` file points. Any session may have written that."""
    try:
        text = _read_line(folder.descriptor, ".git")
    except OSError:
        return None
    if not text.startswith(_PREFIX):
        return None
    return os.path.normpath(os.path.join(folder.path, text.removeprefix(_PREFIX)))


def find(folder: Opened) -> WorktreeLink | None:
    """The link, if the repository confirms it by pointing back at this folder.

    Otherwise a session could aim the file at any repository of whoever starts the next one.
    """
    git_dir = pointer(folder)
    if git_dir is None or os.path.basename(os.path.dirname(git_dir)) != "worktrees":
        return None
    with (
        suppress(OSError),
        closing(openat2(AT_FDCWD, git_dir, os.O_PATH, resolve=RESOLVE_NO_SYMLINKS)) as opened,
    ):
        back = os.path.normpath(os.path.join(git_dir, _read_line(opened, "gitdir")))
        if back == f"{folder.path}/.git":
            return WorktreeLink(git_dir)
    return None


def _read_line(folder: int, name: str) -> str:
    return os.fsdecode(read_file(folder, name, _MAX_POINTER)).rstrip("\r\n")
