"""The git folders inside a repository's own: those of its worktrees and its submodules.

Sessions write here, so the search expects decoys and floods.
"""

import errno
import os
import re
from dataclasses import dataclass, field

from agentd.projects import git_config, tree

MAX_FOLDERS = 500

GITS_OWN = ("objects", "refs", "logs", "hooks", "lfs", "rr-cache", "worktrees")
_REGISTERED = re.compile(r"submodule\.(.+)\.(?:url|active)")


@dataclass
class GitFolders:
    worktrees: list[str] = field(default_factory=list)
    submodules: list[str] = field(default_factory=list)
    registered: list[str] = field(default_factory=list)
    """The submodules that a config names. The others may be a session's decoys."""
    unsearched: list[str] = field(default_factory=list)
    """Folders that may hold more: too full, closed, or with a name that cannot be shown."""


def find(configs: git_config.Configs, top: str, *, with_submodules: bool = True) -> GitFolders:
    """Those in the git folder `top`."""
    root, found = configs.root, GitFolders()
    try:
        found.worktrees = _folders_in(root, os.path.join(top, "worktrees"))
    except OSError:
        found.unsearched.append(os.path.join(top, "worktrees"))
    if not with_submodules:
        return found
    found.submodules = found.registered = _registered(configs, top)
    for git_dir in (top, *found.worktrees):
        modules = os.path.join(git_dir, "modules")
        try:
            more = dict.fromkeys([*found.submodules, *_search(root, modules)])
            if len(more) > MAX_FOLDERS:
                raise OSError(errno.EFBIG, "too many submodules")
            found.submodules = list(more)
        except OSError:
            found.unsearched.append(modules)
    return found


def is_found_later(root: int, git_dir: str) -> bool:
    """Whether a search would find all the config and hooks that git obeys for that folder."""
    return (
        tree.under(os.path.dirname(git_dir), ".git/modules")
        and set(git_dir.split("/")).isdisjoint(GITS_OWN)
        and not tree.status(root, f"{git_dir}/commondir")
        and not tree.read_link(root, f"{git_dir}/hooks")
    )


def _registered(configs: git_config.Configs, top: str) -> list[str]:
    """The configs that name these are guarded, so no decoy or flood takes one out of sight."""
    found = [top]
    for git_dir in found:
        keys = configs.read(os.path.join(git_dir, "config"))
        for name in dict.fromkeys(key[1] for key in map(_REGISTERED.fullmatch, keys) if key):
            path = os.path.join(git_dir, "modules", name)
            is_plain = name.isprintable() and not {"", ".", ".."} & {*name.split("/")}
            if is_plain and len(found) <= MAX_FOLDERS and tree.is_folder(configs.root, path):
                found.append(path)
    return found[1:]


def _search(root: int, modules: str) -> list[str]:
    """A git folder is known by what sessions cannot rename: its config or its hooks.

    The search goes on beneath one, which may be a decoy above a real one.
    """
    found, folders = [], _folders_in(root, modules)
    for folder in folders:
        inner = _folders_in(root, folder)
        if tree.status(root, f"{folder}/config") or f"{folder}/hooks" in inner:
            found.append(folder)
            inner = [
                path
                for path in inner
                if os.path.basename(path) not in GITS_OWN or tree.status(root, f"{path}/config")
            ]
        folders += inner
        if len(folders) > 10 * MAX_FOLDERS:
            raise OSError(errno.EFBIG, "too many folders")
    return found


def _folders_in(root: int, folder: str) -> list[str]:
    """All of them, or OSError."""
    try:
        entries = tree.entries(root, folder, most=MAX_FOLDERS + 1)
    except (FileNotFoundError, NotADirectoryError):
        return []
    folders = [path for path, is_dir in entries if is_dir]
    if len(entries) > MAX_FOLDERS or not all(map(str.isprintable, folders)):
        raise OSError(errno.EFBIG, "too many entries, or an unprintable one")
    return folders
