"""The files of a home that make later sessions run commands, or skip an approval.

Sessions can write the home while it is read, so the kernel follows no link, and every read is
bounded. What passes a bound is described instead, so that a change to it still shows.
"""

import hashlib
import json
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from agentd.agents.documents import merged
from agentd.agents.profile import Profile
from agentd.agents.seeding import read_settings
from agentd.confine.plan import HOME
from agentd.kernel.beneath import FOLDER, closing, make_folders, openat2, read_handle, write_file
from agentd.protocol.settings_files import chosen_text, split

MAX_FILE = 256 << 10
MAX_BYTES = 4 << 20
MAX_ENTRIES = 2000
"""Beneath each watched path."""

_GIT_SUFFIXES = "", ".idx", ".pack", ".rev", ".sample"
_NOT_JSON = OSError, ValueError, RecursionError


class ConfigKind(StrEnum):
    FILE = "file"
    KEYS = "keys"  # the watched keys of a JSON file
    LINK = "link"
    UNREAD = "unread"  # the text only describes it


@dataclass(frozen=True)
class ConfigFile:
    kind: ConfigKind
    text: str
    """Decoded as a file name is, so no byte is lost."""
    executable: bool = False


Snapshot = dict[str, ConfigFile]


@dataclass(frozen=True)
class ConfigChange:
    path: str
    accepted: ConfigFile | None
    now: ConfigFile | None

    @property
    def name(self) -> str:
        """The path, spelt so that it can be shown and sent, and is still no other's."""
        is_plain = self.path.isprintable() and "\\" not in self.path
        return self.path if is_plain else self.path.encode("unicode_escape").decode()

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self.now).encode()).hexdigest()


def compare(accepted: Snapshot, now: Snapshot) -> list[ConfigChange]:
    paths = sorted(accepted.keys() | now.keys())
    pairs = (ConfigChange(path, accepted.get(path), now.get(path)) for path in paths)
    return [change for change in pairs if change.accepted != change.now]


def watched_by(profiles: Iterable[Profile]) -> dict[str, Sequence[str]]:
    """Each path, with the keys that count if not all of the file does."""
    return {
        path.rstrip("/"): profile.home.keys.get(path, ())
        for profile in profiles
        for path in (*profile.home.keys, *profile.home.watch)
    }


def snapshot(home: int, watched: Mapping[str, Sequence[str]]) -> Snapshot:
    found: Snapshot = {}
    room = MAX_BYTES
    for top, keys in watched.items():
        if _is_missing(home, top):
            continue
        paths = list(islice(_walk(home, top), MAX_ENTRIES + 1))
        if len(paths) > MAX_ENTRIES:
            found[top] = ConfigFile(
                ConfigKind.UNREAD, f"over {MAX_ENTRIES} entries; the rest is not watched"
            )
        for path in filter(None, paths):
            with suppress(OSError):  # it has gone meanwhile
                if path not in found and (entry := _read(home, path, keys, min(room, MAX_FILE))):
                    found[path] = entry
                    room = max(0, room - len(entry.text))
    return found


def revert(
    home: int,
    owner: tuple[int, int],
    accepted: Mapping[str, ConfigFile | None],
    watched: Mapping[str, Sequence[str]],
    aside: str,
) -> None:
    """Put back what was accepted. What is there now is moved beneath `aside`, in the home."""
    keys_of = {path: keys for top, keys in watched.items() if keys for path in _walk(home, top)}
    wanted = dict(accepted)
    for path, entry in wanted.items():
        if path in keys_of and (entry is None or entry.kind is ConfigKind.KEYS):
            with suppress(*_NOT_JSON):
                others = split(read_settings(home, path)[0], keys_of[path])[1]
                whole = merged(others, json.loads(entry.text) if entry else {})
                wanted[path] = ConfigFile(ConfigKind.FILE, f"{json.dumps(whole)}\n")
    for path in sorted(wanted):  # a link or a folder, before the paths that lead through it
        folder, name = posixpath.split(path)
        with suppress(FileNotFoundError), closing(openat2(home, folder or ".", FOLDER)) as parent:
            os.stat(name, dir_fd=parent, follow_symlinks=False)
            with closing(make_folders(home, f"{aside}/{folder}", owner)) as kept:
                os.rename(name, name, src_dir_fd=parent, dst_dir_fd=kept)
    for path, entry in wanted.items():
        if entry:
            folder, name = posixpath.split(path)
            with closing(make_folders(home, folder, owner)) as parent:
                _write(parent, name, entry, owner)


def _write(folder: int, name: str, entry: ConfigFile, owner: tuple[int, int]) -> None:
    if entry.kind is ConfigKind.LINK:
        os.symlink(entry.text, name, dir_fd=folder)
        os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)
    else:
        mode = 0o700 if entry.executable else 0o600
        write_file(folder, name, os.fsencode(entry.text), owner, mode)


def _read(home: int, path: str, keys: Sequence[str], most: int) -> ConfigFile | None:
    """None for a JSON file that has none of the keys."""
    with closing(openat2(home, path, os.O_PATH | os.O_NOFOLLOW)) as handle:
        info = os.fstat(handle)
        if stat.S_ISLNK(info.st_mode):
            return ConfigFile(ConfigKind.LINK, os.readlink("", dir_fd=handle))
        with suppress(*_NOT_JSON):
            if keys:
                if not (text := chosen_text(read_settings(home, path)[0], keys)):
                    return None
                if len(text) <= most:
                    return ConfigFile(ConfigKind.KEYS, text)
        with suppress(OSError):
            executable = bool(info.st_mode & stat.S_IXUSR)
            return ConfigFile(ConfigKind.FILE, os.fsdecode(read_handle(handle, most)), executable)
        return ConfigFile(
            ConfigKind.UNREAD, f"{info.st_size} bytes, not read; ctime {info.st_ctime_ns}"
        )


def _walk(home: int, top: str) -> Iterator[str | None]:
    """The files and links at or beneath `top`, and those that the links lead to in the home.

    It yields None for a folder or a miss, so that it can be bounded.
    """
    pending, seen = [top], set[str]()
    while pending:
        if (path := pending.pop()) in seen:
            continue
        seen.add(path)
        if link := _first_link(home, path):
            yield link[0]
            target = posixpath.join(HOME, posixpath.dirname(link[0]), link[1])
            target = posixpath.normpath(target + path.removeprefix(link[0]))
            if target.startswith(f"{HOME}/"):
                pending.append(target.removeprefix(f"{HOME}/"))
            continue
        try:
            with closing(openat2(home, path, FOLDER)) as folder, os.scandir(folder) as entries:
                names = sorted(entry.name for entry in islice(entries, MAX_ENTRIES + 1))
        except OSError as error:
            yield None if isinstance(error, FileNotFoundError) or _is_gits(path) else path
        else:
            yield None
            pending += [f"{path}/{name}" for name in names]


def _is_missing(home: int, path: str) -> bool:
    """With no link on the way, as most watched paths are. Every session's end asks this of each."""
    try:
        os.close(openat2(home, path, os.O_PATH))
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _is_gits(path: str) -> bool:
    """Skills are often clones. A CLI would load `.git/SKILL.md`, but none of git's own files."""
    return "/.git/" in path and posixpath.splitext(path)[1] in _GIT_SUFFIXES


def _first_link(home: int, path: str) -> tuple[str, str] | None:
    """The first link on the way to `path`, and its target."""
    reached = ""
    with suppress(OSError):
        for name in path.split("/"):
            reached = posixpath.join(reached, name)
            with closing(openat2(home, reached, os.O_PATH | os.O_NOFOLLOW)) as handle:
                if stat.S_ISLNK(os.fstat(handle).st_mode):
                    return reached, os.readlink("", dir_fd=handle)
    return None
