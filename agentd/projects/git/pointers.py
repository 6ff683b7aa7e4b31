"""A submodule's `.git` file, which says whose config and hooks git obeys in that folder.

Git rewrites and removes the file in ordinary work, so no mount can guard it. It is watched.
"""

import os
from contextlib import suppress

from agentd.kernel.beneath import path_of
from agentd.projects import tree
from agentd.projects.git import folders, named_paths
from agentd.projects.held import entries

_MAX_BYTES = 8192


def is_astray(root: int, pointer: str, git_dir: str) -> bool:
    """Whether it leads to neither `git_dir` nor a new submodule, whose config is held later."""
    if tree.status(root, pointer) is None:
        return False
    try:
        text = os.fsdecode(tree.read(root, pointer, _MAX_BYTES)).rstrip("\r\n")
    except FileNotFoundError:
        return False
    except OSError:
        return True
    if not text.startswith("gitdir: "):  # git is writing it, or will refuse it
        return False
    base = os.path.dirname(f"{path_of(root)}/{pointer}")
    to = named_paths.locate(root, base, text.removeprefix("gitdir: "))
    if not (to.name and to.is_plain):
        return True
    return not (to.name == git_dir or folders.is_found_later(root, to.name))


def restore(root: int, pointer: str, git_dir: str) -> bool:
    """A folder in its place stays: it is a repository with somebody's work in it."""
    if not tree.is_folder(root, pointer):
        text = f"gitdir: {os.path.relpath(f'/{git_dir}', os.path.dirname(f'/{pointer}'))}\n"
        info = os.fstat(root)
        with suppress(OSError):
            entries.put(root, pointer, entries.Blob(os.fsencode(text)), (info.st_uid, info.st_gid))
            return True
    return False
