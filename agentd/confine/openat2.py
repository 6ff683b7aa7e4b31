"""openat2(2), made on a session's behalf.

The call keeps its mode in memory, where seccomp cannot look for a setuid bit. Nor is it enough to
look and then let the call proceed, since another thread can change that memory in between. So the
filter notifies init, which copies and checks the arguments. A worker opens the file under the
session's uid and Landlock rules, and installs the descriptor in the caller.

It takes two processes: Yama lets only an ancestor read the caller's memory, and Landlock lets no
process inside one domain read that of another. The worker is forked at the first call.

Where the worker's result could differ from the caller's own, the answer is ENOSYS.
"""

import ctypes
import errno
import os
import resource
import signal
import socket
import stat
import struct
from contextlib import suppress
from typing import NamedTuple, NoReturn

from agentd.kernel import beneath, channel, landlock, mounts, processes, seccomp
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_IN_ROOT, RESOLVE_NO_MAGICLINKS, closing
from agentd.kernel.syscall import Syscall

_OPEN_HOW = struct.Struct("QQQ")
_MAX_OPEN_HOW = _PATH_MAX = 4096
# These would name the worker's own descriptors, terminal or process.
_PER_PROCESS = ("/proc/", "/dev/fd/", "/dev/stdin/", "/dev/stdout/", "/dev/stderr/", "/dev/tty/")
# Linux has not enforced this limit since 2.4. Children inherit it and none can raise it, so a limit
# of zero can mark the processes that have added Landlock rules of their own.
_RLIMIT_LOCKS = 10


class _Arguments(NamedTuple):
    path: str
    flags: int
    mode: int
    resolve: int
    umask: int


class Proxy:
    """Init's half: it receives each notification, and forwards the call to the worker."""

    def __init__(self, rules: landlock.Ruleset, forbidden_modes: int) -> None:
        self._rules = rules
        self._forbidden_modes = forbidden_modes
        self._worker: socket.socket | None = None

    def handle(self, listener: int) -> None:
        try:
            notification = seccomp.receive(listener)
        except OSError:
            return
        try:
            if notification.call == Syscall.landlock_restrict_self:
                resource.prlimit(notification.thread, _RLIMIT_LOCKS, (0, 0))
                seccomp.proceed(listener, notification.id)
            else:
                self._forward(listener, notification)
        except _CallerError as error:
            seccomp.fail(listener, notification.id, error.args[0])
        except OSError:  # it may not be traced, or the session has no room for a worker
            seccomp.fail(listener, notification.id, errno.ENOSYS)

    def _forward(self, listener: int, notification: seccomp.Notification) -> None:
        if resource.prlimit(notification.thread, _RLIMIT_LOCKS) == (0, 0):
            raise _CallerError(errno.ENOSYS)  # the worker is not bound by its rules
        arguments = _read_arguments(notification)
        if arguments.mode & self._forbidden_modes:
            raise _CallerError(errno.EPERM)
        with closing(_open_dirfd(notification, arguments)) as folder:
            seccomp.require_waiting(listener, notification.id)
            message = {"id": notification.id, "arguments": arguments}
            channel.send(self._live_worker(listener), message, [folder])

    def _live_worker(self, listener: int) -> socket.socket:
        # It never writes, so its socket is readable only once it has died.
        if self._worker and not processes.has_exited(self._worker.fileno()):
            return self._worker
        ours, theirs = channel.pair()
        with theirs:
            if os.fork() == 0:
                _work(theirs, listener, self._rules)
        ours.setblocking(False)
        self._worker = ours
        return ours


class _CallerError(Exception):
    """An errno for the caller, as opposed to a failure of ours."""


def _read_arguments(notification: seccomp.Notification) -> _Arguments:
    _, path_address, how_address, size, *_ = notification.arguments
    if not _OPEN_HOW.size <= size <= _MAX_OPEN_HOW:
        raise _CallerError(errno.EINVAL if size < _OPEN_HOW.size else errno.E2BIG)
    with closing(os.open(f"/proc/{notification.thread}/mem", os.O_RDONLY)) as memory:
        try:
            how, text = (
                os.pread(memory, size, how_address),
                os.pread(memory, _PATH_MAX, path_address),
            )
        except (OSError, OverflowError):
            raise _CallerError(errno.EFAULT) from None
    path, terminated, _ = text.partition(b"\0")
    if len(how) < size or not terminated:
        raise _CallerError(errno.ENAMETOOLONG if len(path) == _PATH_MAX else errno.EFAULT)
    if any(how[_OPEN_HOW.size :]):
        raise _CallerError(errno.E2BIG)
    flags, mode, resolve = _OPEN_HOW.unpack_from(how)
    umask = processes.umask_of(notification.thread) if mode else 0
    return _Arguments(os.fsdecode(path), flags, mode, resolve, umask)


def _open_dirfd(notification: seccomp.Notification, arguments: _Arguments) -> int:
    dirfd = ctypes.c_int(notification.arguments[0]).value
    is_ignored = os.path.isabs(arguments.path) and not arguments.resolve & RESOLVE_IN_ROOT
    name = "cwd" if dirfd == AT_FDCWD or is_ignored else f"fd/{dirfd}"
    try:
        return os.open(f"/proc/{notification.thread}/{name}", os.O_PATH)
    except FileNotFoundError:
        raise _CallerError(errno.EBADF) from None


def _work(init: socket.socket, listener: int, rules: landlock.Ruleset) -> NoReturn:
    try:
        # It has to outlast the TERM that asks a session to end: a handler may open files.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        rules.enforce()
        processes.close_all_but(0, 1, 2, init.fileno(), listener)
        while True:
            message, (folder,) = channel.receive(init)
            arguments = _Arguments(*message["arguments"])
            try:
                with closing(folder), closing(_open(folder, arguments)) as opened:
                    seccomp.return_descriptor(listener, message["id"], opened, arguments.flags)
            except OSError as error:
                seccomp.fail(listener, message["id"], error.errno or errno.EIO)
    finally:
        os._exit(0)


def _open(folder: int, arguments: _Arguments) -> int:
    path, flags, mode, resolve, umask = arguments
    resolve |= RESOLVE_NO_MAGICLINKS
    if _is_unsupported(folder, arguments):
        raise OSError(errno.ENOSYS, path)
    os.umask(umask)
    with closing(beneath.openat2(folder, path, flags, mode, resolve=resolve)) as opened:
        # By way of a link, say. The worker's own /proc/self/mem must never reach the session.
        if mounts.is_procfs(opened):
            raise OSError(errno.ENOSYS, path)
        return _reopen_for_reading(opened) if flags & os.O_PATH else os.dup(opened)


def _is_unsupported(folder: int, arguments: _Arguments) -> bool:
    path, flags, _, resolve, _ = arguments
    relative = path.lstrip("/") if resolve & RESOLVE_IN_ROOT else path
    absolute = os.path.normpath(os.path.join(beneath.path_of(folder), relative))
    if f"{absolute}/".startswith(_PER_PROCESS):
        return True
    # Opening a FIFO waits for its other end, and would hold up every later call.
    if not flags & (os.O_NONBLOCK | os.O_PATH | os.O_DIRECTORY | os.O_EXCL):
        with (
            suppress(OSError),
            closing(beneath.openat2(folder, path, os.O_PATH, resolve=resolve)) as found,
        ):
            return stat.S_ISFIFO(os.fstat(found).st_mode)
    return False


def _reopen_for_reading(handle: int) -> int:
    """The kernel installs no O_PATH descriptor in another process. A readable one does as much."""
    if stat.S_IFMT(os.fstat(handle).st_mode) in (stat.S_IFDIR, stat.S_IFREG):
        with suppress(PermissionError):
            return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY)
    raise OSError(errno.ENOSYS, "it cannot be opened for reading")
