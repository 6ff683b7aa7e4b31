"""Where a working folder keeps its repository."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2, read_file
from agentd.projects import tree
from agentd.projects.folders import Opened


@dataclass(frozen=True)
class Layout:
    common: Opened
    """The folder with the objects, hooks and config."""
    git_dir: str
    """The one with this working folder's index: the same, unless it is a linked worktree."""


def find(folder: Opened, until: ExitStack) -> Layout | None:
    try:
        if tree.is_folder(folder.descriptor, ".git"):
            handle = openat2(folder.descriptor, ".git", os.O_PATH | os.O_DIRECTORY)
            common = Opened.of(until.enter_context(closing(handle)))
            return Layout(common, common.path)
        return _linked(folder, until)
    except OSError:
        return None


def _linked(folder: Opened, until: ExitStack) -> Layout | None:
    """A session may have written the pointer, so the repository has to point back."""
    git_dir = _pointer(folder.descriptor, ".git", folder.path)
    worktrees, name = os.path.split(git_dir)
    if os.path.basename(worktrees) != "worktrees":
        return None
    flags = os.O_PATH | os.O_DIRECTORY
    handle = openat2(AT_FDCWD, os.path.dirname(worktrees), flags, resolve=RESOLVE_NO_SYMLINKS)
    common = Opened.of(until.enter_context(closing(handle)))
    back = _pointer(common.descriptor, f"worktrees/{name}/gitdir", git_dir)
    agreed = back == f"{folder.path}/.git" and common.info.st_uid == folder.info.st_uid
    return Layout(common, git_dir) if agreed else None


def _pointer(folder: int, name: str, relative_to: str) -> str:
    text = os.fsdecode(read_file(folder, name, 4096)).removeprefix("gitdir: ").strip()
    return os.path.normpath(os.path.join(relative_to, text))
