"""`python as_user.py UID ARGV...`: run a program of this checkout as a uid that has no account.

The checkout or the interpreter may lie behind a folder that only root can enter. In a mount
namespace of our own, such a folder is swapped for an open one that holds just what is needed.
"""

import os
import stat
import sys
from pathlib import Path

from agentd.kernel import mounts, namespaces


def needed_folders():
    places = (sys.prefix, sys.base_prefix, *sys.path, Path(mounts.__file__).parents[2])
    return {Path(place).resolve() for place in places if os.path.isdir(place)}


def closed_folders(needed):
    return {
        folder
        for path in needed
        for folder in (path, *path.parents)
        if not folder.stat().st_mode & stat.S_IXOTH
    }


def open_the_way(needed):
    if not (closed := closed_folders(needed)):
        return
    namespaces.unshare(namespaces.CLONE_NEWNS)
    mounts.stop_propagation()
    trees = {path: mounts.clone_tree(os.open(path, os.O_PATH)) for path in sorted(needed)}
    for folder in sorted(closed):
        if folder.exists():
            mounts.attach(mounts.create("tmpfs", 0, mode="0755"), os.open(folder, os.O_PATH))
    for path, tree in trees.items():
        if not path.exists():
            path.mkdir(parents=True)
            mounts.attach(tree, os.open(path, os.O_PATH))


def become(uid):
    open_the_way(needed_folders())
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)


if __name__ == "__main__":
    uid, *argv = sys.argv[1:]
    become(int(uid))
    os.execvp(argv[0], argv)
