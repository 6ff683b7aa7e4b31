"""The home that an import reads, and what has been taken from it so far."""

import errno
import os
import stat
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentd.ctl.importing import tokens
from agentd.errors import TooLarge
from agentd.kernel.beneath import closing, path_of, read_handle
from agentd.protocol.home_import import MAX_BYTES, MAX_FILE, MAX_FILES, ImportFile

_NOT_SETUP = {".git", "__pycache__", ".DS_Store", ".system"}  # the last holds Codex's own skills
_MAX_DEPTH = 64
_MAX_INCLUDES = 200


@dataclass(frozen=True)
class LeftOut:
    what: str
    why: str
    """With what will not work, and the remedy."""


@dataclass
class Source:
    """Paths are relative to a home, and places are absolute, on the host."""

    home: str
    target: str
    """Where sessions see their home."""
    moved: dict[str, str]
    """The paths that a variable has moved, with their places."""
    credentials: Sequence[str]
    toolchains: Sequence[str]
    with_tokens: bool
    skipped: Sequence[str]
    """The paths that the person does not want."""
    settings: Sequence[str] = ()
    """The paths that come only once their secrets are out, whatever links to them or names them."""
    owner: int | None = None
    """Of a home that may be another person's."""
    files: dict[str, ImportFile] = field(default_factory=dict)
    left_out: dict[LeftOut, tuple[str, ...]] = field(default_factory=dict)
    """Each with the path, and any keys in that file, whose presence in sessions makes up for it."""
    withheld: set[str] = field(default_factory=set)
    """The unread paths that `--tokens` brings."""
    not_found: set[str] = field(default_factory=set)
    """The paths of programs that may be in use. One that an earlier PATH had stays."""
    unread: list[str] = field(default_factory=list)
    """What an earlier import brought for these paths stays."""
    named_by_scripts: dict[str, str] = field(default_factory=dict)
    """Files, brought or not, each with a script that names it."""
    _size: int = 0
    _configs: int = 0

    def __post_init__(self) -> None:
        self._logins, self._settings = map(self._real_places, (self.credentials, self.settings))

    def place(self, path: str) -> str:
        for top, place in self.moved.items():
            if is_within(path, top):
                return place + path.removeprefix(top)
        return os.path.join(self.home, path)

    def path(self, place: str) -> str | None:
        for top, moved_to in self.moved.items():
            if is_within(place, moved_to):
                return top + place.removeprefix(moved_to)
        homes = self.home, os.path.realpath(self.home)
        return next(
            (os.path.relpath(place, home) for home in homes if is_within(place, home)), None
        )

    def in_toolchain(self, place: str) -> bool:
        return any(is_within(place, top) for top in self.toolchains)

    def is_owners(self, file: str | int) -> bool:
        """The owner of another's home could link to what only the caller may read."""
        return self.owner in (None, os.getuid(), os.stat(file).st_uid)

    def leave_out(self, what: str, why: str, unless: tuple[str, ...] = ()) -> None:
        self.left_out[LeftOut(what, why)] = unless

    def skip(self, path: str, why: str) -> None:
        if why.endswith(tokens.MAY_HOLD_ONE):
            self.withheld.add(path)
        self.leave_out(f"~/{path}", why, (path,) if path in self.withheld else ())
        self.unread.append(path)

    def read(self, path: str, place: str | None = None, *, vetted: bool = False) -> bytes | None:
        """None if it is missing or is left out. The caller takes secrets out of a `vetted` file."""
        if self._is_skipped(path):
            return None
        place = place or self.place(path)
        try:
            with closing(os.open(place, os.O_PATH)) as handle:
                if not self.is_owners(handle):
                    raise OSError(errno.EPERM, "it does not belong to the home's owner")
                content, real = read_handle(handle, MAX_FILE), path_of(handle)
        except OSError as error:
            if os.path.lexists(place) or isinstance(error, PermissionError):
                self.skip(path, f"it cannot be read: {error.strerror}")
            return None
        if real in self._logins:
            self.skip(path, "it is a login, which `home import --logins` brings")
        elif vetted:
            return content
        elif real in self._settings:
            if path not in self.settings:
                self.skip(path, f"it is a link to the settings in {real}, which may hold a key")
        elif why := self.objection(content, f"/{path}", real):
            self.skip(path, why)
        else:
            return content
        return None

    def objection(self, content: bytes, *names: str) -> str | None:
        """Why a file that goes by these names stays outside."""
        if tokens.is_private_key(content, *names):
            return "it holds a private key, which is never brought"
        if self.with_tokens:
            return None
        is_suspect = any(map(tokens.is_token_file, names)) or tokens.holds_issued(content)
        return tokens.MAY_HOLD_ONE if is_suspect else None

    def walk(self, top: str) -> list[str]:
        """The files at or beneath a path. Too many are refused before one is read."""
        files, total = [], 0
        for count, (path, real) in enumerate(self._tree(top, self.place(top), ())):
            if not os.path.isdir(real):
                files.append(path)
                size = os.path.getsize(real) if os.path.exists(real) else 0
                total += size if size <= MAX_FILE else 0
            if total > MAX_BYTES or len(files) > MAX_FILES or count > 2 * MAX_FILES:
                raise _too_large(path)
        return files

    def _tree(self, path: str, place: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """Files and folders, with their real places. It follows links, as dotfile managers need."""
        if self._is_skipped(path):
            return
        yield path, (real := os.path.realpath(place))
        if not os.path.isdir(real):
            return
        if len(above) >= _MAX_DEPTH:
            self.skip(path, f"it lies over {_MAX_DEPTH} folders deep")
        elif any(is_within(top, real) for top in (self.home, *above)):
            self.skip(path, f"it is a link to {real}, which holds it")
        else:
            try:
                names = sorted(set(os.listdir(real)) - _NOT_SETUP)
            except OSError as error:
                names = []
                self.skip(path, f"it cannot be read: {error.strerror}")
            for name in names:
                if name.isprintable():
                    yield from self._tree(f"{path}/{name}", f"{real}/{name}", (*above, real))
                else:
                    self.leave_out(f"~/{path}/{name!a}", "its name is not printable UTF-8")

    def add(self, path: str, part: str, content: bytes, **more: Any) -> None:
        self.files[path] = ImportFile(path, part, b64encode(content).decode(), **more)
        self._size += len(content)
        if self._size > MAX_BYTES or len(self.files) > MAX_FILES:
            raise _too_large(path)

    def read_config(self, path: str, including: tuple[str, ...]) -> bytes | None:
        """Of git or ssh. `including` are the files that lead to it, which may form a loop."""
        if os.path.realpath(self.place(path)) in self._real_places(including):
            return None
        self._configs += 1
        if self._configs <= _MAX_INCLUDES:
            return self.read(path, vetted=True)
        self.skip(path, f"only {_MAX_INCLUDES} included files are read; look for a loop")
        return None

    def is_unread(self, path: str) -> bool:
        return path in self.unread or self._is_skipped(path)

    def _is_skipped(self, path: str) -> bool:
        return any(is_within(path, top) for top in self.skipped)

    def _real_places(self, paths: Sequence[str]) -> set[str]:
        """Also where they were before a variable moved them."""
        places = (each for path in paths for each in (self.place(path), f"{self.home}/{path}"))
        return set(map(os.path.realpath, places))


def _too_large(path: str) -> TooLarge:
    cause = f"the set-up is over {MAX_FILES} files or {MAX_BYTES >> 20} MiB, reached at ~/{path}"
    return TooLarge("import_too_large", cause, "leave a folder out with `home import --skip PATH`")


def is_within(path: str, top: str) -> bool:
    return f"{path}/".startswith(f"{top.rstrip('/')}/")


def is_executable(place: str) -> bool:
    return os.path.isfile(place) and bool(os.stat(place).st_mode & stat.S_IXUSR)
