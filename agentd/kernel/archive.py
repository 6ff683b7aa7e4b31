"""A file or a folder as a stream, for `cp`. The same code runs in the session and in the caller.

Not tar: `tarfile` extracts by path, and before Python 3.11.4 checks nothing. Here an entry has a
single name, which is created in an open folder, so no stream can even name a place outside.

A stream is a series of frames, each a 32-bit length and that many bytes. An entry is a frame of
JSON. A file's is followed by its content and a folder's by its entries, up to an empty frame.
Sessions outlive upgrades of agentd, so this must keep its meaning.
"""

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from typing import Any, BinaryIO

from agentd.kernel.beneath import FOLDER, closing, draft_name

MAX_DEPTH = 128
MAX_PROBLEMS = 100

_MAX_FRAME = 2**18
_OPEN = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


class _AbortedError(Exception):
    """The copy cannot go on. The text says where and why."""


def pack(path: str, stream: BinaryIO) -> list[str]:
    """Write `path` to the stream, and close that. Returns what was left out, and why.

    If `path` is a link, it is followed. Links beneath it are copied as links.
    """
    problems: list[str] = []
    try:
        with suppress(BrokenPipeError), stream:  # whoever stopped reading knows why
            _pack(None, path, path, stream, problems, 0)
    except _AbortedError as error:
        problems.insert(0, str(error))
    return problems[:MAX_PROBLEMS]


def unpack(stream: BufferedReader, path: str, name: str) -> list[str]:
    """Create the stream's file or folder as `path`, or as `name` in it if that is a folder.

    Folders are merged and files replaced. No link is followed at `path` or beneath it, and
    whatever the stream holds, nothing else is changed. Returns what stopped it, if anything did.
    """
    try:
        with _about(path):
            if not stream.peek(1):
                return []  # whoever sent nothing knows why
            entry = _entry(_read(stream))
            parent, name, shown = _destination(path, name, entry["kind"])
            with closing(os.open(parent, os.O_PATH | os.O_DIRECTORY)) as folder:
                if entry["kind"] == "folder" and entry["inode"] in _inodes_above(folder, name):
                    raise OSError(errno.EINVAL, "a folder cannot be copied into itself")
                _unpack(entry, folder, name, shown, stream, 0)
    except _AbortedError as error:
        return [str(error)]
    return []


def _pack(
    folder: int | None, name: str, shown: str, stream: BinaryIO, problems: list[str], depth: int
) -> None:
    with ExitStack() as opened:
        try:
            found = os.stat(name, dir_fd=folder, follow_symlinks=folder is None)
            entry, source = _open(folder, name, found, opened)
            if depth > MAX_DEPTH:
                raise OSError(errno.ELOOP, f"it is more than {MAX_DEPTH} folders deep")
            names = sorted(os.listdir(source)) if entry["kind"] == "folder" else []
        except OSError as error:
            problems.append(f"{shown}: {error.strerror}")
            return
        _write(stream, json.dumps(entry).encode())
        for inner in names:
            _pack(source, inner, os.path.join(shown, inner), stream, problems, depth + 1)
        if entry["kind"] == "file":
            for content in _content(source, shown):
                _write(stream, content)
            if _version(os.fstat(source)) != _version(found):
                problems.append(f"{shown}: it changed meanwhile, so the copy may be inconsistent")
        if entry["kind"] != "link":
            _write(stream, b"")


def _content(source: int, shown: str) -> Iterator[bytes]:
    with _about(shown):
        while content := os.read(source, _MAX_FRAME):
            yield content


def _version(found: os.stat_result) -> tuple[int, int, int]:
    return found.st_ino, found.st_size, found.st_mtime_ns


def _open(
    folder: int | None, name: str, found: os.stat_result, until: ExitStack
) -> tuple[dict[str, Any], int]:
    """An entry, and unless it is a link, its descriptor. With no `folder`, `name` is the top."""
    if stat.S_ISLNK(found.st_mode):
        return {"kind": "link", "name": name, "to": os.readlink(name, dir_fd=folder)}, -1
    kind = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}.get(stat.S_IFMT(found.st_mode))
    if kind is None:
        raise OSError(errno.EINVAL, "it is no file, folder or link")
    flags = _OPEN if folder is None else _OPEN | os.O_NOFOLLOW
    source = until.enter_context(closing(os.open(name, flags, dir_fd=folder)))
    entry = {"kind": kind, "name": name, "mode": found.st_mode, "mtime": found.st_mtime_ns}
    return entry | {"inode": _inode(found)}, source


def _destination(path: str, name: str, kind: str) -> tuple[str, str, str]:
    """The folder to create the top entry in, its name there, and its path for messages."""
    if kind == "link":
        raise _malformed()
    if os.path.islink(path):  # a session may have left it there. With a slash, this is false
        raise OSError(errno.ELOOP, "it is a link; name what it leads to, or add a slash")
    if os.path.isdir(path):
        if name != ".":
            _check_name(name)
        return path, name, os.path.join(path, name)
    parent, name = os.path.split(path.rstrip("/") if kind == "folder" else path)
    return parent or ".", name, path


def _inodes_above(folder: int, name: str) -> list[str]:
    """Of `name` and each folder above it. Both sides of a copy may see the same project."""
    inodes, path = [], "."
    with suppress(OSError):
        inodes.append(_inode(os.lstat(name, dir_fd=folder)))
    with suppress(OSError):
        for _ in range(MAX_DEPTH):
            inodes.append(_inode(os.stat(path, dir_fd=folder)))
            path += "/.."
    return inodes


def _inode(found: os.stat_result) -> str:
    return f"{found.st_dev}:{found.st_ino}"


def _unpack(
    entry: dict[str, Any], folder: int, name: str, shown: str, stream: BinaryIO, depth: int
) -> None:
    with _about(shown):
        if entry["kind"] != "folder":
            return _replace(entry, folder, name, stream)
        if depth > MAX_DEPTH:
            raise _malformed()
        with suppress(FileExistsError):
            os.mkdir(name, entry["mode"] & 0o777 | stat.S_IRWXU, dir_fd=folder)
        with closing(os.open(name, FOLDER | os.O_NOFOLLOW, dir_fd=folder)) as made:
            while frame := _read(stream):
                inner = _entry(frame)
                name = _check_name(inner["name"])
                _unpack(inner, made, name, os.path.join(shown, name), stream, depth + 1)


def _replace(entry: dict[str, Any], folder: int, name: str, stream: BinaryIO) -> None:
    """By a rename: it writes through no link, soft or hard, and a failure leaves the old file."""
    old, draft = _file_to_replace(folder, name), draft_name()
    try:
        if entry["kind"] == "link":
            os.symlink(entry["to"], draft, dir_fd=folder)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            mode = 0o600 if old else entry["mode"] & 0o777
            with open(os.open(draft, flags, mode, dir_fd=folder), "wb") as file:
                _fill(file, stream)
                if old:
                    _keep_access(file.fileno(), old)
                os.utime(file.fileno(), ns=(entry["mtime"], entry["mtime"]))
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def _file_to_replace(folder: int, name: str) -> os.stat_result | None:
    """A rename would replace anything, even /dev/null. Only a file or a link may go."""
    try:
        old = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(old.st_mode):
        return None
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EEXIST, "it exists, and is no file or link")
    return old


def _fill(file: BinaryIO, stream: BinaryIO) -> None:
    """Frames of zeros become holes, so that a sparse file does not fill the disk."""
    while content := _read(stream):
        if content == bytes(len(content)):
            file.seek(len(content), os.SEEK_CUR)
        else:
            file.write(content)
    file.truncate()


def _keep_access(file: int, old: os.stat_result) -> None:
    """As if the old file had been written to: a private one stays private."""
    mode = old.st_mode & 0o777
    try:
        os.fchown(file, -1, old.st_gid)
    except OSError:  # the group that it has instead gets no more than anybody
        mode &= ~stat.S_IRWXG | mode << 3
    os.fchmod(file, mode)
    with suppress(OSError):  # only root can give a file away
        os.fchown(file, old.st_uid, -1)


def _entry(frame: bytes) -> dict[str, Any]:
    entry: dict[str, Any] = json.loads(frame)
    match entry:
        case (
            {"kind": "link", "name": str(), "to": str()}
            | {"kind": "file", "name": str(), "mode": int(), "mtime": int()}
            | {"kind": "folder", "name": str(), "mode": int(), "inode": str()}
        ):
            return entry
    raise _malformed()


def _check_name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise _malformed()
    return name


def _write(stream: BinaryIO, frame: bytes) -> None:
    stream.write(len(frame).to_bytes(4))
    stream.write(frame)


def _read(stream: BinaryIO) -> bytes:
    if (length := int.from_bytes(_exactly(stream, 4))) > _MAX_FRAME:
        raise _malformed()
    return _exactly(stream, length)


def _exactly(stream: BinaryIO, length: int) -> bytes:
    if len(data := stream.read(length)) < length:
        raise OSError(errno.EPIPE, "the other side stopped before the end")
    return data


def _malformed() -> OSError:
    return OSError(errno.EPROTO, "the other side sent something that is no copy")


@contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _AbortedError(f"{path}: {error.strerror}") from None
    except (ValueError, OverflowError, RecursionError):  # bad JSON, a NUL, a time out of range
        raise _AbortedError(f"{path}: {_malformed().strerror}") from None
