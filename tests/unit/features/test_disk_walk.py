"""The walk behind `agentctl disk`, beside `du`."""

import os
import subprocess
from pathlib import Path

from agentd.features.disk.walk import Count, Place, Walk
from agentd.kernel.beneath import FOLDER


def du(path):
    return int(subprocess.check_output(["du", "-s", "--block-size=1", path]).split()[0])


def count(*places, walk=Walk, **options):
    return walk(places).count(places, **options)


def make_deep(top, depth):
    """Every 20th level has other subfolders too, so that the walk has to come back to it."""
    folder = os.open(top, FOLDER)
    for level in range(1, depth + 1):
        os.mkdir("deeper", dir_fd=folder)
        for name in () if level % 20 else ("before", "later"):
            os.mkdir(name, dir_fd=folder)
            Path(f"/proc/self/fd/{folder}/{name}/file").write_text("x")
        above, folder = folder, os.open("deeper", FOLDER, dir_fd=folder)
        os.close(above)
    os.close(folder)


def test_links_holes_and_odd_files_count_as_in_du(scratch):
    top, outside = scratch / "top", scratch / "outside"
    for folder in (top, outside):
        folder.mkdir()
        (folder / "data").write_bytes(os.urandom(100_000))
    (top / "hard").hardlink_to(top / "data")
    (top / "soft").symlink_to(outside)
    (top / os.fsdecode(b"\xff\n")).write_text("x")
    os.mkfifo(top / "fifo")
    with (top / "sparse").open("wb") as file:
        file.truncate(2**36)
    assert count(Place(str(top)), Place(str(top))) == Count(du(top)) and du(top) < 200_000
    assert count(Place(str(top), "soft"), Place(str(top), "soft/data")) == Count(du(top / "soft"))


def test_a_tree_beyond_path_max_is_counted_whole_with_few_descriptors(scratch):
    class Watched(Walk):
        def _enter(self, folder, count):
            numbers.append(folder)
            return super()._enter(folder, count)

    numbers, before = [], os.listdir("/proc/self/fd")
    make_deep(scratch, 1100)
    assert count(Place(str(scratch)), walk=Watched) == Count(du(scratch))
    assert len(set(numbers)) < 100 and os.listdir("/proc/self/fd") == before


def test_a_folder_that_is_moved_away_meanwhile_does_not_lead_the_walk_outside(scratch):
    top, outside = scratch / "top", scratch / "outside"
    top.mkdir()
    make_deep(top, 100)
    for name in ("before", "later"):
        (outside / name).mkdir(parents=True)
        (outside / name / "large").write_bytes(bytes(2**22))
    moved = top.joinpath(*["deeper"] * 80)
    inode, most = moved.stat().st_ino, du(top)

    class Moving(Walk):
        def _enter(self, folder, count):
            level = super()._enter(folder, count)
            level.subfolders.sort(key="deeper".__eq__)
            if level.inode[1] == inode:
                moved.rename(outside / "deeper")
            return level

    found = count(Place(str(top)), walk=Moving)
    assert not moved.exists() and found.unread and most / 2 < found.size < most


def test_a_walk_that_runs_out_of_time_says_so(scratch):
    make_deep(scratch, 2)
    found = count(Place(str(scratch)), timeout=0)
    assert found.timed_out and found.size < du(scratch)
