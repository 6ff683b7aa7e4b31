"""Loading a seccomp filter that was compiled elsewhere, and answering its notifications."""

import ctypes
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agentd.kernel.syscall import checked, libc, prctl

PR_SET_SECCOMP = 22
SECCOMP_MODE_FILTER = 2
SECCOMP_SET_MODE_FILTER = 1
SECCOMP_FILTER_FLAG_NEW_LISTENER = 1 << 3
SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 1 << 5
SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1
SECCOMP_ADDFD_FLAG_SEND = 1 << 1

_INSTRUCTION_SIZE = 8
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_IOCTL_RECV = 0xC0502100
_IOCTL_SEND = 0xC0182101
_IOCTL_ID_VALID = 0x40082102
_IOCTL_ADDFD = 0x40182103


def load(program: bytes) -> None:
    with _sock_fprog(program) as address:
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, address)


def load_with_listener(program: bytes, seccomp_call: int) -> int:
    """Returns the listener. Only a fatal signal interrupts a call that it has received.

    `seccomp_call` is the number of seccomp(2), which differs between architectures.
    """
    flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    with _sock_fprog(program) as address:
        result = libc.syscall(
            seccomp_call, SECCOMP_SET_MODE_FILTER, flags, ctypes.c_void_p(address)
        )
    return checked(result, "seccomp")


@contextmanager
def _sock_fprog(program: bytes) -> Iterator[int]:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // _INSTRUCTION_SIZE, ctypes.addressof(instructions))
    sock_fprog = ctypes.create_string_buffer(header)
    yield ctypes.addressof(sock_fprog)


class Notification(NamedTuple):
    """A system call that waits for an answer. See seccomp_unotify(2)."""

    id: int
    thread: int
    call: int
    arguments: list[int]


def receive(listener: int) -> Notification:
    """FileNotFoundError if the call was interrupted meanwhile."""
    packed = fcntl.ioctl(listener, _IOCTL_RECV, bytes(_NOTIFICATION.size))
    notification, thread, _, call, _, _, *arguments = _NOTIFICATION.unpack(packed)
    return Notification(notification, thread, call, arguments)


def require_waiting(listener: int, notification: int) -> None:
    """FileNotFoundError if the caller has died, in which case its pid may be another's by now."""
    fcntl.ioctl(listener, _IOCTL_ID_VALID, struct.pack("Q", notification))


def fail(listener: int, notification: int, error: int) -> None:
    _respond(listener, notification, -error, 0)


def proceed(listener: int, notification: int) -> None:
    """Let the kernel run the call. It reads the caller's memory anew, so no check of that holds."""
    _respond(listener, notification, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE)


def return_descriptor(listener: int, notification: int, descriptor: int, flags: int) -> None:
    """End the call with a copy of our descriptor, which cannot be an O_PATH one."""
    fields = notification, SECCOMP_ADDFD_FLAG_SEND, descriptor, 0, flags & os.O_CLOEXEC
    fcntl.ioctl(listener, _IOCTL_ADDFD, struct.pack("QIIII", *fields))


def _respond(listener: int, notification: int, error: int, flags: int) -> None:
    with suppress(FileNotFoundError):  # the caller has died
        fcntl.ioctl(listener, _IOCTL_SEND, struct.pack("QqiI", notification, 0, error, flags))
