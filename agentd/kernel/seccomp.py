"""Loading a seccomp filter that was compiled elsewhere."""

import ctypes
import struct

from agentd.kernel.syscall import prctl

PR_SET_SECCOMP = 22
SECCOMP_MODE_FILTER = 2
_INSTRUCTION_SIZE = 8


def load(program: bytes) -> None:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // _INSTRUCTION_SIZE, ctypes.addressof(instructions))
    sock_fprog = ctypes.create_string_buffer(header)
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(sock_fprog))
