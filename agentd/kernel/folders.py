"""Bringing a folder of ours to its declared state."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from agentd.kernel.beneath import FOLDER, closing


def converge(path: Path, mode: int, owner: tuple[int, int] | None = None) -> Path:
    """Make the folder, or mend its owner and mode. One that is right is not touched."""
    owner = owner or (os.geteuid(), os.getegid())
    with suppress(FileExistsError):
        path.mkdir(mode)
    with closing(os.open(path, FOLDER | os.O_NOFOLLOW)) as folder:
        info = os.fstat(folder)
        if (info.st_uid, info.st_gid) != owner:
            os.fchown(folder, *owner)
        if stat.S_IMODE(info.st_mode) != mode:
            os.fchmod(folder, mode)
    return path


def remove_tree(path: Path) -> None:
    """Remove a folder that a session could write, once that session has ended.

    `shutil.rmtree` recurses, so a deep enough tree would stop it. This moves each inner folder up
    to the top instead, and so is never more than one level down.
    """
    with suppress(FileNotFoundError):
        path.chmod(0o700)
        with closing(os.open(path, FOLDER | os.O_NOFOLLOW)) as top:
            pending = _empty(top, top)
            while pending:
                name = pending.pop()
                with closing(os.open(name, FOLDER | os.O_NOFOLLOW, dir_fd=top)) as folder:
                    pending += _empty(folder, top)
                os.rmdir(name, dir_fd=top)
        path.rmdir()


def _empty(folder: int, top: int) -> list[str]:
    moved = []
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            moved.append(os.urandom(8).hex())
            if os.geteuid() != 0:
                os.chmod(entry.name, 0o700, dir_fd=folder)
            os.rename(entry.name, moved[-1], src_dir_fd=folder, dst_dir_fd=top)
        else:
            os.unlink(entry.name, dir_fd=folder)
    return moved
