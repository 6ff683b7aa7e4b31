"""Where a working folder keeps its repository."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2
from agentd.projects import linked, tree
from agentd.projects.folders import Opened

_HANDLE = os.O_PATH | os.O_DIRECTORY


@dataclass(frozen=True)
class Layout:
    common: Opened
    """The folder with the objects, hooks and config."""
    git_dir: str
    """The one with this working folder's index: the same, unless it is a linked worktree."""


def find(folder: Opened, until: ExitStack) -> Layout | None:
    try:
        if tree.is_folder(folder.descriptor, ".git"):
            handle = openat2(folder.descriptor, ".git", _HANDLE)
            common = Opened.of(until.enter_context(closing(handle)))
            return Layout(common, common.path)
        return _linked(folder, until)
    except OSError:
        return None


def _linked(folder: Opened, until: ExitStack) -> Layout | None:
    if (link := linked.find(folder)) is None:
        return None
    handle = openat2(AT_FDCWD, link.common, _HANDLE, resolve=RESOLVE_NO_SYMLINKS)
    common = Opened.of(until.enter_context(closing(handle)))
    return Layout(common, link.git_dir) if common.info.st_uid == folder.info.st_uid else None
