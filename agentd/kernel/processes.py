"""Naming a process in a way that a reused pid cannot fool, and preparing one for exec."""

import fcntl
import functools
import os
import select
import signal
import termios
from collections.abc import Sequence
from contextlib import suppress

from agentd.kernel.syscall import Syscall, prctl, syscall

PR_SET_CHILD_SUBREAPER = 36
_LAST_DESCRIPTOR = 2**31 - 1


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def birth(pid: int) -> str:
    """The boot and the tick at which a process began. With its pid, unique for ever."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        after_name = file.read().rpartition(b")")[2].split()
    return f"{boot_id()}:{int(after_name[19])}"


def pidfd_open(pid: int) -> int:
    return syscall(Syscall.pidfd_open, pid, 0)


def find(pid: int, born: str) -> int | None:
    """A pidfd for that very process, if it still exists."""
    try:
        pidfd = pidfd_open(pid)
    except OSError:
        return None
    # Opened first and checked second: the other way round, the pid could change hands between.
    with suppress(FileNotFoundError, ProcessLookupError):
        if birth(pid) == born:
            return pidfd
    os.close(pidfd)
    return None


def pid_of(pidfd: int) -> int:
    """In our pid namespace. Once the process has been reaped, -1."""
    with open(f"/proc/self/fdinfo/{pidfd}", "rb") as file:
        return int(file.read().partition(b"\nPid:")[2].split()[0])


def exit_status(wait_status: int) -> int:
    """As a shell gives it: 128+N for signal N."""
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def umask_of(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as file:
        return int(file.read().partition(b"\nUmask:")[2][:5] or b"0", 8)


def has_exited(pidfd: int) -> bool:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(0))


def send_signal(pidfd: int, number: int) -> None:
    with suppress(ProcessLookupError):
        syscall(Syscall.pidfd_send_signal, pidfd, number, None, 0)


def adopt_orphans() -> None:
    prctl(PR_SET_CHILD_SUBREAPER, 1)


def has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def kill_descendants() -> None:
    """For one who adopts orphans: as each generation dies, the next becomes our children."""
    with suppress(ChildProcessError):
        while True:
            with open("/proc/thread-self/children", "rb") as children:
                for pid in children.read().split():
                    os.kill(int(pid), signal.SIGKILL)
            os.wait()


def close_all_but(*kept: int) -> None:
    first = 0
    for descriptor in (*sorted(set(kept)), _LAST_DESCRIPTOR):
        if first < descriptor:
            syscall(Syscall.close_range, first, descriptor - 1, 0)
        first = descriptor + 1


def renumber(descriptors: Sequence[int]) -> None:
    """Make these descriptors 0, 1, 2 and so on, to be kept across exec."""
    out_of_the_way = [move_above(len(descriptors), descriptor) for descriptor in descriptors]
    for number, descriptor in enumerate(out_of_the_way):
        os.dup2(descriptor, number)


def move_above(floor: int, descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, floor)


def take_terminal(terminal: int) -> None:
    """Make it our controlling terminal."""
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)


def reset_signals() -> None:
    """Undo what exec would hand on: ignored signals, Python's own among them, and the mask."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
