"""What `find` says of a folder: a line for each name, which changes whenever the file does."""

import os
import re
import shlex
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from agentd.errors import Unavailable
from agentd.history.manifest import lineage
from agentd.history.shell import Shell

MAX_DEPTH = 64
EXCLUDE = b".git/info/exclude"
"""Listed too, though nothing else in a .git is, as it says what to ignore."""

# With the inode and the ctime, which no program can set, an unchanged line is an unchanged file.
_FORMAT = r"%y %m %U %s %i %C@ %p\0"
_KINDS = {b"f": stat.S_IFREG, b"d": stat.S_IFDIR, b"l": stat.S_IFLNK}
# find tries each pattern on each folder. What is not pruned is walked, and dropped afterwards.
_MAX_PRUNED = 200
_MAX_SHARED = 32
_WORTH_SHARING = 2000
_SAMPLE = 16


class Line(NamedTuple):
    path: bytes
    kind: int
    """0 for anything but a file, a folder or a link."""
    permissions: int
    owner: int
    size: int
    inode: int
    changed_at: float

    @classmethod
    def parse(cls, line: bytes) -> "Line":
        letter, permissions, owner, size, inode, changed_at, path = line.split(b" ", 6)
        numbers = int(permissions, 8), int(owner), int(size), int(inode), float(changed_at)
        return cls(path.removeprefix(b"./"), _KINDS.get(letter, 0), *numbers)

    @property
    def name(self) -> bytes:
        """As git has it: a folder's ends in a slash."""
        return self.path + b"/" if self.kind == stat.S_IFDIR else self.path


@dataclass(frozen=True)
class Listing:
    runs: frozenset[bytes] = frozenset()
    """The lines from each folder's to the next. There are far fewer of these to compare."""
    pruned: frozenset[bytes] = frozenset()
    owner: int = 0
    """Of the top folder, which has no line."""

    def since(self, earlier: "Listing") -> tuple[set[bytes], set[bytes]]:
        """The lines that have come, and those that have gone."""
        now, then = _lines(self.runs - earlier.runs), _lines(earlier.runs - self.runs)
        return now - then, then - now

    def ending(self, text: bytes) -> set[bytes]:
        lines = _lines(run for run in self.runs if text in run)
        return {line for line in lines if line.endswith(text)}


def _lines(runs: Iterable[bytes]) -> set[bytes]:
    return {line for run in runs for line in run.split(b"\0") if line}


async def take(shell: Shell, skip: Iterable[bytes], shared: Sequence[bytes], most: int) -> Listing:
    """The folders in `skip` are listed but not entered. A second find does those in `shared`."""
    folders = (path for path in skip if path.endswith(b"/"))
    pruned = frozenset(sorted(folders, key=lambda path: path.count(b"/"))[:_MAX_PRUNED])
    stops = [path.rstrip(b"/") for path in pruned]
    command = _find([b".", EXCLUDE], [*stops, *shared], "-maxdepth", str(MAX_DEPTH))
    if shared:
        depth = MAX_DEPTH - 1 - shared[0].count(b"/")
        starts = [b"./" + path for path in shared]
        second = _find(starts, stops, "-mindepth", "1", "-maxdepth", str(depth))
        command = ["sh", "-c", _side_by_side(command, second, f"{shell.scratch}/listing")]
    outcome = await shell.run(*command, most=most)
    # Status 1 only says that some folder was closed to us, which its own line shows too.
    failed = outcome.status > 1 or not outcome.output
    if shared and (failed or not all(_has_folder(outcome.output, path) for path in shared)):
        return await take(shell, pruned, (), most)
    if failed:
        cause = f"cannot list the project: {outcome.complaint}"
        raise Unavailable("cannot_list", cause, "check that GNU find is installed")
    top, _, rest = outcome.output.partition(b"\0")
    first, *others = rest.split(b"\0d ")
    runs = frozenset([first, *(b"d " + run for run in others)])
    return Listing(runs, pruned, Line.parse(top).owner)


def half_of(paths: Collection[bytes]) -> tuple[bytes, ...]:
    """Folders of one depth that hold up to half of these paths. Nothing for a small tree."""
    if len(paths) < _WORTH_SHARING:
        return ()
    sample = list(islice(paths, 0, None, _SAMPLE))
    counts = Counter(folder for path in sample for folder in islice(lineage(path), 1, None))

    def at(depth: int) -> list[bytes]:
        chosen, room = list[bytes](), len(sample) // 2
        for folder, count in counts.most_common():
            if folder.count(b"/") == depth and count <= room and len(chosen) < _MAX_SHARED:
                chosen.append(folder)
                room -= count
        return chosen

    return tuple(max(map(at, range(4)), key=lambda folders: sum(counts[f] for f in folders)))


def _find(starts: Sequence[bytes], stops: Sequence[bytes], *depths: str) -> list[str]:
    patterns = [word for path in stops for word in ("-o", "-path", _glob(path))]
    return [
        *("find", *map(os.fsdecode, starts), *depths, "-printf", _FORMAT, "-type", "d"),
        *("(", "-iname", ".git", *patterns, ")", "-prune"),
    ]


def _side_by_side(first: list[str], second: list[str], file: str) -> str:
    """Prints one's output and then the other's, and exits with the worse status."""
    file = shlex.quote(file)
    return (
        f"{shlex.join(second)} >{file} & {shlex.join(first)}; one=$?; wait $!; two=$?; "
        f"cat {file} || exit 2; exit $((one > two ? one : two))"
    )


def _has_folder(output: bytes, path: bytes) -> bool:
    """Whether the first find came to it. The second would follow a link on the way there."""
    end = output.find(b" ./%s\0" % path)
    line = output[output.rfind(b"\0", 0, end) + 1 : end]
    return end >= 0 and line.startswith(b"d ") and line.count(b" ") == 5


def _glob(folder: bytes) -> str:
    return "./" + re.sub(r"([][*?\\])", r"\\\1", os.fsdecode(folder))
