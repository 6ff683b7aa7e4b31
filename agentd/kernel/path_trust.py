"""Who, besides root and ourselves, could change what a path leads to."""

import os
import stat
from pathlib import Path


def changeable_by_others(path: Path) -> Path | None:
    """The first such place on the way to `path`, be it through its links or past them."""
    resolved = path.resolve()
    for place in dict.fromkeys((path, *path.parents, resolved, *resolved.parents)):
        if not place.exists():
            continue
        info = place.stat()
        writable = info.st_mode & stat.S_IWOTH or (
            info.st_mode & stat.S_IWGRP and info.st_gid not in (0, os.getegid())
        )
        # In a sticky folder, as /tmp is, others can add names but cannot replace ours.
        only_passed_through = info.st_mode & stat.S_ISVTX and place not in (path, resolved)
        if info.st_uid not in (0, os.geteuid()) or (writable and not only_passed_through):
            return place
    return None


def closed_to_others(path: Path) -> Path | None:
    """The first place on the way to `path` that not everybody may pass."""
    resolved = path.resolve()
    places = (*reversed(resolved.parents), resolved)
    return next((place for place in places if not place.stat().st_mode & stat.S_IXOTH), None)
