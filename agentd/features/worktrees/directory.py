"""The folder in a project that holds our worktrees. It is there only while one is."""

import os
from contextlib import ExitStack, suppress

from agentd.errors import Conflict
from agentd.history.worktrees import FOLDER, IGNORE, Worktrees
from agentd.kernel.beneath import DRAFT, closing, make_folders, openat2, read_file, write_file
from agentd.projects import tree
from agentd.projects.folders import Opened
from agentd.projects.registry import Project

_MAX_LEFT = 100


def make(top: Opened) -> None:
    owner, mode = (top.owner.uid, top.owner.gid), top.info.st_mode & 0o2777
    try:
        with closing(make_folders(top.descriptor, FOLDER, owner, mode)) as folder:
            if not tree.status(folder, ".gitignore"):
                write_file(folder, ".gitignore", IGNORE, owner, 0o644, replace=False)
    except OSError as error:
        cause = f"cannot make {FOLDER} in the project: {error.strerror}"
        raise Conflict("cannot_add_worktree", cause, "clear its way") from error


def clear(project: Project, worktrees: Worktrees) -> None:
    if worktrees.of(project.id):
        return
    with ExitStack() as opened, suppress(OSError):
        root = project.open(opened).descriptor
        paths = [path for path, _ in tree.entries(root, FOLDER, _MAX_LEFT)]
        if all(_is_ours(root, path) for path in paths):
            with closing(openat2(root, FOLDER, os.O_PATH)) as folder:
                for path in paths:
                    os.unlink(os.path.basename(path), dir_fd=folder)
            os.rmdir(FOLDER, dir_fd=root)


def _is_ours(root: int, path: str) -> bool:
    """The ignore file, or a draft of it that a crash has left."""
    name = os.path.basename(path)
    if DRAFT.fullmatch(name):
        return read_file(root, path, len(IGNORE)) in (IGNORE, b"")
    return name == ".gitignore" and read_file(root, path, len(IGNORE)) == IGNORE
