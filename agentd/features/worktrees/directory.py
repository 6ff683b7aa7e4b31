"""The folder in a project that holds our worktrees. It is there only while one is."""

import os
from contextlib import ExitStack, suppress

from agentd.errors import Conflict
from agentd.history.worktrees import FOLDER, IGNORE, Worktrees
from agentd.kernel.beneath import closing, make_folders, openat2, read_file, write_file
from agentd.projects import tree
from agentd.projects.folders import Opened
from agentd.projects.registry import Project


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
        root, ignore = project.open(opened).descriptor, f"{FOLDER}/.gitignore"
        only_ours = tree.children(root, FOLDER, most=2) == [(ignore, False)]
        if only_ours and read_file(root, ignore, len(IGNORE)) == IGNORE:
            with closing(openat2(root, FOLDER, os.O_PATH)) as folder:
                os.unlink(".gitignore", dir_fd=folder)
            os.rmdir(FOLDER, dir_fd=root)
