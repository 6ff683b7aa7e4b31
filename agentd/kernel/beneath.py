"""Work in a folder that somebody else can write.

Everything is relative to an open descriptor, follows no link, never blocks on a FIFO and caps
what it reads. Checking a path first and using it afterwards would leave time to swap it.
"""

import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agentd.kernel.syscall import Call, syscall

AT_FDCWD = -100

RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_BENEATH = 0x08
RESOLVE_IN_ROOT = 0x10

FOLDER = os.O_RDONLY | os.O_DIRECTORY


def openat2(
    folder: int,
    path: str,
    flags: int,
    mode: int = 0,
    *,
    resolve: int = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
) -> int:
    """Open `path` beneath `folder`. A link anywhere in it is ELOOP, a way out is EXDEV."""
    if "\0" in path:
        raise OSError(errno.EINVAL, "a path cannot hold a NUL byte", path)
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, mode, resolve)
    return syscall(Call.openat2, folder, os.fsencode(path), how, len(how), about=path)


@contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def path_of(descriptor: int) -> str:
    """Where the kernel says that an open file is now, with every link resolved."""
    return os.readlink(f"/proc/self/fd/{descriptor}")


def read_file(folder: int, path: str, limit: int) -> bytes:
    """Read a regular file of at most `limit` bytes. Another kind is EINVAL, a longer one EFBIG."""
    with closing(openat2(folder, path, os.O_PATH)) as handle:
        return read_handle(handle, limit)


def read_handle(handle: int, limit: int) -> bytes:
    """As `read_file`, for an O_PATH descriptor: opening one wakes no FIFO and no device."""
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        raise OSError(errno.EINVAL, "not a regular file", path_of(handle))
    # O_NONBLOCK: the owner of a file can stall those who open it, with F_SETLEASE.
    with open(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise OSError(errno.EFBIG, f"longer than {limit} bytes", path_of(handle))
    return content


def make_folders(folder: int, path: str, owner: tuple[int, int], mode: int = 0o700) -> int:
    """Open the folder `path`, making what is missing of it. What exists is left as it is."""
    current = openat2(folder, ".", FOLDER)
    for name in filter(None, path.split("/")):
        with closing(current) as parent:
            made = False
            with suppress(FileExistsError):
                os.mkdir(name, mode, dir_fd=parent)
                made = True
            current = openat2(parent, name, FOLDER)
        # Between mkdir and open the name may have been given to another folder, not ours to chown.
        if made and os.fstat(current).st_uid == os.geteuid():
            os.fchown(current, *owner)
            os.fchmod(current, mode)
    return current


def write_file(
    folder: int,
    path: str,
    content: bytes,
    owner: tuple[int, int],
    mode: int = 0o600,
    *,
    replace: bool = True,
) -> None:
    """Put a whole file in place at once. Without `replace`, a taken name is FileExistsError."""
    parent_path, name = os.path.split(path)
    draft = f".agentd-{os.urandom(6).hex()}"
    with closing(openat2(folder, parent_path or ".", FOLDER)) as parent:
        descriptor = openat2(parent, draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fchown(descriptor, *owner)
                os.fchmod(descriptor, mode)
                os.fsync(descriptor)
            if replace:
                os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
            else:
                os.link(draft, name, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)
