"""Reading the host's git settings for a person, by running git with their login's rights."""

import os
import pwd
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from agentd.confine.launcher import Launcher
from agentd.confine.plan import Owner
from agentd.errors import TimedOut
from agentd.kernel import paths, waiting
from agentd.kernel.beneath import FOLDER, closing, make_folders, read_file, write_file
from agentd.people.slots import Person
from agentd.projects import tree
from agentd.projects.git import entry_points, settings
from agentd.projects.git.settings import HostSettings
from agentd.protocol.home_import import GIT_CONFIG
from agentd.sessions.records import Purpose
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

TIMEOUT = 5.0
MAX_LISTING = 1 << 20
MAX_PATTERNS = 1 << 16
MAX_REMEMBERED = 256

_PATH = "/usr/local/bin:/usr/bin:/bin"
_IN_HOME = ".config/git"
_BOM = "\ufeff"
_SYSTEM_ATTRIBUTES = "/etc/gitattributes"
_WITHIN_TIMEOUT = ("/usr/bin/timeout", "--signal=KILL", str(TIMEOUT))
# We are not the parent of what the launcher spawns, so a final NUL stands for exit status 0.
_LIST = 'cd "$1"; shift; git "$@" && printf "\\0"'
_PRINT = 'for file; do cat -- "$file"; echo; done; printf "\\0"'


@dataclass(frozen=True)
class _Reader:
    """Whose rights the files are read with, and where git looks for them."""

    user: Owner
    environment: tuple[tuple[str, str], ...]

    def expand(self, path: str) -> str:
        home = dict(self.environment).get("HOME")
        return home + path[1:] if home and path.startswith("~/") else path

    def default(self, name: str) -> str:
        folder = dict(self.environment).get("XDG_CONFIG_HOME") or self.expand("~/.config")
        return f"{folder}/git/{name}"

    def config_files(self) -> tuple[str, ...]:
        named = (value for name, value in self.environment if name.startswith("GIT_CONFIG_"))
        system = ("/etc/gitconfig", "/usr/local/etc/gitconfig")
        return (*system, *named, self.default("config"), self.expand("~/.gitconfig"))


@dataclass(frozen=True)
class _Result:
    found: HostSettings
    files: frozenset[str]
    """All that it was read from, or would have been if they existed."""
    versions: Mapping[str, object] | None = None


class GitSettings:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._results: dict[tuple[_Reader, str], _Result] = {}
        self._locks: defaultdict[tuple[int, bool], anyio.Lock] = defaultdict(anyio.Lock)

    async def for_session(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec
    ) -> HostSettings:
        """With the patterns of the session's own home. The person is told what is missing."""
        # A channel's or a guest's turn runs as the owner, but is not theirs.
        found = await self.of(ctx.person, ws.project.path, personal=not ctx.audience.is_outside)
        if found.unreadable:
            spec.notices.append(
                "git's settings on the host could not be read, so filters such as Git LFS may be"
                " missing; see what `git config --list` says there"
            )
        missed = ["commit.gpgSign"] if found.is_on("commit.gpgSign") else []
        if found.value("core.hooksPath") and not _has_imported_hooks(ws.home):
            missed.append("core.hooksPath")
        if missed and ctx.purpose is not Purpose.EXEC and not ctx.read_only:
            spec.notices.append(
                f"git works without the host's {' and '.join(missed)}, as a session has neither"
                " your keys nor your global hooks"
            )
        if left_out := found.left_out():
            spec.policy_notes["git"] = (
                f"the host's settings, without {', '.join(left_out)}; then the home's own"
            )
        if ctx.live is None:
            return found
        with closing(os.open(ws.home, FOLDER)) as home:
            _seed_config(home, ctx.person)
            return replace(
                found,
                ignore=_with_own(found.ignore, home, "ignore"),
                attributes=_with_own(found.attributes, home, "attributes"),
            )

    async def of(self, person: Person, folder: str, *, personal: bool = True) -> HostSettings:
        """What that person's git has in that folder. Without `personal`, only the system's."""
        with anyio.move_on_after(TIMEOUT), suppress(OSError):
            async with self._locks[person.uid, personal]:
                return await self._current(_reader(person, personal), folder)
        system = await self.of(person, folder, personal=False) if personal else HostSettings()
        return replace(system, unreadable=True)

    async def _current(self, reader: _Reader, folder: str) -> HostSettings:
        """Running git would add a third to each start, so it is run when a file has changed."""
        last = self._results.pop((reader, folder), None)
        versions = await anyio.to_thread.run_sync(
            _versions, last.files if last else (), abandon_on_cancel=True
        )
        if not (last and versions and versions == last.versions and versions.keys() == last.files):
            last = replace(await self._read(reader, folder), versions=versions)
        self._results[reader, folder] = last
        if len(self._results) > MAX_REMEMBERED:
            del self._results[next(iter(self._results))]
        return last.found

    async def _read(self, reader: _Reader, folder: str) -> _Result:
        files = {*reader.config_files(), _SYSTEM_ATTRIBUTES}
        listed = await self._list(reader, "/")
        if any(setting.section == "includeif" for _, setting in listed):
            listed = await self._list(reader, folder)
            files |= {f"{folder}/.git/HEAD", f"{folder}/.git/config"}
        for origin, setting in listed:
            if setting.section in ("include", "includeif") and setting.value:
                files.add(os.path.join(os.path.dirname(origin), reader.expand(setting.value)))
        found = HostSettings(tuple(setting for _, setting in listed))
        ignore = reader.expand(found.value("core.excludesFile") or reader.default("ignore"))
        attributes = reader.expand(
            found.value("core.attributesFile") or reader.default("attributes")
        )
        found = replace(
            found,
            ignore=await self._patterns(reader, ignore),
            attributes=await self._patterns(reader, _SYSTEM_ATTRIBUTES, attributes),
        )
        return _Result(found, frozenset(filter(os.path.isabs, (*files, ignore, attributes))))

    async def _list(self, reader: _Reader, folder: str) -> list[tuple[str, settings.Setting]]:
        listing = await self._run(reader, MAX_LISTING, _LIST, folder, *settings.LIST)
        return list(settings.parse(listing))

    async def _patterns(self, reader: _Reader, *files: str) -> str:
        """A relative path means a file of the project, which a session could make a link."""
        text = await self._run(reader, MAX_PATTERNS, _PRINT, *filter(os.path.isabs, files))
        return text.decode(errors="surrogateescape").replace(_BOM, "").strip("\n")

    async def _run(self, reader: _Reader, most: int, script: str, *arguments: str) -> bytes:
        with ExitStack() as opened:
            pipe, stdout = os.pipe()
            opened.enter_context(closing(pipe))
            with closing(stdout), closing(os.open(os.devnull, os.O_RDWR)) as null:
                pidfd = await self._launcher.spawn(
                    (*_WITHIN_TIMEOUT, "sh", "-c", script, "sh", *arguments),
                    user=reader.user,
                    env={"PATH": _PATH, **dict(reader.environment)},
                    fds=(null, stdout, null),
                )
            os.close(pidfd)
            os.set_blocking(pipe, False)
            output = bytearray()
            while len(output) <= most and (data := await waiting.read(pipe)):
                output += data
        if len(output) > most or not output.endswith(b"\0"):
            raise OSError("it failed, or printed too much")
        return bytes(output[:-1])


def _reader(person: Person, personal: bool) -> _Reader:
    """The slot can read what is public. A private daemon has its user's environment."""
    user, environment = person.user, {}
    names = ["GIT_CONFIG_SYSTEM"]
    if personal and person.login_uid is not None:
        user = Owner(person.login_uid, person.gid)
        with suppress(KeyError):
            account = pwd.getpwuid(person.login_uid)
            user, environment = Owner(account.pw_uid, account.pw_gid), {"HOME": account.pw_dir}
        if person.login_uid == os.geteuid():
            user = Owner(os.geteuid(), os.getegid())
            names += ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"]
    environment |= {name: os.environ[name] for name in names if name in os.environ}
    return _Reader(user, tuple(environment.items()))


def _seed_config(home: int, person: Person) -> None:
    """Unless the person has a file of their own there, or something else is in the way."""
    owner = person.uid, person.gid
    with suppress(OSError), closing(make_folders(home, _IN_HOME, owner)) as folder:
        if not tree.status(folder, "config"):
            content = entry_points.HOME_CONFIG.encode()
            write_file(folder, "config", content, owner, 0o644, replace=False)


def _with_own(patterns: str, home: int, name: str) -> str:
    with suppress(OSError):
        own = os.fsdecode(read_file(home, f"{_IN_HOME}/{name}", MAX_PATTERNS))
        return f"{patterns}\n{own.removeprefix(_BOM)}".strip("\n")
    return patterns


def _versions(files: Iterable[str]) -> dict[str, object] | None:
    """None if there is no telling, as in a home on NFS that is closed to root."""
    versions: dict[str, object] = {}
    for file in files:
        try:
            with closing(paths.open_path(file)) as handle:
                info = os.fstat(handle)
            versions[file] = info.st_ino, info.st_size, info.st_ctime_ns
        except (FileNotFoundError, NotADirectoryError):
            versions[file] = None
        except (OSError, TimedOut):
            return None
    return versions


def _has_imported_hooks(home: Path) -> bool:
    with suppress(OSError), closing(os.open(home, FOLDER)) as folder:
        return b"\thookspath = " in read_file(folder, GIT_CONFIG, MAX_PATTERNS)
    return False
