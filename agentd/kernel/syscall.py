"""Raw system calls, for those that `os` lacks."""

import ctypes
import os
from enum import IntEnum

# PyDLL keeps the GIL during a call, which clone3 needs: the child must wake up holding it.
libc = ctypes.PyDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


class Call(IntEnum):
    """Calls from Linux 5.1 on have one number on every architecture."""

    open_tree = 428
    move_mount = 429
    fsopen = 430
    fsconfig = 431
    fsmount = 432
    clone3 = 435
    close_range = 436
    openat2 = 437
    mount_setattr = 442
    landlock_create_ruleset = 444
    landlock_add_rule = 445
    landlock_restrict_self = 446


def checked(result: int, about: str) -> int:
    """Turn libc's -1 into an OSError whose filename says what was being done."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), about)
    return result


def syscall(call: Call, *arguments: int | bytes | None, about: str = "") -> int:
    """Make a system call. Bytes are passed by pointer, so a packed struct is just bytes."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    return checked(libc.syscall(ctypes.c_long(call), *words), about or call.name)


def prctl(option: int, *arguments: int) -> int:
    words = [ctypes.c_ulong(value) for value in (*arguments, 0, 0, 0, 0)[:4]]
    return checked(libc.prctl(option, *words), "prctl")
