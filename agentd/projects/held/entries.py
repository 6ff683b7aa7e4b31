"""Reading and writing the files of a folder that somebody else can change at any moment."""

import errno
import hashlib
import os
import stat
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from agentd.kernel.beneath import FOLDER, closing, draft_name, make_folders, openat2, read_handle
from agentd.projects import tree

MAX_ENTRIES = 2000
MAX_BYTES = 16 << 20
MAX_DEPTH = 32

FILE, EXECUTABLE, LINK, SPECIAL = 0o100644, 0o100755, 0o120000, 0


@dataclass(frozen=True)
class Blob:
    """A file as git sees one. The content of a link is its target."""

    content: bytes = field(repr=False)
    mode: int = FILE

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"%o\0%s" % (self.mode, self.content)).hexdigest()

    @property
    def is_regular(self) -> bool:
        return self.mode in (FILE, EXECUTABLE)


def digest(entry: Blob | None) -> str | None:
    return entry.digest if entry else None


def read(root: int, path: str, limit: int = MAX_BYTES) -> Blob | None:
    """None if nothing is there, or a folder."""
    try:
        handle = openat2(root, path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with closing(handle):
        info = os.fstat(handle)
        if stat.S_ISLNK(info.st_mode):
            return Blob(os.fsencode(os.readlink("", dir_fd=handle)), LINK)
        if not stat.S_ISREG(info.st_mode):
            return None if stat.S_ISDIR(info.st_mode) else Blob(b"", SPECIAL)
        _require_open(root, info, stat.S_IROTH, path)
        content = read_handle(handle, min(limit, info.st_size + (1 << 16)))
        return Blob(content, EXECUTABLE if info.st_mode & stat.S_IXUSR else FILE)


def scan(root: int, top: str, skipped: Container[str] = ()) -> tuple[dict[str, Blob], list[str]]:
    """The files beneath `top`, and the folders, by their paths from there.

    Whatever cannot be read is an OSError: a file that was passed over could still be loaded.
    """
    files: dict[str, Blob] = {}
    folders, room = [""], MAX_BYTES
    for folder in folders:
        with suppress(FileNotFoundError):  # it was removed meanwhile
            for name, is_folder in _listing(root, os.path.join(top, folder)):
                if (path := os.path.join(folder, name)) in skipped:
                    continue
                if is_folder:
                    folders.append(path)
                elif entry := read(root, os.path.join(top, path)):
                    files[path] = entry
                    room -= len(entry.content)
                if room < 0 or len(files) + len(folders) > MAX_ENTRIES:
                    cause = f"it holds over {MAX_ENTRIES} files or {MAX_BYTES >> 20} MiB"
                    raise OSError(errno.EFBIG, cause)
                if path.count("/") > MAX_DEPTH:
                    raise OSError(errno.EFBIG, f"it is over {MAX_DEPTH} folders deep")
    return files, folders


def put(
    root: int,
    path: str,
    entry: Blob,
    owner: tuple[int, int],
    like: os.stat_result | None = None,
    *,
    drafts: int | None = None,
) -> None:
    """Replace what is at `path` in one step, making the folders above it.

    A new file is as private as `like`. It is written beside its place, where a `git add` could
    meet it, unless `drafts` is another folder of that mount.
    """
    folder, name = os.path.split(path)
    draft = draft_name()
    with closing(_make_folders(root, folder, owner)) as parent:
        _require_own(root, parent)
        drafts = parent if drafts is None else drafts
        try:
            before = tree.status(parent, name)
            mode = _permissions(entry, before)
            if like and not before:
                mode &= like.st_mode | stat.S_IRWXU
            _create(drafts, draft, entry, owner, mode)
            if tree.is_folder(parent, name):
                os.rmdir(name, dir_fd=parent)
            os.rename(draft, name, src_dir_fd=drafts, dst_dir_fd=parent)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=drafts)


def remove(root: int, path: str, *, up_to: str = "") -> None:
    """Remove a file, and the folders beneath `up_to` that this leaves empty."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        with closing(openat2(root, os.path.dirname(path) or ".", FOLDER)) as parent:
            _require_own(root, parent)
            os.unlink(os.path.basename(path), dir_fd=parent)
        with suppress(OSError):
            for folder in reversed(tree.ancestors(path)):
                if folder == up_to:
                    break
                with closing(openat2(root, os.path.dirname(folder) or ".", FOLDER)) as parent:
                    _require_own(root, parent)
                    os.rmdir(os.path.basename(folder), dir_fd=parent)


def _make_folders(root: int, path: str, owner: tuple[int, int]) -> int:
    current = openat2(root, ".", FOLDER)
    for name in filter(None, path.split("/")):
        with closing(current) as parent:
            try:
                current = openat2(parent, name, FOLDER)
            except FileNotFoundError:
                _require_own(root, parent)
                current = make_folders(parent, name, owner, 0o755)
    return current


def _require_own(root: int, folder: int) -> None:
    """Being root must not let the owner of `root` change more than they could themselves."""
    if os.geteuid() == 0 and os.fstat(folder).st_uid != os.fstat(root).st_uid:
        raise PermissionError(errno.EACCES, "its folder belongs to another user")


def _listing(root: int, folder: str) -> list[tuple[str, bool]]:
    with closing(openat2(root, folder or ".", FOLDER)) as handle, os.scandir(handle) as found:
        _require_open(root, os.fstat(handle), stat.S_IROTH | stat.S_IXOTH, folder)
        first = (entry for entry, _ in zip(found, range(MAX_ENTRIES + 1), strict=False))
        return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in first]


def _require_open(root: int, info: os.stat_result, needed: int, path: str) -> None:
    """Being root must not show a session more than it could read itself."""
    if info.st_mode & needed != needed and info.st_uid != os.fstat(root).st_uid:
        raise PermissionError(errno.EACCES, f"{path} belongs to another user")


def _permissions(entry: Blob, before: os.stat_result | None) -> int:
    """A file that is replaced stays as private, or as shared, as it was."""
    if before is None or not stat.S_ISREG(before.st_mode):
        return stat.S_IMODE(entry.mode or FILE)
    plain = before.st_mode & 0o666 | stat.S_IRUSR
    return plain | (plain & 0o444) >> 2 if entry.mode == EXECUTABLE else plain


def _create(parent: int, name: str, entry: Blob, owner: tuple[int, int], mode: int) -> None:
    if entry.mode == LINK:
        os.symlink(entry.content, name, dir_fd=parent)
        with closing(openat2(parent, name, os.O_PATH | os.O_NOFOLLOW)) as link:
            if stat.S_ISLNK(os.fstat(link).st_mode):
                os.chown(f"/proc/self/fd/{link}", *owner)
        return
    with open(openat2(parent, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(entry.content)
        os.fchown(file.fileno(), *owner)
        os.fchmod(file.fileno(), mode)
