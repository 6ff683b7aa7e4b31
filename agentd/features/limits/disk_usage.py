"""Measuring what folders take of a disk, in child processes: there may be millions of files."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio


@dataclass(frozen=True)
class Unit:
    name: str
    scale: int
    du_option: str
    slack: int
    """What a session that only deletes may still add, such as its shell's history."""
    least_limit: int
    """However full the disk is, somebody with this little is not the cause."""

    def show(self, amount: float) -> str:
        return f"{int(amount) // self.scale:,} {self.name}"


BYTES = Unit("MiB", 2**20, "--block-size=1", slack=8 * 2**20, least_limit=32 * 2**20)
FILES = Unit("files", 1, "--inodes", slack=500, least_limit=2000)


def free(folder: Path) -> dict[Unit, int]:
    """What sessions can still take. Some file systems have no limit on files."""
    info = os.statvfs(folder)
    return {BYTES: info.f_bavail * info.f_frsize} | ({FILES: info.f_favail} if info.f_files else {})


async def measure(unit: Unit, folders: Sequence[Path], cgroups: Iterable[Path]) -> int:
    """What is in the folders, and the deleted files on that disk which those cgroups hold open."""
    totals = await _output("du", "-sxc", unit.du_option, *folders)
    used = int(totals[-1].split()[0]) if totals else 0
    if unit is BYTES and (tables := [f"/proc/{pid}/fd" for pid in _members(cgroups)]):
        describe = ("-exec", "stat", "-L", "-c", "%d %h %i %b", "{}", "+")
        deleted = await _output("find", *tables, "-lname", "* (deleted)", *describe)
        here = b"%d 0 " % folders[0].parent.stat().st_dev
        used += sum(512 * int(file.split()[-1]) for file in set(deleted) if file.startswith(here))
    return used


def _members(cgroups: Iterable[Path]) -> list[str]:
    found = []
    for group in cgroups:
        with suppress(OSError):  # it has just ended
            found += (group / "cgroup.procs").read_text().split()
    return found


async def _output(*argv: str | Path) -> list[bytes]:
    """Files come and go meanwhile, so neither the status nor the complaints mean anything."""
    result = await anyio.run_process(argv, stderr=subprocess.DEVNULL, check=False, cwd="/")
    return result.stdout.splitlines()
