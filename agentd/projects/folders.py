"""Which of the host's folders a caller may bring into a session.

The daemon is root, so it can open anything. Each rule is therefore applied to the descriptor that
it opened, and that same descriptor is what gets mounted: swapping in a link changes nothing.
"""

import os
import pwd
import stat
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import agentd
from agentd.confine.plan import Descriptor, Owner, Source
from agentd.errors import Forbidden, Invalid, NotFound
from agentd.kernel import ids, paths
from agentd.kernel.beneath import closing, path_of
from agentd.settings import Config

# What a session has its own version of. Nothing from here can be granted, even for reading.
_REPLACED = ("/proc", "/sys", "/dev", "/agent")
_SYSTEM_TREES = (
    *("/etc", "/boot", "/run", "/bin", "/sbin", "/lib", "/lib32", "/lib64"),
    *(f"/usr/{name}" for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include")),
    *(f"/usr/local/{name}" for name in ("bin", "sbin", "lib", "libexec", "include", "etc")),
    *("/usr/share", "/usr/local/share", "/var/spool", "/var/log", "/var/cache", "/var/lib/dpkg"),
)
# These hold other people's folders. What is beneath them is judged on its own.
_SYSTEM_TOPS = (
    *("/", "/usr", "/usr/local", "/usr/src", "/var", "/var/lib", "/var/tmp"),
    *("/home", "/root", "/opt", "/srv", "/mnt", "/media", "/tmp"),
)
_PATH_MAX = 4096


class Asker(Protocol):
    @property
    def admin(self) -> bool: ...
    @property
    def login_uid(self) -> int | None: ...


@dataclass(frozen=True)
class Opened:
    """A file or folder of the host, open with O_PATH, at its path with every link resolved."""

    source: Source
    info: os.stat_result

    @classmethod
    def of(cls, descriptor: int) -> "Opened":
        return cls(Source(path_of(descriptor), Descriptor(descriptor)), os.fstat(descriptor))

    @classmethod
    def trusted(cls, path: Path | str, until: ExitStack) -> "Opened":
        """Open a path that nobody but the daemon's user can have tampered with."""
        descriptor = os.open(path, os.O_PATH)
        until.callback(os.close, descriptor)
        return cls.of(descriptor)

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def descriptor(self) -> int:
        return self.source.descriptor

    @property
    def owner(self) -> Owner:
        """The ids that an id-mapped mount maps from. Never a group that the owner is not in."""
        uid, gid = self.info.st_uid, self.info.st_gid
        try:
            account = pwd.getpwuid(uid)
        except KeyError:
            return Owner(uid, gid if gid >= ids.ORDINARY.start else uid)
        is_member = uid == 0 or gid in os.getgrouplist(account.pw_name, account.pw_gid)
        return Owner(uid, gid if is_member else account.pw_gid)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.info.st_mode)


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it. Both are absolute and normal."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_system(path: str) -> bool:
    return path in _SYSTEM_TOPS or any(within(path, tree) for tree in _SYSTEM_TREES + _REPLACED)


class FolderRules:
    def __init__(self, config: Config) -> None:
        self._config = config

    def daemon_folders(self) -> list[str]:
        settings = self._config.settings
        return [str(settings.state_dir), str(settings.runtime_dir)]

    def daemon_home(self) -> str:
        try:
            return os.path.realpath(os.environ.get("HOME") or pwd.getpwuid(os.geteuid()).pw_dir)
        except KeyError:
            return "/"

    def open(self, path: str, asker: Asker, *, write: bool, until: ExitStack) -> Opened:
        """Open what the asker has named, or say why they may not have it."""
        not_theirs = Forbidden(
            "not_your_folder",
            f"{path} does not belong to your Unix account",
            "name one that you own; an administrator can register it for you, or make it grantable",
        )
        try:
            opened = _open(path, until)
        except NotFound:
            if asker.admin or could_look(paths.real(path[:_PATH_MAX]), asker):
                raise
            raise not_theirs from None  # do not reveal whether the path exists
        is_open = self._is_grantable(opened, write) and could_look(opened.path, asker)
        if not (asker.admin or self._is_theirs(opened, asker) or is_open):
            raise not_theirs
        self._check_path(opened.path, write=write)
        if not (opened.is_folder or stat.S_ISREG(opened.info.st_mode)):
            cause = f"{path} is neither a folder nor a regular file"
            raise Invalid("bad_path", cause, "name a folder or a file")
        return opened

    def may_list_the_host(self, asker: Asker) -> bool:
        """Only in Landlock-only mode. With namespaces, a session lists its own / anyway."""
        return asker.admin and not self._config.namespaces

    def mapping(self, opened: Opened, asker: Asker, *, write: bool) -> Owner | None:
        """Whose files a grant shows as the session's own.

        None for a read-only grant of a folder that is only grantable, so that its modes apply.
        """
        if self._config.rootless or is_system(opened.path):
            return None
        return opened.owner if write or asker.admin or self._is_theirs(opened, asker) else None

    def _is_theirs(self, opened: Opened, asker: Asker) -> bool:
        return opened.info.st_uid == asker.login_uid != 0

    def _is_grantable(self, opened: Opened, write: bool) -> bool:
        if write and opened.info.st_uid == 0:
            return False
        grantable = self._config.settings.folders.grantable
        return any(within(opened.path, str(folder)) for folder in grantable)

    def _check_path(self, path: str, *, write: bool) -> None:
        if path == self.daemon_home() and self._config.private:
            cause = f"{path} is your whole home, which no session may have"
            raise Forbidden("folder_off_limits", cause, "change to a project's folder, or name one")
        for ours in self.daemon_folders():
            if within(path, ours) or within(ours, path):
                raise _off_limits(f"{path} is, holds or lies in the daemon's own {ours}")
        if within(self.daemon_home(), path):
            raise _off_limits(f"{path} is or holds the daemon's own home")
        if path in ("/etc", "/tmp") or any(within(path, folder) for folder in _REPLACED):
            raise _off_limits(f"{path} is a system folder of which each session has its own")
        if write and is_system(path):
            raise _off_limits(f"{path} is a system folder, which no session may write")
        for trusted in self._trusted_folders() if write else ():
            if within(path, trusted) or within(trusted, path):
                raise _off_limits(f"{path} would let a session change agentd itself, in {trusted}")

    def _trusted_folders(self) -> list[str]:
        """The daemon's settings and, unless it is private and may run from a checkout, its code."""
        folders = [self._config.file, self._config.file.parent / "profiles"]
        if not self._config.private:
            folders += [
                Path(agentd.__file__).parent,
                Path(sys.prefix),
                Path(sys.base_prefix) / "lib",
            ]
        return [
            path for folder in folders if (path := os.path.realpath(folder)) not in _SYSTEM_TOPS
        ]


def could_look(path: str, asker: Asker) -> bool:
    """Whether the asker's Unix account could traverse the folders above `path`."""
    for folder in reversed(Path(path).parents):
        if (info := paths.status(folder)) is None:
            break
        if info.st_uid != asker.login_uid and not info.st_mode & stat.S_IXOTH:
            return False
    return True


def _off_limits(cause: str) -> Forbidden:
    return Forbidden("folder_off_limits", cause, "name a narrower folder, or another one")


def _open(path: str, until: ExitStack) -> Opened:
    if not os.path.isabs(path):
        raise Invalid("bad_path", f"{path!r} is not an absolute path", "start it with /")
    try:
        descriptor = paths.open_path(path)
    except OSError as error:
        cause = f"cannot open {path}: {error.strerror}"
        raise NotFound("no_such_path", cause, "create it first, or correct the path") from error
    opened = Opened.of(until.enter_context(closing(descriptor)))
    if not opened.path.isprintable():
        cause = f"the path {opened.path!r} has a character that cannot be shown"
        raise Invalid("bad_path", cause, "rename the folder")
    return opened
