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
    owner: int | None = None
    """Of a home that may be another person's."""
    files: dict[str, ImportFile] = field(default_factory=dict)
    left_out: dict[LeftOut, None] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    """What an earlier import brought for these paths stays."""
    named_by_scripts: dict[str, str] = field(default_factory=dict)
    """Files, brought or not, each with a script that names it."""
    _size: int = 0

    def __post_init__(self) -> None:
        self._logins = {os.path.realpath(self.place(path)) for path in self.credentials}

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

    def leave_out(self, what: str, why: str) -> None:
        self.left_out[LeftOut(what, why)] = None

    def skip(self, path: str, why: str) -> None:
        self.leave_out(f"~/{path}", why)
        self.unread.append(path)

    def read(self, path: str, place: str | None = None, *, vetted: bool = False) -> bytes | None:
        """None if it is missing or is left out. The caller takes secrets out of a `vetted` file."""
        if self._is_skipped(path):
            return None
        place = place or self.place(path)
        try:
            with closing(os.open(place, os.O_PATH)) as handle:
                # The owner of another's home could link to a file that only the caller may read.
                if self.owner not in (None, os.getuid(), os.fstat(handle).st_uid):
                    raise OSError(errno.EPERM, "it does not belong to the home's owner")
                content, real = read_handle(handle, MAX_FILE), path_of(handle)
        except OSError as error:
            if os.path.lexists(place) or isinstance(error, PermissionError):
                self.skip(path, f"it cannot be read: {error.strerror}")
            return None
        if real in self._logins:
            self.skip(path, "it is a login, which --logins brings")
        elif vetted:
            return content
        elif tokens.is_private_key(real, content):
            self.skip(path, "it holds a private key, which is never brought")
        elif not self.with_tokens and any(map(tokens.is_token_file, (path, real))):
            self.skip(path, "it may hold a token; --tokens brings it")
        else:
            return content
        return None

    def walk(self, path: str, above: tuple[str, ...] = ()) -> Iterator[str]:
        """The files at or beneath a path. Links are followed, as dotfile managers make them."""
        place = self.place(path)
        if self._is_skipped(path) or not os.path.isdir(place):
            yield path
        elif any(is_within(top, real := os.path.realpath(place)) for top in (self.home, *above)):
            self.skip(path, f"it is a link to {real}, which holds it")
        else:
            try:
                names = sorted(set(os.listdir(place)) - _NOT_SETUP)
            except OSError as error:
                return self.skip(path, f"it cannot be read: {error.strerror}")
            for name in names:
                if name.isprintable():
                    yield from self.walk(f"{path}/{name}", (*above, real))
                else:
                    self.leave_out(f"~/{path}/{name!a}", "its name is not printable UTF-8")

    def add(self, path: str, part: str, content: bytes, **more: Any) -> None:
        self.files[path] = ImportFile(path, part, b64encode(content).decode(), **more)
        self._size += len(content)
        if self._size > MAX_BYTES or len(self.files) > MAX_FILES:
            limit = f"{MAX_FILES} files or {MAX_BYTES >> 20} MiB"
            cause = f"the set-up is over {limit}, reached at ~/{path}"
            raise TooLarge("import_too_large", cause, "leave a folder out with --skip PATH")

    def _is_skipped(self, path: str) -> bool:
        return any(is_within(path, top) for top in self.skipped)


def is_within(path: str, top: str) -> bool:
    return f"{path}/".startswith(f"{top.rstrip('/')}/")


def is_executable(place: str) -> bool:
    return os.path.isfile(place) and bool(os.stat(place).st_mode & stat.S_IXUSR)
