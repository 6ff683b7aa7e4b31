"""A copy of the files in /etc that are as their packages installed them.

A file qualifies if it is world-readable and has the digest that dpkg or rpm recorded for it, so it
holds nothing that was added on this host, such as a password. Sessions get a copy, so that an edit
on the host never shows in one that is already running.
"""

import hashlib
import os
import re
import stat
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from agentd.kernel import inotify
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2, read_handle
from agentd.kernel.folders import converge
from agentd.kernel.inotify import InotifyMask
from agentd.projects.folders import within

MAX_FILE_SIZE = 4 * 2**20
RPM_TIMEOUT = 20

_ETC = Path("/etc")
_DPKG_STATUS = Path("/var/lib/dpkg/status")
_RPM_DATABASE = Path("/var/lib/rpm")
_DATABASES = (
    _DPKG_STATUS,
    *(_RPM_DATABASE / name for name in ("rpmdb.sqlite", "Packages", "Packages.db")),
)
# As dpkg lists a conffile, and as rpm is asked to. dpkg may add a word such as "obsolete".
_DIGEST_LINE = re.compile(rb"^ (/etc/.+) ([0-9a-f]{32,128})(?: [a-z-]+)*$", re.MULTILINE)
_RPM_QUERY = ("--dbpath", _RPM_DATABASE, "-qa", "--queryformat", "[ %{FILENAMES} %{FILEDIGESTS}\n]")
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 96: "sha384", 128: "sha512"}
_CHANGES = (
    InotifyMask.ATTRIB
    | InotifyMask.CLOSE_WRITE
    | InotifyMask.CREATE
    | InotifyMask.DELETE
    | InotifyMask.MOVED_FROM
    | InotifyMask.MOVED_TO
)


class EtcFile(NamedTuple):
    mode: int
    content: bytes = b""
    """Of a link, where it points."""


_FOLDER = EtcFile(stat.S_IFDIR | 0o755)


class PackagedEtc:
    def __init__(self, folder: Path) -> None:
        self.folder = converge(folder, 0o755)
        self._lock = anyio.Lock()
        self._copied: object = None
        self._changes = 0
        self._inotify: int | None = None
        with suppress(OSError):  # without, an edited file stays as its package had it for longer
            self._inotify = inotify.create()

    def version(self) -> object:
        """It changes with the package database, and with any folder that was copied from."""
        with suppress(BlockingIOError):
            while self._inotify is not None and os.read(self._inotify, 65536):
                self._changes += 1
        present = (path for path in _DATABASES if os.access(path, os.F_OK))
        return self._changes, [os.stat(path).st_mtime_ns for path in present]

    async def refresh(self, mounted: Collection[str]) -> object:
        """Update the copy, leaving room for the paths that are mounted. Returns its version."""
        async with self._lock:
            version = self.version()
            if self._copied != (version, mounted):
                await anyio.to_thread.run_sync(self._copy, mounted)
                self._copied = version, mounted
            return version

    def _copy(self, mounted: Collection[str]) -> None:
        digests = _recorded_digests()
        folders = _public_folders({folder for path in digests for folder in path.parents})
        for folder in folders:
            with suppress(OSError), closing(os.open(folder, os.O_PATH)) as opened:
                if self._inotify is not None:
                    inotify.watch(self._inotify, opened, _CHANGES)
        entries = dict(_unmodified({p: d for p, d in digests.items() if p.parent in folders}))
        entries |= dict(_links(folders, entries.keys()))
        _synchronize(
            self.folder,
            {
                path.relative_to(_ETC): entry
                for path, entry in entries.items()
                if not any(within(str(path), it) or within(it, str(path)) for it in mounted)
            },
        )


def _recorded_digests() -> dict[Path, str]:
    listing = b""
    with suppress(OSError):
        listing += _DPKG_STATUS.read_bytes()
    with suppress(OSError, subprocess.TimeoutExpired):
        if _RPM_DATABASE.is_dir():
            argv = ("/usr/bin/rpm", *_RPM_QUERY)
            listing += subprocess.run(argv, env={}, capture_output=True, timeout=RPM_TIMEOUT).stdout
    found = _DIGEST_LINE.findall(listing)
    return {Path(os.path.normpath(os.fsdecode(path))): digest.decode() for path, digest in found}


def _public_folders(candidates: Collection[Path]) -> set[Path]:
    """Those that are in /etc, and that anybody can reach and list with no link on the way."""
    public = {_ETC}
    for folder in sorted(candidates):
        with suppress(OSError):
            mode = folder.lstat().st_mode
            if folder.parent in public and stat.S_ISDIR(mode) and mode & 0o005 == 0o005:
                public.add(folder)
    return public


def _unmodified(digests: Mapping[Path, str]) -> Iterator[tuple[Path, EtcFile]]:
    for path, digest in digests.items():
        with (
            suppress(OSError),
            closing(openat2(AT_FDCWD, str(path), os.O_PATH, resolve=RESOLVE_NO_SYMLINKS)) as file,
        ):
            mode = os.fstat(file).st_mode
            if mode & stat.S_IROTH and (algorithm := _ALGORITHMS.get(len(digest))):
                content = read_handle(file, MAX_FILE_SIZE)
                if hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() == digest:
                    yield path, EtcFile(stat.S_IFREG | mode & 0o755, content)


def _links(folders: Collection[Path], files: Collection[Path]) -> Iterator[tuple[Path, EtcFile]]:
    """No digest is recorded for a link. It qualifies by leading to what a session sees anyway."""
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for link in filter(os.DirEntry.is_symlink, entries):
                to = Path(os.path.realpath(link))
                if to in files or to in folders or to.is_relative_to("/usr"):
                    yield Path(link), EtcFile(stat.S_IFLNK | 0o777, os.fsencode(os.readlink(link)))


def _synchronize(copy: Path, entries: Mapping[Path, EtcFile]) -> None:
    """Touch only what differs: running sessions, also an earlier daemon's, use this folder."""
    folders = {folder: _FOLDER for path in entries for folder in path.parents[:-1]}
    missing = {copy / path: entry for path, entry in {**entries, **folders}.items()}
    for parent, subfolders, files in os.walk(copy, topdown=False):
        for path in (Path(parent, name) for name in (*subfolders, *files)):
            if (present := _entry_at(path)) == missing.get(path):
                del missing[path]
            else:
                (os.rmdir if stat.S_ISDIR(present.mode) else os.unlink)(path)
    for path, (mode, content) in sorted(missing.items()):
        if stat.S_ISLNK(mode):
            os.symlink(content, path)
            continue
        if stat.S_ISDIR(mode):
            path.mkdir()
        else:
            path.write_bytes(content)
        path.chmod(stat.S_IMODE(mode))


def _entry_at(path: Path) -> EtcFile:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return EtcFile(mode, os.fsencode(os.readlink(path)))
    return EtcFile(mode, path.read_bytes() if stat.S_ISREG(mode) else b"")
