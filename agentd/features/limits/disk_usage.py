"""Measuring what folders take of a disk, in child processes: there may be millions of files."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from agentd.kernel import cgroups

_DESCRIPTORS_TIMEOUT = 30.0


@dataclass(frozen=True)
class Unit:
    name: str
    scale: int
    du_option: str
    slack: int
    """What a session that only deletes may still add, such as its shell's history."""
    least_limit: int
    """However full the disk is, somebody with this little is not the cause."""
    headroom: int
    """The most that the default limit keeps free."""

    def show(self, amount: float) -> str:
        return f"{int(amount) // self.scale:,} {self.name}"


BYTES = Unit(
    "MiB", 2**20, "--block-size=1", slack=8 * 2**20, least_limit=32 * 2**20, headroom=2**31
)
FILES = Unit("files", 1, "--inodes", slack=500, least_limit=2000, headroom=100_000)


def free(folder: Path) -> dict[Unit, int]:
    """What sessions can still take. Some file systems have no limit on files."""
    info = os.statvfs(folder)
    return {BYTES: info.f_bavail * info.f_frsize} | ({FILES: info.f_favail} if info.f_files else {})


async def measure(unit: Unit, disk: Path, folders: Sequence[Path], groups: Iterable[Path]) -> int:
    """What is in the folders, and the deleted files on that disk which those cgroups hold open."""
    totals = await _output("du", "-sxc", unit.du_option, *folders) if folders else [b"0\ttotal"]
    if not totals or not totals[-1].endswith(b"\ttotal"):
        raise OSError("du gave no total; agentd needs the du of coreutils")
    used = int(totals[-1].split()[0])
    return used + await _deleted_bytes(disk, groups) if unit is BYTES else used


async def _deleted_bytes(disk: Path, groups: Iterable[Path]) -> int:
    tables = [f"/proc/{pid}/fd" for pid in cgroups.members(groups)]
    # A descriptor may lead to a mount that hangs, so its server is not asked.
    describe = ("-exec", "stat", "--cached=always", "-L", "-c", "%d %h %i %b", "{}", "+")
    deleted = []
    with anyio.move_on_after(_DESCRIPTORS_TIMEOUT):
        if tables:
            deleted = await _output("find", *tables, "-lname", "* (deleted)", *describe)
    here = b"%d 0 " % disk.stat().st_dev
    return sum(512 * int(file.split()[-1]) for file in set(deleted) if file.startswith(here))


async def _output(*argv: str | Path) -> list[bytes]:
    """Files come and go meanwhile, so neither the status nor the complaints mean anything."""
    env = os.environ | {"LC_ALL": "C"}
    result = await anyio.run_process(argv, stderr=subprocess.DEVNULL, check=False, cwd="/", env=env)
    return result.stdout.splitlines()
