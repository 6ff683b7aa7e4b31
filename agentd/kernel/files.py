"""Anonymous files, and replacing or removing a file without racing those who use it."""

import ctypes
import fcntl
import os
import signal
import struct

from agentd.kernel.syscall import checked, libc

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2

AT_EMPTY_PATH = 0x1000
MAX_HANDLE_SZ = 128
MFD_CLOEXEC = 1


def memfd_create(name: str) -> int:
    return checked(libc.memfd_create(name.encode(), MFD_CLOEXEC), "memfd_create")


def renameat2(folder: int, old: str, new: str, flags: int) -> None:
    """Rename within one folder."""
    checked(libc.renameat2(folder, os.fsencode(old), folder, os.fsencode(new), flags), new)


def identity(descriptor: int) -> str:
    """Tell this file from any that had, or will have, its name.

    The inode number alone won't do: ext4 hands it to the very next file. A file handle adds the
    inode's generation, and unlike a device number it survives a reboot.
    """
    header = struct.Struct("Ii")
    handle = ctypes.create_string_buffer(header.pack(MAX_HANDLE_SZ, 0), header.size + MAX_HANDLE_SZ)
    mount_id = ctypes.c_int()
    if libc.name_to_handle_at(descriptor, b"", handle, ctypes.byref(mount_id), AT_EMPTY_PATH):
        return f"inode {os.fstat(descriptor).st_ino}"
    length, _ = header.unpack_from(handle)
    return handle.raw[header.size : header.size + length].hex()


def has_writers(descriptor: int) -> bool:
    """Whether anyone has this file open for writing: the kernel then refuses a read lease."""
    # An open during our instant as lease holder sends a signal, and the default one is fatal.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
