"""Work in a folder that somebody else can write.

Everything is relative to an open descriptor, follows no link, never blocks on a FIFO and caps
what it reads. Checking a path first and using it afterwards would leave time to swap it.

Any name there may also be a mount point, on which even `stat` can wait for ever. So `openat2` is
the only way to look a name up, and the supervisor has it ask before it enters another mount.
"""

import errno
import os
import re
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from agentd.kernel.syscall import Syscall, syscall

AT_FDCWD = -100

RESOLVE_NO_XDEV = 0x01
RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_BENEATH = 0x08
RESOLVE_IN_ROOT = 0x10

DRAFT = re.compile(r"\.agentd-[0-9a-f]{12}")
"""What `draft_name` gives: a file's name until it is complete."""
FOLDER = os.O_RDONLY | os.O_DIRECTORY

_MAX_STEPS = 64
_MAX_RETRIES = 64

_mount_checks: list[Callable[[int], None]] = []


@contextmanager
def checking_mounts(admit: Callable[[int], None]) -> Iterator[None]:
    """In every thread, `openat2` calls `admit` with a mount's id before it enters the mount."""
    _mount_checks.append(admit)
    try:
        yield
    finally:
        _mount_checks.remove(admit)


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
    if not _mount_checks:
        return _open(folder, path, flags, mode, resolve)
    if (opened := _open_in_mount(folder, path, flags, mode, resolve)) is not None:
        return opened
    return _open_across_mounts(folder, path, flags, mode, resolve, _mount_checks[-1])


def _open(folder: int, path: str, flags: int, mode: int, resolve: int) -> int:
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, mode, resolve)
    call = partial(syscall, Syscall.openat2, folder, os.fsencode(path), how, len(how), about=path)
    # The kernel gives up on a confined ".." if a rename or mount happens anywhere meanwhile.
    for _ in range(_MAX_RETRIES):
        with suppress(BlockingIOError):
            return call()
    return call()


def _open_in_mount(folder: int, path: str, flags: int, mode: int, resolve: int) -> int | None:
    try:
        return _open(folder, path, flags, mode, resolve | RESOLVE_NO_XDEV)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return None
        raise


def _open_across_mounts(
    folder: int, path: str, flags: int, mode: int, resolve: int, admit: Callable[[int], None]
) -> int:
    """Walk name by name until the rest of the path lies in one mount.

    A mount's root opens with O_PATH without a call to its file system. From then on the descriptor
    holds the mount that was admitted, so nothing can be mounted between the check and the use.
    """
    assert not resolve & RESOLVE_IN_ROOT
    with ExitStack() as opened:
        way, rest = [folder], path if folder != AT_FDCWD else os.path.join(os.getcwd(), path)
        for _ in range(_MAX_STEPS):
            name, slash, rest = rest.partition("/")
            rest = rest.lstrip("/") or ("." if slash else "")
            if resolve & RESOLVE_BENEATH and name in ("", ".."):
                if not name or len(way) == 1:
                    raise _error(errno.EXDEV, path)
                way.pop()
            elif not name:
                way.append(opened.enter_context(closing(os.open("/", os.O_PATH))))
            elif (to := _link_at(way[-1], name)) is not None:
                if resolve & RESOLVE_NO_SYMLINKS or (flags & os.O_NOFOLLOW and not rest):
                    break
                rest = f"{to}/{rest}" if rest else to
            elif name != ".":
                handle = os.O_PATH | (os.O_DIRECTORY if rest else 0)  # which wakes an automount
                step = _open(way[-1], name, handle, 0, RESOLVE_NO_SYMLINKS)
                way.append(opened.enter_context(closing(step)))
                if (mount := _mount_id(step)) != _mount_id(way[-2]):
                    admit(mount)
            if not rest:
                return os.open(f"/proc/self/fd/{way[-1]}", flags & ~os.O_NOFOLLOW, mode)
            if (found := _open_in_mount(way[-1], rest, flags, mode, resolve)) is not None:
                return found
    raise _error(errno.ELOOP, path)


def _link_at(folder: int, name: str) -> str | None:
    with suppress(OSError):
        return os.readlink(name, dir_fd=folder)
    return None


def _mount_id(descriptor: int) -> int:
    """Not by `statx`, which would ask the file system."""
    with closing(os.open(f"/proc/self/fdinfo/{descriptor}", os.O_RDONLY)) as details:
        return int(os.read(details, 256).partition(b"mnt_id:")[2].split()[0])


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def exists(folder: int, path: str) -> bool:
    """Whether that name is taken, by anything at all."""
    try:
        os.close(openat2(folder, path, os.O_PATH | os.O_NOFOLLOW))
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
    return True


def lstat(folder: int, path: str) -> os.stat_result:
    with closing(openat2(folder, path, os.O_PATH | os.O_NOFOLLOW)) as handle:
        return os.fstat(handle)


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


def draft_name() -> str:
    return f".agentd-{os.urandom(6).hex()}"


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
    draft = draft_name()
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
