"""Telling that a small folder is as a survey left it, without starting an errand.

This is the one place where the daemon itself looks at the files. It learns only yes or no, and
anything unusual is a no: nothing that it reads is stored or shown.
"""

import hashlib
import os
import stat
from dataclasses import dataclass
from itertools import islice

from agentd.history.ignoring import OUR_WORKTREES
from agentd.history.listing import EXCLUDE, Line
from agentd.history.manifest import Entry
from agentd.history.scan import Scan
from agentd.kernel.beneath import FOLDER, closing, openat2, read_file
from agentd.protocol.history import Omission

MAX_NAMES = 2000
"""Beyond this an errand is not much slower, and a glance that says no is time lost."""
MAX_READ = 1 << 20


def is_unchanged(root: int, survey: Scan) -> bool:
    """Whether a new survey would find the same, with `hold_on` or without."""
    ruling, manifest = survey.ruling, survey.manifest
    if ruling is None or ruling.grounds is None:
        return False
    if len(manifest.entries) + len(manifest.omitted) > MAX_NAMES:
        return False
    if survey.ignored - {OUR_WORKTREES} != ruling.ignored:
        return False
    rules = {line.path: line for line in map(Line.parse, ruling.grounds)}
    settled = {line.path: line for line in map(Line.parse, survey.known)}
    glance = _FastCheck(root, survey, settled)
    try:
        rules_hold = all(
            _is_same(_status(root, path), rules.get(path)) for path in {EXCLUDE, *rules}
        )
        return rules_hold and glance.finds_all_the_same()
    except OSError:
        return False


@dataclass
class _FastCheck:
    root: int
    survey: Scan
    settled: dict[bytes, Line]
    may_read: int = MAX_READ

    def finds_all_the_same(self) -> bool:
        manifest = self.survey.manifest
        missing = {*manifest.entries, *manifest.omitted}
        folders = [b""]
        for folder in folders:
            for path, info in _children(self.root, folder, len(missing) + 1):
                if path not in missing or not self._is_as_it_was(path, info):
                    return False
                missing.remove(path)
                if stat.S_ISDIR(info.st_mode) and path in manifest.entries:
                    folders.append(path)
        return not missing

    def _is_as_it_was(self, path: bytes, info: os.stat_result) -> bool:
        manifest, mode = self.survey.manifest, info.st_mode
        match manifest.omitted.get(path):
            case Omission.IGNORED:
                return (path + b"/" if stat.S_ISDIR(mode) else path) in self.survey.ignored
            case Omission.GIT if os.path.basename(path) == b".git":
                return True
            case Omission.SPECIAL:
                return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))
            case None if stat.S_ISDIR(mode):
                return manifest.entries[path] == Entry(mode)
        return _is_same(info, self.settled.get(path)) or self._has_same_content(path, info)

    def _has_same_content(self, path: bytes, info: os.stat_result) -> bool:
        """For a file that was too young to go by its ctime, such as a just released AGENTS.md."""
        entry = self.survey.manifest.entries.get(path)
        self.may_read -= info.st_size
        if entry is None or entry.mode != info.st_mode or self.may_read < 0:
            return False
        content = read_file(self.root, os.fsdecode(path), info.st_size)
        blob = hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False)
        return entry.blob == blob.hexdigest().encode()


def _is_same(info: os.stat_result | None, line: Line | None) -> bool:
    if info is None or line is None:
        return info is None and line is None
    now = info.st_ino, info.st_size, info.st_mode, info.st_ctime_ns / 10**9
    return now == (line.inode, line.size, line.kind | line.permissions, line.changed_at)


def _status(root: int, path: bytes) -> os.stat_result | None:
    """A link on the way is an error, since git would follow it."""
    try:
        with closing(openat2(root, os.fsdecode(path), os.O_PATH)) as handle:
            return os.fstat(handle)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _children(root: int, folder: bytes, most: int) -> list[tuple[bytes, os.stat_result]]:
    with (
        closing(openat2(root, os.fsdecode(folder) or ".", FOLDER)) as opened,
        os.scandir(opened) as entries,
    ):
        return [
            (os.path.join(folder, os.fsencode(entry.name)), entry.stat(follow_symlinks=False))
            for entry in islice(entries, most)
        ]
