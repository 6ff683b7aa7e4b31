"""The descriptor-based mount API: a mount is made detached, adjusted, and only then attached."""

import ctypes
import os
import select
import struct

from agentd.kernel.beneath import closing
from agentd.kernel.syscall import Syscall, checked, libc, syscall

AT_EMPTY_PATH = 0x1000
AT_RECURSIVE = 0x8000

OPEN_TREE_CLONE = 1
FSOPEN_CLOEXEC = 1
FSMOUNT_CLOEXEC = 1
FSCONFIG_SET_FLAG = 0
FSCONFIG_SET_STRING = 1
FSCONFIG_CMD_CREATE = 6
MOVE_MOUNT_F_EMPTY_PATH = 0x04
MOVE_MOUNT_T_EMPTY_PATH = 0x40

MOUNT_ATTR_RDONLY = 0x01
MOUNT_ATTR_NOSUID = 0x02
MOUNT_ATTR_NODEV = 0x04
MOUNT_ATTR_NOEXEC = 0x08
MOUNT_ATTR_IDMAP = 0x100000

MS_REC = 0x4000
MS_PRIVATE = 0x40000
MNT_DETACH = 2
UMOUNT_NOFOLLOW = 8

PROC_SUPER_MAGIC = 0x9FA0


class MountTable:
    """Tells whether anything has been mounted, unmounted or remounted in our namespace."""

    def __init__(self) -> None:
        self._poller = select.poll()
        self._poller.register(os.open("/proc/self/mountinfo", os.O_RDONLY), select.POLLPRI)
        self._changes = 0

    def changes(self) -> int:
        """A number that has grown if there was a change since the last call."""
        self._changes += len(self._poller.poll(0))
        return self._changes


def is_procfs(descriptor: int) -> bool:
    statfs = (ctypes.c_long * 32)()  # larger than the struct, which begins with f_type
    checked(libc.fstatfs(descriptor, statfs), "fstatfs")
    return bool(statfs[0] == PROC_SUPER_MAGIC)


def clone_tree(source: int) -> int:
    """A detached copy of the mounts at and beneath `source`, which must be in our namespace."""
    flags = OPEN_TREE_CLONE | os.O_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE
    return syscall(Syscall.open_tree, source, b"", flags)


def create(filesystem: str, attributes: int, *flags: str, **options: str | int) -> int:
    """A new, detached file system."""
    about = f"mount {filesystem}"
    with closing(
        syscall(Syscall.fsopen, filesystem.encode(), FSOPEN_CLOEXEC, about=about)
    ) as context:
        for key, value in {"source": filesystem, **options}.items():
            setting = (key.encode(), str(value).encode())
            syscall(Syscall.fsconfig, context, FSCONFIG_SET_STRING, *setting, 0, about=about)
        for flag in flags:
            syscall(
                Syscall.fsconfig, context, FSCONFIG_SET_FLAG, flag.encode(), None, 0, about=about
            )
        syscall(Syscall.fsconfig, context, FSCONFIG_CMD_CREATE, None, None, 0, about=about)
        return syscall(Syscall.fsmount, context, FSMOUNT_CLOEXEC, attributes, about=about)


def restrict(
    tree: int, attributes: int, *, recursive: bool = True, user_namespace: int = 0
) -> None:
    """Set mount attributes; none is ever cleared. MOUNT_ATTR_IDMAP takes `user_namespace`."""
    mount_attr = struct.pack("QQQQ", attributes, 0, 0, user_namespace)
    flags = AT_EMPTY_PATH | (AT_RECURSIVE if recursive else 0)
    syscall(Syscall.mount_setattr, tree, b"", flags, mount_attr, len(mount_attr))


def attach(tree: int, target: int) -> None:
    flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH
    syscall(Syscall.move_mount, tree, b"", target, b"", flags)


def detach(path: str) -> None:
    checked(libc.umount2(os.fsencode(path), MNT_DETACH | UMOUNT_NOFOLLOW), f"unmount {path}")


def stop_propagation() -> None:
    """Keep what is mounted from here on out of every other namespace."""
    checked(libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None), "make / private")


def pivot_root(root: int) -> None:
    """Make `root` the root, and drop the old one, which the kernel stacks on top of it."""
    os.fchdir(root)
    checked(libc.pivot_root(b".", b"."), "pivot_root")
    detach(".")
    os.chdir("/")
