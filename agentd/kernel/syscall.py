"""Raw system calls, for those that `os` lacks.

That includes calls which only some builds of Python have: one built against old headers, as
conda-forge's is, has no `pidfd_open`, `pidfd_send_signal` or `memfd_create`.
"""

import ctypes
import os
from enum import IntEnum

libc = ctypes.CDLL(None, use_errno=True)
# A PyDLL keeps the GIL during a call, which clone3 needs: the child must wake up holding it.
# No other call may, or one thread that waits on a hung mount would stop all the others.
_libc_with_gil = ctypes.PyDLL(None, use_errno=True)
libc.syscall.restype = _libc_with_gil.syscall.restype = ctypes.c_long


class Syscall(IntEnum):
    """Calls from Linux 5.1 on have one number on every architecture."""

    pidfd_send_signal = 424
    open_tree = 428
    move_mount = 429
    fsopen = 430
    fsconfig = 431
    fsmount = 432
    pidfd_open = 434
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


def syscall(call: Syscall, *arguments: int | bytes | None, about: str = "") -> int:
    """Make a system call. Bytes are passed by pointer, so a packed struct is just bytes."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    library = _libc_with_gil if call is Syscall.clone3 else libc
    return checked(library.syscall(ctypes.c_long(call), *words), about or call.name)


def clone(number: int, flags: int) -> int:
    """clone(2) with no new stack, as a fork. Its `number` differs between architectures."""
    words = map(ctypes.c_long, (number, flags, 0, 0, 0, 0))
    return checked(_libc_with_gil.syscall(*words), "clone")


def prctl(option: int, *arguments: int) -> int:
    words = [ctypes.c_ulong(value) for value in (*arguments, 0, 0, 0, 0)[:4]]
    return checked(libc.prctl(option, *words), "prctl")
