"""Finding our own cgroups, and reading and removing those beneath them."""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agentd.kernel.beneath import closing

UNIFIED = ""
"""The key of cgroup v2 among the v1 controllers' names."""


def hierarchies() -> list[tuple[str, ...]]:
    """The controllers of each mounted v1 hierarchy. With pure cgroup v2 there are none."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    mounted = {name for name in own() if name != UNIFIED and not name.startswith("name=")}
    found = (tuple(n for n in line.split(":")[1].split(",") if n in mounted) for line in lines)
    return list(filter(None, found))


def own() -> dict[str, Path]:
    """This process's group in each mounted hierarchy, by controller."""
    groups = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), Path(group)))
    found = {}
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
        mount, _, filesystem = (part.split(" ") for part in line.partition(" - "))
        root, mount_point = mount[3:5]
        keys = {"cgroup2": [UNIFIED], "cgroup": filesystem[-1].split(",")}.get(filesystem[0], [])
        for key in keys:
            if key in groups and groups[key].is_relative_to(root):
                found[key] = mount_point / groups[key].relative_to(root)
    return found


def counters(file: Path) -> dict[str, int]:
    """A file of `name number` lines; empty where the controller or the group is not there."""
    try:
        lines = file.read_text().splitlines()
    except FileNotFoundError:
        return {}
    return {name: int(number) for name, number in map(str.split, lines)}


def members(groups: Iterable[Path]) -> list[int]:
    found: list[int] = []
    for group in groups:
        with suppress(OSError):  # it has just ended
            found += map(int, (group / "cgroup.procs").read_text().split())
    return found


def kill(group: Path) -> None:
    """Kill all that is in a group, if it is still there and is one of v2."""
    with suppress(FileNotFoundError), closing(os.open(group / "cgroup.kill", os.O_WRONLY)) as file:
        os.write(file, b"1")


def remove(group: Path) -> bool:
    """Remove a group unless something is still in it. True if it is gone."""
    try:
        group.rmdir()
    except OSError as error:
        return error.errno == errno.ENOENT
    return True
