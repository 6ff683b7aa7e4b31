"""Where a working folder keeps its repository."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2
from agentd.projects import git_config, linked, tree
from agentd.projects.folders import Opened, within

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


def plain_config(found: Layout) -> bytes:
    """The least that git needs to be told to read this repository's index."""
    with suppress(OSError):
        if "sha256" in _settings(found).get("extensions.objectformat", ()):
            return b"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
    return b"[core]\nrepositoryformatversion = 0\n"


def defines_filter(found: Layout) -> bool:
    """Whether the repository's own config has a clean filter, as git-crypt's does."""
    with suppress(OSError):
        return any(fnmatchcase(key, "filter.*.clean") for key in _settings(found))
    return False


def _settings(found: Layout) -> git_config.Settings:
    return git_config.read(found.common.descriptor, "config")


def _linked(folder: Opened, until: ExitStack) -> Layout | None:
    link = linked.find(folder)
    if link is None or within(link.git_dir, folder.path):  # sessions wrote both ends of that one
        return None
    handle = openat2(AT_FDCWD, link.common, _HANDLE, resolve=RESOLVE_NO_SYMLINKS)
    common = Opened.of(until.enter_context(closing(handle)))
    return Layout(common, link.git_dir) if common.info.st_uid == folder.info.st_uid else None
